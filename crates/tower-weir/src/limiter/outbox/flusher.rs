//! Sending the outbox to Redis, at a pace that leaves room for requests.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::{Instant, sleep},
};

use super::writes::Occasion;
use crate::{
    StoreError,
    bucket::{Micros, Timestamp},
    limiter::redis_backend::RedisBackend,
    store::{BucketId, Delivery, Digest, Name, Numbered, Reply, Ticket, scripts},
};

const TICK: Micros = Micros::MILLISECOND;
/// The most buckets that are sent in one tick. A row of usage counts as one.
const BATCH: usize = 512;
/// How many more may be under way for each millisecond that Redis is away.
const A_MILLISECOND: usize = 128;
/// After an outage all instances have a backlog at once. So each sends this many buckets of it,
/// and the next only once Redis has answered.
const BACKLOG_BATCH: usize = 128;
const BETWEEN_SEARCHES: Micros = Micros::SECOND;

/// The writing loop's state for the outbox.
#[derive(Default)]
pub(crate) struct Flusher {
    batches: Vec<Batch>,
    /// The shortest time that a batch has taken, which is the distance.
    fastest: Option<Duration>,
    next_tick: Timestamp,
    /// Buckets that could not be sent when they were due, or that Redis may have lost.
    backlog: Vec<BucketId>,
    next_search: Timestamp,
    losses_seen: u32,
}

/// Writes that left together.
struct Batch {
    sent_at: Instant,
    writes: usize,
    /// It is closed once all have ended.
    ended: oneshot::Receiver<()>,
}

impl Flusher {
    /// Sends what is due, and says when to come again.
    pub(crate) fn tick(&mut self, redis: &Arc<RedisBackend>, has_connected: bool) -> Timestamp {
        let (now, queue) = (redis.now(), &redis.outbox().queue);
        self.find_backlog(redis, has_connected, now);
        if now < self.next_tick {
            return self.next_tick;
        }
        self.forget_ended(redis.timeout());
        if self.batches.iter().map(|batch| batch.writes).sum::<usize>() < BACKLOG_BATCH {
            let some = self.backlog.split_off(self.backlog.len().saturating_sub(BACKLOG_BATCH));
            self.send(redis, &some, Occasion::Backlog);
        }
        self.send(redis, &queue.take_due(self.room().min(BATCH), now), Occasion::Due);
        if self.backlog.is_empty() {
            self.backlog.shrink_to_fit();
        }
        if self.batches.is_empty() && self.backlog.is_empty() {
            self.fastest = self.fastest.filter(|_| !redis.outbox().is_empty());
            return queue.next_due();
        }
        self.next_tick = now + TICK;
        self.next_tick
    }

    fn send(&mut self, redis: &Arc<RedisBackend>, mut buckets: &[BucketId], occasion: Occasion) {
        self.batches.extend(send(redis, &mut buckets, occasion));
        self.backlog.extend(buckets);
    }

    fn find_backlog(&mut self, redis: &RedisBackend, has_connected: bool, now: Timestamp) {
        let losses = redis.cache().losses();
        let may_have_lost = has_connected || losses != self.losses_seen;
        let is_due =
            self.backlog.is_empty() && now >= self.next_search && redis.outbox().take_leftovers();
        if may_have_lost || is_due {
            self.backlog = redis.cache().in_doubt(now, |digest| redis.connection(digest));
            self.backlog.extend(redis.outbox().waiting(now, |digest| redis.is_reachable(digest)));
            (self.losses_seen, self.next_search) = (losses, now + BETWEEN_SEARCHES);
        }
    }

    /// So few are under way that requests do not queue behind them in Redis, and so many that
    /// distance does not slow them.
    fn room(&self) -> usize {
        let size = BATCH + A_MILLISECOND * self.fastest.unwrap_or_default().as_millis() as usize;
        size.saturating_sub(self.batches.iter().map(|batch| batch.writes).sum())
    }

    /// One that takes longer than `timeout` is forgotten too, so that a frozen primary does not
    /// hold up the others' writes.
    fn forget_ended(&mut self, timeout: Duration) {
        self.batches.retain_mut(|batch| {
            let took = batch.sent_at.elapsed();
            let has_ended = batch.ended.try_recv() != Err(TryRecvError::Empty);
            if has_ended {
                self.fastest = Some(self.fastest.map_or(took, |fastest| fastest.min(took)));
            }
            !has_ended && took < timeout
        });
    }
}

/// Queues a bucket's changes, so that the next check finds them applied. If it `must_look`, it does
/// so even when the outbox seems empty, and adds what Redis may have lost of the bucket.
#[inline]
pub(crate) fn send_ahead(redis: &Arc<RedisBackend>, id: BucketId, must_look: bool) {
    if must_look || redis.outbox().has(id) {
        send(redis, &mut &[id][..], Occasion::Check);
    }
}

