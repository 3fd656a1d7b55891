//! From a denial to a ban: telling Redis of strikes, and pausing the bucket that has earned it.
//!
//! Redis picks one instance to start a ban, and counts nothing during it, so it is never
//! lengthened. An instance that cannot ask goes by its own count.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::strikes::{Strikes, Untold};
use crate::{
    Bucket,
    bucket::Timestamp,
    limiter::{books::Books, ledger::Pause, payer, remote::Remote},
    store::{
        ClientId,
        scripts::bans::{self, Ban, Standing},
    },
    telemetry,
};

/// So that a flood of denials cannot crowd out requests, and one client's costs few calls.
const BATCH: usize = 256;
const BETWEEN_BATCHES: Duration = Duration::from_millis(25);

/// One denial under a limit with a ban.
pub(crate) struct Strike<'a> {
    pub(crate) client: ClientId,
    pub(crate) bucket: &'a Bucket,
    pub(crate) ban: Ban,
    pub(crate) is_during_a_pause: bool,
}

pub(crate) fn strike(strikes: &Strikes, books: &Books, strike: &Strike<'_>, now: Timestamp) {
    let Strike { client, bucket, ban, is_during_a_pause } = *strike;
    let id = client.bucket(&bucket.name);
    if is_during_a_pause {
        return strikes.restart(id, now);
    }
    let Some(is_earned) = strikes.add(id, ban, now) else { return };
    let pause = Pause { quota: bucket.quota, until: now + ban.length };
    match books {
        Books::Memory(store) if is_earned => {
            store.run_one(id, &pause.op(now), now);
            telemetry::ban(bucket.name());
        }
        Books::Memory(_) => {}
        Books::Shared(remote) => {
            let untold = || Untold {
                client,
                bucket: bucket.clone(),
                ban,
                count: 1,
                last_at: now,
                is_earned,
            };
            let will_be_told = strikes.keep(id, untold());
            if is_earned && !will_be_told {
                start_ban(remote, &untold());
            }
        }
    }
}

pub(crate) async fn run(strikes: &Strikes, remote: &Arc<Remote>) {
    loop {
        if tell_some(strikes, remote).await {
            tokio::time::sleep(BETWEEN_BATCHES).await;
        } else {
            strikes.added.notified().await;
        }
    }
}

/// Says whether there were any to tell.
pub(crate) async fn tell_some(strikes: &Strikes, remote: &Arc<Remote>) -> bool {
    let batch = strikes.take_untold(BATCH);
    join_all(batch.iter().map(|untold| tell(strikes, remote, untold))).await;
    !batch.is_empty()
}

async fn tell(strikes: &Strikes, remote: &Arc<Remote>, untold: &Untold) {
    let Untold { client, ref bucket, ban, count, is_earned, .. } = *untold;
    let script = bans::strike(remote.digest(bucket), &bucket.name, ban, count, remote.redis_time());
    let standing = remote.run_script(script).await.map(|reply| Standing::of(&reply));
    let (id, now) = (client.bucket(&bucket.name), remote.clock.now());
    match standing {
        Ok(Standing::Earned) => start_ban(remote, untold),
        Err(_) if is_earned => start_ban(remote, untold),
        Ok(Standing::AlreadyBanned) => strikes.restart(id, now),
        // The count here was out of date, as it is after a `clear` elsewhere.
        Ok(Standing::Counted) if is_earned => strikes.forget(id, now),
        Ok(Standing::Counted) | Err(_) => {}
    }
}

fn start_ban(remote: &Arc<Remote>, untold: &Untold) {
    let payee = remote.payee(untold.client, &untold.bucket);
    let pause = Pause { quota: untold.bucket.quota, until: untold.last_at + untold.ban.length };
    remote.ledger.owe_pause(&payee, pause, remote.clock.now());
    if !remote.store.is_down(&payee.digest) {
        payer::pay_ahead(remote, payee.id());
    }
    telemetry::ban(untold.bucket.name());
}
