//! What the buckets' script is sent. Numbers are little-endian; counts and times are doubles.
//!
//! `KEYS` has one key an entry, and `ARGV[1]` the entries. An entry is its action (1 byte), flags
//! (1) and times (2); its schedule and rate as they are stored (16); then rate, period, burst and
//! cost. If there is only that, it stands for the entry of every key. There may follow, in this order:
//!
//! - with `CALENDAR`, the start and the end of the window that Redis's clock is likely to be in, and
//!   how many bytes of the calendar are left (2). Those are its months (1); the anchor's month number
//!   (2), day of the month (1) and days from the epoch (2); where in the input the zone's spans are (4)
//!   and how many (2); and the spans, unless an earlier entry had them. A span is its end (4) and its
//!   offset (4);
//! - with `NUMBERED`, the number and the deadline;
//! - with `IN_TURN`, since when it has waited (8), how early it may be (4), its client (4) and
//!   weight (2), its tier (1) and the last one (1), whether it claims (1), and bits for whether it
//!   adapts, may wait and insists (1), and the ceiling that its instance knows (4);
//! - the action's own arguments;
//! - with `PLACES`, the holder (8). Entering is a take, renewing a charge and leaving a refund.
//!
//! Entries have an even length. An odd one ends with 25 bytes of [`Options`]: flags (1), the writer
//! (8), and when it connected and when its last connection broke. A second argument would cost Redis more.
//!
//! Any further arguments are the keys of format 1, one an entry.

use std::sync::OnceLock;

use bytes::BufMut;

use crate::{
    bucket::{
        Action, Adjustment, Calendar, Length, Marks, Micros, Move, Op, Refill, Timestamp, Turn,
        Zone,
    },
    store::{Group, Numbered, Snapshot},
};

pub(super) const SOURCE: &str = concat!(
    include_str!("lua/shares.lua"),
    include_str!("lua/start.lua"),
    include_str!("lua/calendar.lua"),
    include_str!("lua/claims.lua"),
    include_str!("lua/place_shares.lua"),
    include_str!("lua/places.lua"),
    include_str!("lua/count.lua"),
    include_str!("lua/receipts.lua"),
    include_str!("lua/value.lua"),
    include_str!("lua/restore.lua"),
    include_str!("lua/import.lua"),
    include_str!("lua/operations.lua"),
    include_str!("lua/main.lua"),
);

/// The script as it is sent.
pub(super) struct Text {
    pub(super) source: String,
    pub(super) sha1: String,
}

impl Text {
    /// The choice is in the source, since an option would cost every call what it is meant to save.
    pub(super) fn of(imports: bool) -> &'static Self {
        static TEXTS: [OnceLock<Text>; 2] = [const { OnceLock::new() }; 2];
        TEXTS[usize::from(imports)].get_or_init(|| {
            let source = SOURCE.replacen("IMPORTS = true", &format!("IMPORTS = {imports}"), 1);
            Self { sha1: sha1_smol::Sha1::from(&source).digest().to_string(), source }
        })
    }
}

/// The bytes of an entry with nothing after its cost.
const PLAIN_ENTRY: usize = 52;

pub(super) const TAKE: u8 = 0;
const CHARGE: u8 = 1;
const REPORT: u8 = 3;
const REFUND: u8 = 4;
const PAUSE: u8 = 5;
const RESUME: u8 = 6;
const RESET: u8 = 7;
const RESTORE: u8 = 8;
const ADJUST: u8 = 9;
const RECOUNT: u8 = 10;

const WINDOWED: u8 = 1;
const CALENDAR: u8 = 2;
const NUMBERED: u8 = 4;
/// An earlier entry of this call may have written the key.
const REREAD: u8 = 8;
/// The next entry is admitted or denied together with this one.
const MORE: u8 = 16;
const IN_TURN: u8 = 32;
const PLACES: u8 = 128;

/// What holds for a whole run.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Options {
    /// `KEYS` starts with a key that is only there for a proxy to route by.
    pub(super) has_lead_key: bool,
    /// The server is known to refuse `TIME`.
    pub(super) no_time: bool,
    /// The slot is being imported, so a key that is missing may still be on another node.
    pub(super) is_asking: bool,
    /// Whose numbered changes they are, if there are any.
    pub(super) writer: u64,
    /// For a young connection: Redis may have lost data between these two times.
    pub(super) broke: Timestamp,
    pub(super) connected: Timestamp,
}

