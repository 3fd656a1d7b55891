//! Leaving this process's summaries in Redis, and reading the whole fleet's.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    ranking::Ranking,
    tally::{Tally, WHOLE_MINUTES, window},
};
use crate::{
    StoreError,
    bucket::Micros,
    limiter::redis_backend::RedisBackend,
    store::{Digest, scripts::summaries},
};

/// Before and after each publication.
const REST: Duration = Duration::from_secs(1);
/// A reply holds up the calls behind it, so it is kept to a megabyte or two at worst.
const SUMMARIES_A_CALL: usize = 8;

/// Sends nothing while nobody is denied.
pub(crate) async fn run(tally: &Tally, redis: &RedisBackend) {
    loop {
        sleep(REST).await;
        let is_done = publish(tally, redis).await;
        sleep(REST).await;
        if is_done {
            tally.counted.notified().await;
        }
    }
}

/// Says whether Redis has it all.
pub(crate) async fn publish(tally: &Tally, redis: &RedisBackend) -> bool {
    if redis.store.is_down(&Digest::FLEET) {
        return false;
    }
    let kept = Micros::MINUTE * (WHOLE_MINUTES + 1);
    for mut issue in tally.issues(&redis.keys, redis.redis_time(), true) {
        let text = std::mem::take(&mut issue.text);
        let script = summaries::publish(issue.minute, redis.instance, text, kept);
        if let Err(error) = redis.run_script(script).await {
            tracing::debug!(cause = %error, "cannot publish who was denied");
            return false;
        }
        tally.note_published(&issue);
    }
    true
}

/// Adds the summaries of all other processes to `ranking`.
pub(crate) async fn read_others(
    redis: &RedisBackend,
    ranking: &mut Ranking,
) -> Result<(), StoreError> {
    let minutes = window(redis.redis_time());
    let lists = redis.run_script(summaries::fetch_lists(minutes.clone())).await?;
    let mut wanted = Vec::new();
    for (minute, list) in minutes.zip(&lists) {
        let others = summaries::instances(list).filter(|instance| *instance != redis.instance);
        wanted.extend(others.map(|instance| (minute, instance)));
    }
    for some in wanted.chunks(SUMMARIES_A_CALL) {
        let texts = redis.run_script(summaries::fetch_summaries(some)).await?;
        texts.iter().for_each(|text| ranking.add(text));
    }
    Ok(())
}
