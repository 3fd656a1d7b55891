//! Keeping the rulebook and Redis in step.
//!
//! Requests drive it, so an idle instance sends nothing. Under steady traffic the copy is
//! refreshed once a second, and no request waits. The first request after a lull has the
//! refresh sent beside its own call, and waits for both.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::timeout};

use super::rulebook::Rulebook;
use crate::{
    StoreError,
    bucket::Timestamp,
    error::Fault,
    limiter::redis_backend::RedisBackend,
    store::{
        Digest,
        scripts::rules::{self, News, NewsKind},
    },
};

/// The longest that a request waits for the rules, however long its timeout is.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// After this long, another reading of all rules is taken to be on a runtime that has stopped.
const LONGEST_READING: Duration = Duration::from_secs(60);
/// A call that restores this many holds up Redis for a few milliseconds.
const RESTORED_A_CALL: usize = 500;
/// How often a process that is starting tries to read the rules, while Redis can be reached.
const TRIES_AT_START: usize = 3;

/// Starts a refresh if one is due. Says whether a request is to wait for it.
#[inline]
pub(crate) fn tend(
    book: &Arc<Rulebook>,
    redis: Option<&Arc<RedisBackend>>,
    now: Timestamp,
) -> bool {
    if book.freshness().claim_refresh(now) {
        start(book, redis, now);
    }
    book.freshness().is_stale(now)
}

