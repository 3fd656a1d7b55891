//! The wire format of `bucket.lua`. All little-endian; counts and times are doubles.
//!
//! An entry is flags (1 byte), times (2), then tokens, period, burst and cost.
//! If there is only that, it stands for the entry of every key.
//! With `EXTRA` there follow four more: the longest wait or the time it lapses, a
//! refund's due time, and a report's bound and credit. A report is a charge with
//! `EXTRA`, and a pause is a reset with `EXTRA`, whose first number is the length.
//!
//! With `CALENDAR` there follow its months (1); the anchor's month number (2), day of the
//! month (1) and days from the epoch (2); where in the input the zone's spans are (4) and
//! how many (2); and how many bytes of spans come next (2), which is none for a zone that
//! an earlier entry had. A span is its end (4) and its offset (4).
//!
//! With `PLACES` there follows the holder (8). Entering is a take, renewing a charge
//! and leaving a refund.
//!
//! Its reply is notes (1), times admitted (2), then the used, credit and time it
//! found, and with `PAUSED` for how long; or, for a plain take or charge that was admitted
//! every time, the 20 bytes that it stored.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};

use crate::bucket::{Action, Calendar, Length, Level, Micros, Move, Op, Refill, Timestamp, Zone};

pub(super) const SOURCE: &str = concat!(
    include_str!("lua/calendar.lua"),
    include_str!("lua/places.lua"),
    include_str!("lua/main.lua")
);
pub(super) static SHA1: LazyLock<String> =
    LazyLock::new(|| sha1_smol::Sha1::from(SOURCE).digest().to_string());

/// The bytes of an entry with nothing after its cost.
const PLAIN_ENTRY: usize = 35;

const TAKE: u8 = 0;
const CHARGE: u8 = 1;
const REFUND: u8 = 2;
const RESET: u8 = 3;

const WINDOWED: u8 = 4;
const EXTRA: u8 = 8;
/// An earlier group of this call may have written the key.
const REREAD: u8 = 16;
/// The next entry is of the same group.
const MORE: u8 = 32;
const CALENDAR: u8 = 64;
const PLACES: u8 = 128;

const NO_TIME: u8 = 1;
const FOREIGN: u8 = 2;
const PAUSED: u8 = 4;
const REFUSED: u8 = 8;

const STORED_FORMAT: u8 = 0xB1;

/// The script's last argument, which is usually left out.
pub(super) fn options(has_lead_key: bool, no_time: bool) -> Option<&'static str> {
    match (has_lead_key, no_time) {
        (false, false) => None,
        (false, true) => Some("no-time"),
        (true, false) => Some("lead"),
        (true, true) => Some("lead no-time"),
    }
}

/// The entries of one run.
pub(super) struct Input {
    bytes: Vec<u8>,
    /// Where each zone's spans are.
    zones: Vec<(Zone, u32)>,
}

impl Input {
    pub(super) fn new() -> Self {
        Self { bytes: Vec::with_capacity(128), zones: Vec::new() }
    }

    /// Plain entries that are all alike, as those of one limit are, go as one.
    pub(super) fn as_slice(&self) -> &[u8] {
        let mut entries = self.bytes.chunks(PLAIN_ENTRY);
        let first = entries.next().filter(|first| matches!(first[0], TAKE | CHARGE));
        first.filter(|first| entries.all(|entry| entry == *first)).unwrap_or(&self.bytes)
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.zones.clear();
    }