/// The entries of one run.
pub(super) struct Input {
    bytes: Vec<u8>,
    /// Where each zone's spans are.
    zones: Vec<(Zone, u32)>,
    /// What Redis's clock has said lately. If it is wrong, a calendar only costs the script more.
    time: Timestamp,
}

impl Input {
    pub(super) fn new(time: Timestamp) -> Self {
        Self { bytes: Vec::with_capacity(128), zones: Vec::new(), time }
    }

    /// The script's argument. Plain entries that are all alike, as those of one limit are, go as one.
    pub(super) fn finish(&mut self, options: &Options) -> &[u8] {
        let mut entries = self.bytes.chunks(PLAIN_ENTRY);
        let first = entries.next().filter(|first| first[0] <= CHARGE && first[1] <= WINDOWED);
        if first.is_some_and(|first| entries.all(|entry| entry == first)) {
            self.bytes.truncate(PLAIN_ENTRY);
        }
        if *options != Options::default() {
            let Options { has_lead_key, no_time, is_asking, writer, broke, connected } = *options;
            let flags = u8::from(has_lead_key) | u8::from(no_time) << 1 | u8::from(is_asking) << 2;
            self.bytes.put_u8(flags);
            self.bytes.put_u64_le(writer);
            self.add_numbers([connected.0, broke.0]);
        }
        &self.bytes
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.zones.clear();
    }

    /// Appends a group that is to be admitted as many of `times` as fit.
    pub(super) fn add(&mut self, group: &Group, times: u16, reread: bool) {
        for (index, (_, op)) in group.entries.iter().enumerate() {
            let numbered = group.numbers.as_ref().map(|numbers| &numbers[index]);
            let is_reread = reread || (numbered.is_some() && index > 0);
            let has_more = numbered.is_none() && index + 1 < group.entries.len();
            let flags = (u8::from(is_reread) * REREAD) | (u8::from(has_more) * MORE);
            self.add_entry(op, flags, times, numbered);
        }
    }

    fn add_entry(&mut self, op: &Op, flags: u8, times: u16, numbered: Option<&Numbered>) {
        debug_assert!(times == 1 || op.action.is_take(), "only takes are folded");
        let restores = numbered.and_then(|numbered| numbered.restores.as_deref());
        // A look and a restore can be repeated, and so need no receipt.
        let numbered = numbered.filter(|_| !op.action.is_take());
        let turn = turn_of(op.action);
        let refill = match op.quota.refill {
            Refill::Smooth | Refill::LeasedRate | Refill::LeasedWindow => 0,
            Refill::Window => WINDOWED,
            Refill::Calendar => WINDOWED | CALENDAR,
            Refill::Places | Refill::WindowedPlaces => PLACES,
        };
        let (out, schedule) = (&mut self.bytes, op.quota.schedule());
        out.put_u8(if restores.is_some() { RESTORE } else { action_of(op.action) });
        out.put_u8(
            flags
                | refill
                | (u8::from(numbered.is_some()) * NUMBERED)
                | (u8::from(turn.is_some()) * IN_TURN),
        );
        out.put_u16_le(times);
        out.put_u8(schedule.kind as u8);
        out.put_uint(schedule.period.0, 6);
        out.put_uint(schedule.phase.into(), 3);
        out.put_uint(op.quota.tokens, 6);
        self.add_numbers([op.quota.tokens, op.quota.period.0, op.quota.burst, op.cost]);
        op.quota.calendar().iter().for_each(|calendar| self.add_calendar(calendar));
        if let Some(Numbered { number, deadline, .. }) = numbered {
            self.add_numbers([*number, deadline.0]);
        }
        turn.iter().for_each(|turn| self.add_turn(turn));
        match restores {
            Some(snapshot) => self.add_snapshot(snapshot),
            None => self.add_arguments(op.action),
        }
        if op.quota.is_concurrent() {
            let holder = if let Action::Place { holder, .. } = op.action { holder } else { 0 };
            self.bytes.put_u64_le(holder);
        }
    }