#[cold]
fn start(book: &Arc<Rulebook>, redis: Option<&Arc<RedisBackend>>, now: Timestamp) {
    let is_waited_for =
        book.freshness().is_stale(now) && redis.is_some_and(|redis| redis.is_up(&Digest::FLEET));
    if !is_waited_for {
        book.freshness().trust_from(now);
    }
    let Some(redis) = redis.filter(|redis| redis.is_reachable(&Digest::FLEET)) else {
        return book.sweep_if_due(now);
    };
    let hold = Hold { book: book.clone(), since: now };
    let (book, asked) = (book.clone(), redis.clone());
    redis.store().spawn(Box::pin(async move {
        let mut refresh = pin!(refresh(&book, &asked));
        let in_time = timeout(asked.timeout().min(LONGEST_WAIT), &mut refresh).await;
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
        self.book.freshness().trust_from(self.since);
    }
}

/// Has even an idle instance see whether Redis still has its rules, once after each break.
pub(crate) fn check_after_break(book: &Arc<Rulebook>, redis: &Arc<RedisBackend>) {
    if !redis.is_reachable(&Digest::FLEET) || !book.freshness().take_break() || book.is_empty() {
        return;
    }
    let (book, asked) = (book.clone(), redis.clone());
    redis.store().spawn(Box::pin(async move {
        if refresh(&book, &asked).await.is_err_and(|error| !is_refusal(&error)) {
            book.freshness().note_break();
        }
    }));
}

/// Reads the rules for a process that is starting, and says whether that was over `within` this
/// time. If not, it goes on, and the health says so.
pub(crate) async fn load(
    book: &Arc<Rulebook>,
    redis: &Arc<RedisBackend>,
    within: Duration,
) -> bool {
    let (done, mut is_done) = oneshot::channel::<()>();
    let (book, asked) = (book.clone(), redis.clone());
    redis.store().spawn(Box::pin(async move {
        for _ in 0..TRIES_AT_START {
            // Limiting does not depend on the rules, and requests try again if this fails.
            if !refresh(&book, &asked).await.is_err_and(|error| !is_refusal(&error)) {
                break;
            }
        }
        drop(done);
    }));
    if timeout(within, &mut is_done).await.is_ok() {
        return true;
    }
    let loading = Loading::begin(redis);
    redis.store().spawn(Box::pin(async move {
        let _ = is_done.await;
        drop(loading);
    }));
    false
}

/// Shows in the health, until it is dropped, that the rules are being read.
struct Loading(Arc<RedisBackend>);

impl Loading {
    fn begin(redis: &Arc<RedisBackend>) -> Self {
        redis.board().count_rule_loaders(1);
        Self(redis.clone())
    }
}

impl Drop for Loading {
    fn drop(&mut self) {
        self.0.board().count_rule_loaders(-1);
    }
}

/// Brings the copy up to date, and puts back what Redis has lost. If that fails, the copy stays
/// in force as it is.
pub(crate) async fn refresh(book: &Rulebook, redis: &Arc<RedisBackend>) -> Result<(), StoreError> {
    let started = redis.now();
    let outcome = catch_up(book, redis).await;
    book.sweep_if_due(redis.now());
    match &outcome {
        Ok(()) => {
            book.freshness().note_refused(false);
            book.freshness().trust_from(started);
            // The mark moves past what is restored, or the same loss again would look like no change.
            if restore(book, redis).await? {
                return catch_up(book, redis).await;
            }
        }
        Err(error) if is_refusal(error) && !book.freshness().note_refused(true) => {
            tracing::warn!(cause = %error, "cannot read the overrides and blocks in Redis");
        }
        Err(_) => {}
    }
    outcome
}

/// Any other fault is one of the node, and shows in the health.
fn is_refusal(error: &StoreError) -> bool {
    matches!(error.fault, Fault::NoPerm | Fault::Other)
}

async fn catch_up(book: &Rulebook, redis: &Arc<RedisBackend>) -> Result<(), StoreError> {
    loop {
        let known = book.mark();
        let Some((news, times)) = ask(book, redis, &known, "").await? else {
            book.begin_comparing();
            book.end_comparing(String::new());
            return Ok(());
        };
        match news.kind {
            NewsKind::Changes { has_more } => {
                book.merge(news.rules, news.time, times);
                book.move_mark(&known, news.mark);
                if !has_more {
                    return Ok(());
                }
            }
            // What has changed while the pages were read is in the changes after their mark.
            NewsKind::Page { next_cursor } => {
                let _alone = timeout(LONGEST_READING, book.lock_comparing()).await;
                if book.mark() != known && !book.mark().is_empty() {
                    continue;
                }
                let _loading =
                    (next_cursor.is_some() && book.is_empty()).then(|| Loading::begin(redis));
                book.begin_comparing();
                book.merge(news.rules, news.time, times);
                let is_one_moment = next_cursor.is_none();
                read_pages(book, redis, next_cursor).await?;
                book.end_comparing(news.mark);
                // A late answer leaves Redis's clock in doubt.
                if is_one_moment && times.1.since(times.0).to_duration() < LONGEST_WAIT {
                    return Ok(());
                }
            }
        }
    }
}

async fn read_pages(
    book: &Rulebook,
    redis: &RedisBackend,
    mut cursor: Option<String>,
) -> Result<(), StoreError> {
    while let Some(next) = cursor.take() {
        if let Some((News { time, rules, kind: NewsKind::Page { next_cursor }, .. }, times)) =
            ask(book, redis, "", &next).await?
        {
            book.merge(rules, time, times);
            cursor = next_cursor;
        }
    }
    Ok(())
}

/// With when it was asked for and received.
async fn ask(
    book: &Rulebook,
    redis: &RedisBackend,
    mark: &str,
    cursor: &str,
) -> Result<Option<(News, (Timestamp, Timestamp))>, StoreError> {
    let asked = redis.now();
    book.freshness().note_refreshing(asked);
    let reply = redis.run_script(rules::read(mark, cursor, redis.redis_time())).await?;
    Ok(rules::news(&reply)?.map(|news| (news, (asked, redis.now()))))
}

/// Says whether it has written any. An instance that may not write rules keeps them in force, and
/// says so in its health.
async fn restore(book: &Rulebook, redis: &RedisBackend) -> Result<bool, StoreError> {
    let (mut is_reported, mut has_written) = (false, false);
    loop {
        let lost = book.lost(RESTORED_A_CALL, redis.now());
        if lost.is_empty() {
            redis.board().set_unrestored_rules(None);
            return Ok(has_written);
        }
        let stamp = redis.instance() ^ redis.now().0;
        match redis.run_script(rules::restore(&lost, stamp, redis.redis_time())).await {
            Ok(reply) if rules::were_lost(&reply) && !is_reported => {
                is_reported = true;
                tracing::warn!("Redis has lost overrides and blocks; this instance restores them");
                redis.cache().note_loss(redis.now());
            }
            Ok(_) => {}
            Err(error) if is_refusal(&error) => {
                let cause =
                    format!("Redis has lost overrides and blocks, which hold only here: {error}");
                if redis.board().set_unrestored_rules(Some(StoreError::new(error.fault, &*cause))) {
                    tracing::warn!("{cause}");
                    redis.cache().note_loss(redis.now());
                }
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        has_written = true;
        book.note_restored(lost);
    }
}