    /// Appends a group that is to be admitted as many of `times` as fit.
    pub(super) fn add<'a>(
        &mut self,
        ops: impl ExactSizeIterator<Item = &'a Op>,
        times: u16,
        reread: bool,
    ) {
        let count = ops.len();
        for (index, op) in ops.enumerate() {
            let (mut flags, extra) = encode_action(op.action);
            flags |= match op.quota.refill {
                Refill::Smooth => 0,
                Refill::Window => WINDOWED,
                Refill::Calendar => WINDOWED | CALENDAR,
                Refill::Places => PLACES,
            };
            flags |= if extra.is_some() { EXTRA } else { 0 };
            flags |= if reread { REREAD } else { 0 };
            flags |= if index + 1 < count { MORE } else { 0 };
            self.bytes.put_u8(flags);
            self.bytes.put_u16_le(times);
            for number in [op.quota.tokens, op.quota.period.0, op.quota.burst, op.cost] {
                self.bytes.put_f64_le(number as f64);
            }
            extra.into_iter().flatten().for_each(|number| self.bytes.put_f64_le(number));
            if let Some(calendar) = op.quota.calendar() {
                self.add_calendar(&calendar);
            } else if op.quota.is_concurrent() {
                let holder = if let Action::Place { holder, .. } = op.action { holder } else { 0 };
                self.bytes.put_u64_le(holder);
            }
        }
    }

    fn add_calendar(&mut self, calendar: &Calendar) {
        let (out, (month, day, days_from_epoch)) = (&mut self.bytes, calendar.anchor());
        out.put_u8(if let Length::Months(months) = calendar.length { months as u8 } else { 0 });
        out.put_u16_le(month as u16);
        out.put_u8(day);
        out.put_u16_le(days_from_epoch as u16);

        let spans = calendar.zone.spans();
        let earlier = self.zones.iter().find(|(zone, _)| *zone == calendar.zone).map(|(_, at)| *at);
        // After the three numbers that are still to come.
        let spans_at = earlier.unwrap_or(out.len() as u32 + 8);
        out.put_u32_le(spans_at);
        out.put_u16_le(spans.len() as u16);
        if earlier.is_some() {
            return out.put_u16_le(0);
        }
        out.put_u16_le(spans.len() as u16 * 8);
        for span in spans {
            out.put_u32_le(span.until);
            out.put_i32_le(span.offset);
        }
        self.zones.push((calendar.zone, spans_at));
    }
}

fn encode_action(action: Action) -> (u8, Option<[f64; 4]>) {
    match action {
        Action::Take { max_wait: Micros::ZERO } => (TAKE, None),
        Action::Take { max_wait } => (TAKE, Some([max_wait.0 as f64, 0.0, 0.0, 0.0])),
        Action::Charge => (CHARGE, None),
        Action::Report { credit, up_to, until } => {
            (CHARGE, Some([until.0 as f64, 0.0, up_to as f64, credit as f64]))
        }
        Action::Refund { until, due } => {
            let due = due.map_or(-1.0, |due| due.0 as f64);
            (REFUND, Some([until.0 as f64, due, 0.0, 0.0]))
        }
        Action::Pause { length } => (RESET, Some([length.0 as f64, 0.0, 0.0, 0.0])),
        Action::Reset => (RESET, None),
        Action::Place { step: Move::Enter, .. } => (TAKE, None),
        Action::Place { step: Move::Renew, .. } => (CHARGE, None),
        Action::Place { step: Move::Leave, .. } => (REFUND, None),
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Found {
    pub(super) level: Level,
    pub(super) admitted: u16,
    /// The server refused `TIME`.
    pub(super) no_time: bool,
    /// The key held something else, which was replaced.
    pub(super) foreign: bool,
    /// The user may not run a command that places need, so the entry did nothing.
    pub(super) refused: bool,
}

/// Reads one entry's reply, or `None` if it is not one that the script gives for `op`
/// run so many `times`.
pub(super) fn decode(reply: &mut &[u8], op: &Op, times: u16) -> Option<Found> {
    let (notes, admitted, level) = match reply.try_get_u8().ok()? {
        STORED_FORMAT => {
            let mut field = |bytes| reply.try_get_uint(bytes).ok();
            let (at, left, fraction) = (field(7)?, field(6)?, field(6)?);
            let credit = Level::credit_of(fraction, &op.quota);
            let used = left.checked_sub(op.cost.checked_mul(times.into())?)?;
            (0, times, Level { used, credit, ..Level::full(Timestamp(at)) })
        }
        notes => {
            let admitted = reply.try_get_u16_le().ok()?;
            let mut number = || reply.try_get_f64_le().ok().map(|number| number as u64);
            let (used, credit, at) = (number()?, number()?, Timestamp(number()?));
            let paused = if notes & PAUSED == 0 { Micros::ZERO } else { Micros(number()?) };
            (notes, admitted, Level { used, credit, at, paused })
        }
    };
    let sane = level.used < 1 << 48
        && level.credit < op.quota.period.0
        && level.as_of() < Timestamp::NEVER;
    (sane && (admitted == 0 || op.fits(&level))).then_some(Found {
        level,
        admitted,
        no_time: notes & NO_TIME != 0,
        foreign: notes & FOREIGN != 0,
        refused: notes & REFUSED != 0,
    })
}
