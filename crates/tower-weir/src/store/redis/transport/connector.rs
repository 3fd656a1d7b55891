//! Opening a connection: DNS, TCP, TLS, `AUTH`, `SELECT`.

use std::{fmt, io, net::SocketAddr, slice, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::Value;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    address::Address,
    auth::{CredentialSource, Login, Userinfo, authenticate},
    connection::{Connection, LOST},
    credentials::Credentials,
    refusal::classify,
    target::Target,
};
use crate::{StoreError, error::Fault};

/// For a DNS look-up, which may be slow when Redis is not.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// The head start that each of a name's addresses has on the next.
const NEXT_ADDRESS: Duration = Duration::from_millis(100);

pub(crate) struct Connector {
    pub(crate) target: Target,
    pub(crate) timeout: Duration,
    pub(crate) credentials: Option<CredentialSource>,
    /// The primary's name, if the seeds are Sentinels.
    pub(crate) sentinel_master: Option<String>,
    pub(crate) sentinel_credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::tls::Tls>,
    #[cfg(feature = "simulation")]
    pub(crate) dial: Option<crate::Dial>,
}

fn unreachable(cause: impl fmt::Display) -> StoreError {
    StoreError::new(Fault::Connection, format!("cannot connect: {cause}"))
}

impl Connector {
    pub(crate) fn is_simulated(&self) -> bool {
        #[cfg(feature = "simulation")]
        return self.dial.is_some();
        #[cfg(not(feature = "simulation"))]
        false
    }

    /// A connection that is only polled while it is asked something.
    pub(super) async fn connect(&self, address: &Address) -> Result<Connection, StoreError> {
        self.connect_as(address, &self.login().attempts().await?).await
    }

    /// One that is polled all the time, and so can keep its credentials fresh.
    pub(super) async fn connect_for_long(
        &self,
        address: &Address,
    ) -> Result<Connection, StoreError> {
        let login = self.login();
        let attempts = login.attempts().await?;
        let mut connection = self.connect_as(address, &attempts).await?;
        if login.source.is_some() {
            connection.keep_up(|commands| login.renew(commands, attempts));
        }
        Ok(connection)
    }

    async fn connect_as(
        &self,
        address: &Address,
        attempts: &[Credentials],
    ) -> Result<Connection, StoreError> {
        let mut connection = self.open(address).await?;
        let logged_in = authenticate(&mut connection, attempts, self.timeout).await;
        logged_in.map_err(|error| self.with_hint_of_user(self.hung_up(error)))?;
        if self.target.database != 0 {
            let mut select = redis::cmd("SELECT");
            let selected =
                match connection.query(select.arg(self.target.database), self.timeout).await {
                    Ok(Value::ServerError(error)) => Err(classify(&error)),
                    other => other.map(drop),
                };
            selected.map_err(|error| {
                StoreError::new(error.fault, format!("cannot select the URL's database: {error}"))
            })?;
        }
        Ok(connection)
    }

    pub(super) async fn connect_sentinel(
        &self,
        address: &Address,
    ) -> Result<Connection, StoreError> {
        if let Some(credentials) = &self.sentinel_credentials {
            let mut connection = self.open(address).await?;
            authenticate(&mut connection, slice::from_ref(credentials), self.timeout).await?;
            return Ok(connection);
        }
        // A Sentinel may share the primary's password and not its users.
        let mut attempts = self.login().attempts().await.unwrap_or_default();
        let of_a_user = attempts.first().filter(|credentials| credentials.user.is_some());
        attempts.extend(of_a_user.map(|credentials| Credentials::password(&*credentials.password)));
        let mut connection = self.open(address).await?;
        match authenticate(&mut connection, &attempts, self.timeout).await {
            // It may want none. If it wants others, the next command says so.
            Err(error) if error.fault != Fault::Auth => Err(error),
            _ => Ok(connection),
        }
    }

    /// The error for a server that closes a connection before it has answered anything.
    pub(super) fn hung_up(&self, error: StoreError) -> StoreError {
        let hint = match self.target.tls {
            true => "does the server want a client certificate?",
            false => "if the server wants TLS, the URL must start with rediss://",
        };
        match error.to_string().starts_with(LOST) {
            true => StoreError::new(error.fault, format!("{error}; {hint}")),
            false => error,
        }
    }

    fn with_hint_of_user(&self, error: StoreError) -> StoreError {
        let is_word = matches!(self.target.userinfo, Some(Userinfo::Word(_)));
        if error.fault != Fault::Auth || !is_word || self.credentials.is_some() {
            return error;
        }
        let hint = "one word before the URL's @ is a password; write a user who has none as USER:@";
        StoreError::new(error.fault, format!("{error}; {hint}"))
    }

    fn login(&self) -> Login {
        Login { userinfo: self.target.userinfo.clone(), source: self.credentials.clone() }
    }

    async fn open(&self, address: &Address) -> Result<Connection, StoreError> {
        #[cfg(feature = "simulation")]
        if let Some(dial) = &self.dial {
            let opening = async { Connection::over(dial(address.to_string()).await?).await };
            return self.in_time("answer", opening).await;
        }
        match address {
            Address::Tcp { host, port } => {
                // Anew each time, since nodes move.
                let lookup = tokio::net::lookup_host((host.as_str(), *port));
                let found = timeout(LOOKUP_TIMEOUT, lookup).await;
                let found = found.map_err(|_| unreachable("DNS is silent"))?;
                let sockets: Vec<SocketAddr> = found.map_err(unreachable)?.collect();
                self.open_tcp(host, &sockets).await
            }
            Address::Unix(path) => self.in_time("answer", open_unix(path)).await,
        }
    }

    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    async fn open_tcp(&self, host: &str, sockets: &[SocketAddr]) -> Result<Connection, StoreError> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let handshake = async {
                let seed = self.target.first().host();
                let stream = match tls.handshake(host, dial(sockets).await?).await {
                    // A Cluster may announce IP addresses and hold one certificate, for the seed's name.
                    Err(error) if super::tls::is_wrong_name(&error) && seed != host => {
                        tls.handshake(seed, dial(sockets).await?).await
                    }
                    other => other,
                };
                Connection::over(stream.map_err(super::tls::explain)?).await
            };
            return self
                .in_time("TLS handshake (a port without TLS needs redis://)", handshake)
                .await;
        }
        self.in_time("answer", async { Connection::over(dial(sockets).await?).await }).await
    }

    async fn in_time(
        &self,
        awaited: &str,
        opening: impl Future<Output = io::Result<Connection>>,
    ) -> Result<Connection, StoreError> {
        let opened = timeout(self.timeout, opening).await;
        let late = |_| unreachable(format_args!("no {awaited} in {:?}", self.timeout));
        opened.map_err(late)?.map_err(unreachable)
    }
}

#[cfg(unix)]
async fn open_unix(path: &str) -> io::Result<Connection> {
    Connection::over(tokio::net::UnixStream::connect(path).await?).await
}

#[cfg(not(unix))]
async fn open_unix(_: &str) -> io::Result<Connection> {
    Err(io::Error::other("this system has no Unix sockets"))
}

async fn dial(sockets: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut attempts: FuturesUnordered<_> = (0..)
        .zip(sockets)
        .map(|(turn, socket)| async move {
            if turn > 0 && !socket.ip().is_loopback() {
                sleep(NEXT_ADDRESS * turn).await;
            }
            TcpStream::connect(socket).await
        })
        .collect();
    let mut failure = io::Error::other("the name has no address");
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(tcp) => return tcp.set_nodelay(true).map(|()| tcp),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
