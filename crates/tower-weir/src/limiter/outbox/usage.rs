//! Usage on its way to Redis.
//!
//! To the outbox a limit's page of usage is one more bucket, whose changes are lists of additions. They
//! are numbered, sent again and acknowledged as any others, but one at a time and by a script of their own.

use std::{mem, sync::Once};

use super::{
    change::{Change, Kind, UsageChange},
    entry::Entry,
    pending::Pending,
    queue::Urgency,
    table::Outbox,
};
use crate::{
    bucket::{Date, Level, Micros, Quota, Timestamp},
    error::Fault,
    limiter::usage::alert::{self, AlertHook},
    store::{
        Answer, BucketId, Digest, Name, Numbered, Received,
        scripts::usage::Written,
        usage::{Addition, MOST_MODELS, OTHER_MODELS, PAGES, Sum},
    },
    telemetry,
};

/// The additions in one change, which Redis works through in one step.
const ROWS: usize = 32;
/// Its refill time gives a change the longest deadline that there is.
const LASTING: Quota = Quota::per_day(1);

impl Outbox {
    /// Adds to the page with this `id`. All pages together hold about twice the capacity in rows.
    pub(crate) fn add_usage(
        &self,
        id: BucketId,
        limit: &Name,
        addition: Addition,
        on_alert: Option<&AlertHook>,
        now: Timestamp,
    ) {
        let most_changes = self.capacity.div_ceil(PAGES * ROWS / 2).clamp(8, 256);
        let page = Digest::of_page(addition.client.page());
        let add = |pending: &mut Pending| {
            pending.add_usage(addition, on_alert, most_changes);
            let urgency = if pending.entries.len() > 1 { Urgency::Now } else { Urgency::Soon };
            self.schedule(id, pending, urgency, now);
        };
        self.buckets.with(id, now, |shard| shard.edit(id, || self.blank(page, limit, now), add));
    }

    /// Moves all usage from here to the log, for a process that must end without Redis.
    pub(crate) fn log_usage(&self, now: Timestamp) {
        let has_usage =
            |pending: &Pending| pending.changes().any(|change| change.usage().is_some());
        let take =
            |pending: &mut Pending| (pending.name().clone(), mem::take(&mut pending.entries));
        for id in self.buckets.select(now, has_usage) {
            let page = self.buckets.with(id, now, |shard| shard.edit_existing(id, take));
            page.into_iter()
                .for_each(|(limit, entries)| entries.iter().for_each(|it| log(&limit, it)));
        }
    }

    /// Takes in Redis's answer to a page's write, and fires the alerts that it has found.
    pub(super) fn acknowledge_usage(
        &self,
        id: BucketId,
        (limit, numbered): (&Name, &Numbered),
        written: &Written,
        now: Timestamp,
    ) {
        let answer = Answer {
            level: Level::full(written.time),
            ceiling: 0,
            excess: 0,
            unrefunded: 0,
            admitted: 1,
            written: Timestamp(0),
            made: Timestamp(0),
            marks: None,
            is_past_deadline: written.is_late,
        };
        let received =
            Received { at: now, round_trip: Micros::SECOND, asked: 1, in_time: 0, connection: 0 };
        let acknowledge = |pending: &mut Pending| {
            let change = pending
                .usage_under(numbered.number)
                .filter(|_| !written.crossings.is_empty())
                .cloned();
            self.acknowledge(id, pending, std::slice::from_ref(numbered), &[answer], &received);
            if pending.entries.len() > 1 {
                self.schedule(id, pending, Urgency::Now, now);
            }
            change
        };
        if let Some(change) =
            self.buckets.with(id, now, |shard| shard.edit_existing(id, acknowledge)).flatten()
        {
            alert::fire(change.on_alert.as_ref(), limit, &change.additions, &written.crossings);
        }
    }
}

impl Pending {
    pub(super) fn usage_under(&self, wanted: u64) -> Option<&UsageChange> {
        self.entries.iter().find(|entry| entry.number() == Some(wanted))?.change.usage()
    }

    /// Those that may still change, the latest first.
    fn unsent_additions(&mut self) -> impl Iterator<Item = &mut Addition> {
        let unsent = self.entries.iter_mut().rev().take_while(|entry| entry.is_unsent());
        unsent
            .filter_map(|entry| entry.change.usage_mut())
            .flat_map(|change| change.additions.iter_mut().rev())
    }

    fn add_usage(
        &mut self,
        mut addition: Addition,
        on_alert: Option<&AlertHook>,
        most_changes: usize,
    ) {
        let mut of_its_client = 0;
        for earlier in self.unsent_additions() {
            if earlier.absorb(&addition) {
                return;
            }
            of_its_client += usize::from(earlier.client == addition.client);
        }
        if let Sum::Day { model, .. } = &mut addition.to
            && of_its_client > 2 * MOST_MODELS
            && &**model != OTHER_MODELS
        {
            *model = OTHER_MODELS.into();
            return self.add_usage(addition, on_alert, most_changes);
        }
        let (is_full, last) = (
            self.entries.len() >= most_changes,
            self.entries.last_mut().filter(|entry| entry.is_unsent()),
        );
        match last.and_then(|entry| entry.change.usage_mut()).filter(|it| it.additions.len() < ROWS)
        {
            Some(change) => change.additions.push(addition),
            None if is_full => note_overflow(),
            None => {
                let kind = Kind::Usage(Box::new(UsageChange {
                    additions: vec![addition],
                    on_alert: on_alert.cloned(),
                }));
                self.entries.push(Entry::new(Change { quota: LASTING, kind }));
            }
        }
    }
}

fn log(limit: &Name, entry: &Entry) {
    for addition in entry.change.usage().iter().flat_map(|change| &change.additions) {
        let Sum::Day { day, model, .. } = &addition.to else { continue };
        tracing::error!(
            limit = limit.as_str(),
            digest = addition.client.as_str(),
            client = addition.name.as_deref(),
            day = %Date::of_day(*day),
            model = &**model,
            requests = addition.requests,
            used = %addition.used,
            maybe_counted = !entry.is_unsent(),
            "unsent_usage"
        );
    }
}

fn note_overflow() {
    static WARNING: Once = Once::new();
    telemetry::redis_error(Fault::Overloaded);
    WARNING.call_once(|| {
        tracing::error!("more usage is unsent than local_capacity allows; the newest is dropped")
    });
}