    fn add_numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        numbers.into_iter().for_each(|number| self.bytes.put_f64_le(number as f64));
    }

    fn add_turn(&mut self, turn: &Turn) {
        self.add_numbers([turn.since.0]);
        self.bytes.put_u32_le(turn.early);
        self.bytes.put_u32_le(turn.client);
        self.bytes.put_u16_le(turn.weight.max(1));
        let flags =
            u8::from(turn.adapts) | u8::from(turn.may_wait) << 1 | u8::from(turn.insists) << 2;
        self.bytes.put_slice(&[turn.tier, turn.last_tier, turn.claims.into(), flags]);
        self.bytes.put_u32_le(turn.ceiling);
    }

    fn add_arguments(&mut self, action: Action) {
        match action {
            Action::Report { credit, until, excess, kind } => {
                self.add_numbers([credit, until.0, kind as u64, excess])
            }
            Action::Refund { taken_at, until } => self.add_numbers([taken_at.0, until.0]),
            Action::Pause { length, decided_at } => self.add_numbers([length.0, decided_at.0]),
            Action::Recount { tokens, .. } => self.bytes.put_f64_le(tokens as f64),
            Action::Adjust(Adjustment { from, wanted, step }) => {
                self.bytes.put_f64_le(from.into());
                self.bytes.put_f64_le(wanted.into());
                self.bytes.put_f64_le(step.into());
            }
            _ => {}
        }
    }

    fn add_snapshot(&mut self, Snapshot { count, excess, written, marks }: &Snapshot) {
        let (level, millis) =
            (count.written(count.quota()), |time: Timestamp| time.window(Micros::MILLISECOND));
        let rate = count.quota().tokens;
        self.add_numbers([
            written.0,
            level.used,
            level.credit,
            level.at.0,
            rate,
            millis(count.ends()),
        ]);
        let Marks { paused_until, paused_at, cleared_at, reset_at, kept_until } = *marks;
        self.add_numbers([
            paused_until.0,
            paused_at.0,
            cleared_at.0,
            reset_at.0,
            millis(kept_until),
            *excess,
        ]);
    }

    fn add_calendar(&mut self, calendar: &Calendar) {
        const FIELD_BYTES: usize = 12;
        self.add_numbers([0, 1].map(|windows| calendar.turn_after(self.time, windows).0));
        let (out, (month, day, days_from_epoch)) = (&mut self.bytes, calendar.anchor());
        let spans = calendar.zone.spans();
        let earlier = self.zones.iter().find(|(zone, _)| *zone == calendar.zone).map(|(_, at)| *at);
        out.put_u16_le((FIELD_BYTES + if earlier.is_some() { 0 } else { spans.len() * 8 }) as u16);
        let spans_at = earlier.unwrap_or((out.len() + FIELD_BYTES) as u32);

        out.put_u8(if let Length::Months(months) = calendar.length { months as u8 } else { 0 });
        out.put_u16_le(month as u16);
        out.put_u8(day);
        out.put_u16_le(days_from_epoch as u16);
        out.put_u32_le(spans_at);
        out.put_u16_le(spans.len() as u16);
        if earlier.is_some() {
            return;
        }
        for span in spans {
            out.put_u32_le(span.until);
            out.put_i32_le(span.offset);
        }
        self.zones.push((calendar.zone, spans_at));
    }
}

pub(super) fn turn_of(action: Action) -> Option<Turn> {
    match action {
        Action::TakeInTurn(turn) | Action::Recount { turn, .. } => Some(turn),
        Action::Place { turn, .. } => turn,
        _ => None,
    }
}

pub(super) fn action_of(action: Action) -> u8 {
    match action {
        Action::Take | Action::TakeInTurn(_) | Action::Place { step: Move::Enter, .. } => TAKE,
        Action::Charge | Action::Place { step: Move::Renew, .. } => CHARGE,
        Action::Report { .. } => REPORT,
        Action::Refund { .. } | Action::Place { step: Move::Leave, .. } => REFUND,
        Action::Pause { .. } => PAUSE,
        Action::Resume => RESUME,
        Action::Reset => RESET,
        Action::Adjust(_) => ADJUST,
        Action::Recount { .. } => RECOUNT,
    }
}