/// The same for an operator's call on these buckets.
pub(crate) fn send_all_ahead(redis: &Arc<RedisBackend>, mut buckets: &[BucketId]) {
    send(redis, &mut buckets, Occasion::Command);
}

/// Sends all that is waiting, and ends once those writes have.
pub(crate) async fn send_waiting(redis: &Arc<RedisBackend>) {
    let waiting = redis.outbox().waiting(redis.now(), |digest| redis.is_reachable(digest));
    let mut left = &waiting[..];
    while !left.is_empty() {
        if let Some(batch) = send(redis, &mut left, Occasion::Backlog) {
            let _ = batch.ended.await;
        }
    }
    sleep(TICK.to_duration() * if redis.outbox().buckets.len() > BATCH { 50 } else { 2 }).await;
}

/// Leaves in `buckets` those that do not fit a batch. An operator's all go.
fn send(redis: &Arc<RedisBackend>, buckets: &mut &[BucketId], occasion: Occasion) -> Option<Batch> {
    if buckets.is_empty() {
        return None;
    }
    // First, since a start forgets every write that is in flight.
    let _ = redis.start();
    let (outbox, sending, now) = (redis.outbox(), redis.lock_sending(), redis.now());
    let (mut groups, mut of_groups, mut writes, mut size) =
        (Vec::new(), Vec::new(), VecDeque::new(), 0);
    while (size < BATCH || occasion == Occasion::Command)
        && let Some(&id) = buckets.split_off_first()
    {
        if let Some((key, snapshots)) =
            redis.cache().take_doubts(id, now, |digest| redis.connection(digest))
        {
            outbox.restore(&key, snapshots, now);
        }
        let Some((group, usage)) =
            outbox.write(id, occasion, now, |digest| redis.is_reachable(digest))
        else {
            continue;
        };
        let Some(last) = group.numbers.iter().flatten().max_by_key(|sent| sent.number) else {
            continue;
        };
        let write = Write { id, digest: group.digest, highest: last.number, usage: None };
        size += usage.as_ref().map_or(1, Vec::len);
        let Some(additions) = usage else {
            of_groups.push(write);
            groups.push(group);
            continue;
        };
        let limit = &group.entries[0].0;
        let script = scripts::usage::write(
            (group.digest, limit),
            &additions,
            (redis.instance(), last),
            redis.redis_time(),
        );
        let (ticket, reply) = redis.submit_script(script);
        writes.push_back((
            Write { usage: Some((limit.clone(), last.clone(), reply)), ..write },
            ticket,
        ));
    }
    if !groups.is_empty() {
        writes.extend(of_groups.into_iter().zip(redis.submit_patiently(groups)));
    }
    drop(sending);
    if writes.is_empty() {
        return None;
    }

    let (done, ended) = oneshot::channel::<()>();
    let in_flight = WritesInFlight { redis: redis.clone(), writes };
    // Unconstrained, or each hundred answers would cost a turn behind all other tasks.
    redis.in_background(tokio::task::unconstrained(async move {
        in_flight.follow().await;
        drop(done);
    }));
    Some(Batch { sent_at: Instant::now(), writes: size, ended })
}

struct Write {
    id: BucketId,
    digest: Digest,
    /// The highest number that it carries.
    highest: u64,
    /// For a page of usage: its limit, its change, and the script's reply.
    usage: Option<(Name, Numbered, oneshot::Receiver<Vec<String>>)>,
}

/// The outbox learns of buckets' answers as an observer, and of all else from here. Writes that are left
/// when it is dropped may have run.
struct WritesInFlight {
    redis: Arc<RedisBackend>,
    writes: VecDeque<(Write, Ticket<Reply>)>,
}

impl WritesInFlight {
    async fn follow(mut self) {
        while let Some((_, ticket)) = self.writes.front_mut() {
            let delivery = ticket.await.final_delivery().await;
            let Some((mut write, _)) = self.writes.pop_front() else { return };
            let may_have_run = !matches!(delivery, Delivery::NotRun(_));
            if let Err(error) = delivery.in_time().and_then(|_| self.acknowledge_usage(&mut write))
            {
                self.redis.note_failure(&write.digest, &error);
                self.note_failure(&write, may_have_run);
            }
        }
    }

    fn acknowledge_usage(&self, write: &mut Write) -> Result<(), StoreError> {
        let Some((limit, numbered, reply)) = &mut write.usage else { return Ok(()) };
        let written = scripts::usage::written(&reply.try_recv().unwrap_or_default())?;
        self.redis.outbox().acknowledge_usage(
            write.id,
            (limit, numbered),
            &written,
            self.redis.now(),
        );
        Ok(())
    }

    fn note_failure(&self, write: &Write, may_have_run: bool) {
        self.redis.outbox().note_failure(write.id, write.highest, may_have_run, self.redis.now());
    }
}

impl Drop for WritesInFlight {
    fn drop(&mut self) {
        self.writes.iter().for_each(|(write, _)| self.note_failure(write, true));
    }
}
