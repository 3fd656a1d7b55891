//! Logging in, and doing so again when the credentials rotate.

use std::{error::Error, fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use redis::{Cmd, ServerError, Value, aio::MultiplexedConnection};
use tokio::time::{sleep, timeout};

use super::{
    connection::{Connection, lost},
    credentials::Credentials,
    refusal::classify,
};
use crate::{StoreError, error::Fault};

/// For the callback, which may be slow when Redis is not.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// Between asking the callback whether an open connection's credentials are still current.
const RENEWAL: Duration = Duration::from_secs(5);

pub(crate) type CredentialSource = Arc<
    dyn Fn() -> BoxFuture<'static, Result<Credentials, Box<dyn Error + Send + Sync>>> + Send + Sync,
>;

/// What stands before the `@` of a URL.
#[derive(Clone, PartialEq)]
pub(super) enum Userinfo {
    Both(Credentials),
    /// With no colon. It is a password, as for redis-cli, unless that comes from elsewhere. It is
    /// never tried as a user, since Redis logs the names that it refuses.
    Word(Vec<u8>),
}

impl Userinfo {
    fn user(&self) -> Option<Vec<u8>> {
        match self {
            Self::Both(credentials) => credentials.user.clone(),
            Self::Word(word) => Some(word.clone()),
        }
    }

    fn credentials(&self) -> Credentials {
        match self {
            Self::Both(credentials) => credentials.clone(),
            Self::Word(word) => Credentials::password(&**word),
        }
    }
}

impl fmt::Debug for Userinfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Userinfo")
    }
}

/// Where the primaries' credentials come from.
#[derive(Clone)]
pub(super) struct Login {
    pub(super) userinfo: Option<Userinfo>,
    pub(super) source: Option<CredentialSource>,
}

impl Login {
    /// What to try now, in this order. Nothing if there are no credentials.
    pub(super) async fn attempts(&self) -> Result<Vec<Credentials>, StoreError> {
        let Some(source) = &self.source else {
            return Ok(self.userinfo.iter().map(Userinfo::credentials).collect());
        };
        let failed = |cause: &dyn fmt::Display| {
            StoreError::new(Fault::Auth, format!("cannot get the credentials: {cause}"))
        };
        let fetch = AssertUnwindSafe(async { source().await }).catch_unwind();
        let fetched = timeout(FETCH_TIMEOUT, fetch).await.map_err(|error| failed(&error))?;
        let fetched = fetched.map_err(|_| failed(&"the callback panicked"))?;
        let mut credentials = fetched.map_err(|error| failed(&error))?;
        credentials.user = credentials.user.or_else(|| self.userinfo.as_ref()?.user());
        Ok(if credentials.is_empty() { Vec::new() } else { vec![credentials] })
    }

    /// Shows a connection each new token, before the service drops it for the old one.
    /// A refused `AUTH` leaves the connection as it was, so a token that is early does no harm.
    pub(super) async fn renew(
        self,
        mut commands: MultiplexedConnection,
        mut shown: Vec<Credentials>,
    ) {
        let mut is_failing = false;
        loop {
            sleep(RENEWAL).await;
            let outcome = self.renew_once(&mut commands, &mut shown).await;
            if let Some(error) = outcome.as_ref().err().filter(|_| !is_failing) {
                tracing::warn!(cause = %error, "cannot renew the credentials of a Redis connection");
            }
            is_failing = outcome.is_err();
        }
    }

    async fn renew_once(
        &self,
        commands: &mut MultiplexedConnection,
        shown: &mut Vec<Credentials>,
    ) -> Result<(), StoreError> {
        let current = self.attempts().await?;
        if let Some(credentials) = current.first().filter(|_| current != *shown) {
            let reply = commands.send_packed_command(&command(credentials)).await;
            verdict(reply.map_err(|error| lost(&error))?)?;
            *shown = current;
        }
        Ok(())
    }
}

/// Passes if one of `attempts` does. The error is the first one's.
pub(super) async fn authenticate(
    connection: &mut Connection,
    attempts: &[Credentials],
    within: Duration,
) -> Result<(), StoreError> {
    let mut first_refusal = None;
    for credentials in attempts {
        match verdict(connection.query(&command(credentials), within).await?) {
            Err(refusal) if refusal.fault == Fault::Auth => {
                _ = first_refusal.get_or_insert(refusal)
            }
            outcome => return outcome,
        }
    }
    first_refusal.map_or(Ok(()), Err)
}

fn command(credentials: &Credentials) -> Cmd {
    let mut auth = redis::cmd("AUTH");
    auth.arg(credentials.user.as_deref()).arg(credentials.password.as_slice());
    auth
}

fn verdict(reply: Value) -> Result<(), StoreError> {
    match reply {
        Value::ServerError(error) => Err(explain(&error)),
        _ => Ok(()),
    }
}

/// In words of our own, since the server's can repeat the password.
fn explain(error: &ServerError) -> StoreError {
    const NO_PASSWORD: &str = "AUTH was refused: a password is set, but the server has no password \
        (if it is a Sentinel, set sentinel_master)";
    const CAUSES: [(&str, Fault, &str); 8] = [
        ("WRONGPASS", Fault::Auth, "WRONGPASS: wrong user or password"),
        ("invalid password", Fault::Auth, "AUTH was refused: wrong password"),
        ("without any password", Fault::Auth, NO_PASSWORD),
        ("no password is set", Fault::Auth, NO_PASSWORD),
        (
            "wrong number of arguments",
            Fault::Auth,
            "AUTH was refused: the server knows no users; it is a proxy, or older than Redis 6.0",
        ),
        ("unknown command", Fault::Auth, "AUTH was refused: the server has no such command"),
        ("max number of clients", Fault::Connection, "ERR max number of clients reached"),
        ("protected mode", Fault::Connection, "DENIED: the server is in protected mode"),
    ];
    let text = classify(error).to_string();
    match CAUSES.iter().find(|(sign, ..)| text.contains(sign)) {
        Some((_, fault, cause)) => StoreError::new(*fault, *cause),
        None => StoreError::new(Fault::Auth, "AUTH was refused; does the server want a password?"),
    }
}
