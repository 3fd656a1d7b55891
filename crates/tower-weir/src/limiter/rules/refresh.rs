//! Keeping the rulebook in step with Redis.
//!
//! Requests drive it, so an idle instance sends nothing. Under steady traffic the copy is
//! refreshed once a second, and no request waits. The first request after a lull has the
//! refresh sent beside its own call, and waits for both.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::rulebook::{Position, Rulebook, Rules};
use crate::{
    StoreError,
    bucket::{Micros, Timestamp},
    error::Fault,
    limiter::redis_backend::RedisBackend,
    store::{
        Digest,
        scripts::rules::{self, Line, News},
    },
};

/// The longest that a request waits for the rules, however long its timeout is.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
const LATE: Micros = Micros::MILLISECOND.times(500);

/// Starts a refresh if one is due. Says whether a request is to wait for it.
#[inline]
pub(crate) fn tend(
    book: &Arc<Rulebook>,
    redis: Option<&Arc<RedisBackend>>,
    now: Timestamp,
) -> bool {
    if book.is_due(now) && book.claim_refresh(now) {
        start(book, redis, now);
    }
    book.is_stale(now)
}

#[cold]
fn start(book: &Arc<Rulebook>, redis: Option<&Arc<RedisBackend>>, now: Timestamp) {
    let Some(redis) = redis.filter(|redis| !redis.store.is_down(&Digest::FLEET)) else {
        book.trust_from(now);
        return book.sweep_if_due(now);
    };
    if !book.is_stale(now) {
        book.trust_from(now);
    }
    let hold = Hold { book: book.clone(), since: now };
    let (book, asked) = (book.clone(), redis.clone());
    redis.store.spawn(Box::pin(async move {
        let mut refresh = pin!(refresh(&book, &asked));
        let in_time = tokio::time::timeout(asked.timeout.min(LONGEST_WAIT), &mut refresh).await;
        drop(hold);
        if in_time.is_err() {
            let _ = refresh.await;
        }
    }));
}

/// Lets the waiting requests go when it is dropped, as it is too if its task never runs.
struct Hold {
    book: Arc<Rulebook>,
    since: Timestamp,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.book.trust_from(self.since);
    }
}

/// Brings the copy up to date. If that fails, it stays in force as it is.
pub(crate) async fn refresh(book: &Rulebook, redis: &RedisBackend) -> Result<(), StoreError> {
    let started = redis.clock.now();
    let outcome = catch_up(book, redis).await;
    book.sweep_if_due(redis.clock.now());
    match &outcome {
        Ok(()) => {
            book.is_refused.store(false, Relaxed);
            book.trust_from(started);
        }
        // Any other fault is one of the node, and shows in the health.
        Err(error) if matches!(error.fault, Fault::NoPerm | Fault::Other) => {
            let was_refused = book.is_refused.swap(true, Relaxed);
            if !was_refused {
                tracing::warn!(cause = %error, "cannot read the overrides and blocks in Redis");
            }
        }
        Err(_) => {}
    }
    outcome
}

async fn catch_up(book: &Rulebook, redis: &RedisBackend) -> Result<(), StoreError> {
    loop {
        let from = book.position();
        match ask(book, redis, &from.mark, "").await? {
            News::Same => return Ok(()),
            News::None => {
                let lost = book.empty(&from, redis.clock.now());
                if lost > 0 {
                    tracing::warn!(lost, "Redis has lost its overrides and blocks, so they end");
                }
                return Ok(());
            }
            News::Changes { mark, lines, has_more } => {
                book.follow(&from, mark, lines, redis.clock.now());
                if !has_more {
                    return Ok(());
                }
            }
            News::Page { mark, lines, next_cursor } => {
                let is_one_moment = next_cursor.is_none();
                read_all(book, redis, &from, mark, (lines, next_cursor)).await?;
                if is_one_moment && book.position().has_no_write_since(&from) {
                    return Ok(());
                }
            }
        }
    }
}

/// Reads the pages after the first into a new copy. It is as of `mark` or later, so the
/// changes from there on put it right.
async fn read_all(
    book: &Rulebook,
    redis: &RedisBackend,
    from: &Position,
    mark: String,
    mut page: (Vec<Line>, Option<String>),
) -> Result<(), StoreError> {
    let mut rules = Rules::default();
    loop {
        let ((lines, next_cursor), now) = (page, redis.clock.now());
        for line in lines {
            rules.apply(line, now);
        }
        let Some(cursor) = next_cursor else {
            book.replace(from, mark, rules, now);
            return Ok(());
        };
        page = match ask(book, redis, "", &cursor).await? {
            News::Page { lines, next_cursor, .. } => (lines, next_cursor),
            _ => return Ok(()),
        };
    }
}

async fn ask(
    book: &Rulebook,
    redis: &RedisBackend,
    mark: &str,
    cursor: &str,
) -> Result<News, StoreError> {
    let call = || {
        book.note_refreshing(redis.clock.now());
        redis.run_script(rules::read(mark, cursor, redis.redis_time()))
    };
    let asked_at = redis.clock.now();
    let news = rules::news(&call().await?)?;
    // Rules come with the time that they have left, so a late reply would lengthen them.
    let is_late = redis.clock.now() > asked_at + LATE;
    if is_late && !matches!(news, News::None | News::Same) {
        return rules::news(&call().await?);
    }
    Ok(news)
}
