//! What the buckets' script replies. Numbers are little-endian; counts and times are doubles.
//!
//! An entry's reply is notes (1) and times admitted (2); then the count's used, credit, time and
//! rate, when it was written and made, and its excess; with `HAS_KEPT` what it had to leave for others
//! or could not refund, and the ceiling on places; and with `HAS_MARKS` the five marks. Or, for a usual entry that was admitted
//! every time, it is the first 44 bytes of the stored value, and with `IN_TURN` what it had to leave.

use bytes::Buf;

use super::script::{TAKE, action_of, turn_of};
use crate::{
    bucket::{Action, Level, Marks, Micros, Op, Timestamp},
    store::Answer,
};

const NO_TIME: u8 = 1;
const FOREIGN: u8 = 2;
const HAS_MARKS: u8 = 4;
const NO_GRANT: u8 = 8;
const PAST_DEADLINE: u8 = 16;
const LATER_FORMAT: u8 = 32;
const WAS_LOST: u8 = 64;
const HAS_KEPT: u8 = 128;

const STORED_FORMAT: u8 = 0xB2;

/// What the script remarks on, for any entry of a group.
#[derive(Clone, Copy, Default)]
pub(super) struct Notes(u8);

impl Notes {
    /// The server refused `TIME`.
    pub(super) fn no_time(self) -> bool {
        self.0 & NO_TIME != 0
    }

    /// A key held something else, or was cut short. It has been replaced.
    pub(super) fn is_foreign(self) -> bool {
        self.0 & FOREIGN != 0
    }

    /// A key holds a later format. It was left alone, and the group did nothing.
    pub(super) fn is_of_a_later_format(self) -> bool {
        self.0 & LATER_FORMAT != 0
    }

    /// A restore found tokens that Redis had forgotten.
    pub(super) fn was_lost(self) -> bool {
        self.0 & WAS_LOST != 0
    }

    /// The user may not run a command that places need, so the entry did nothing.
    pub(super) fn lacks_a_grant(self) -> bool {
        self.0 & NO_GRANT != 0
    }
}

/// Reads one entry's reply, or `None` if it is not one that the script gives for `op`
/// run so many `times`.
pub(super) fn decode(reply: &mut &[u8], op: &Op, times: u16, notes: &mut Notes) -> Option<Answer> {
    let answer = match reply.try_get_u8().ok()? {
        STORED_FORMAT => decode_value(reply, op, times)?,
        own_notes => {
            notes.0 |= own_notes;
            decode_fields(reply, op, own_notes)?
        }
    };
    let level = &answer.level;
    let taken = if action_of(op.action) == TAKE {
        op.cost.checked_mul(answer.admitted.into())?
    } else {
        0
    };
    let is_sane = (taken..1 << 48).contains(&level.used)
        && level.credit < op.quota.period.0
        && level.rate.max(level.kept).max(answer.excess) < 1 << 48
        && level.at + level.paused < Timestamp::NEVER
        && answer.admitted <= times;
    is_sane.then_some(answer)
}

fn decode_value(reply: &mut &[u8], op: &Op, times: u16) -> Option<Answer> {
    // Its flags, schedule and rate are the entry's own.
    *reply = reply.get(17..)?;
    let mut field = |bytes| reply.try_get_uint(bytes).ok();
    let (used, credit, at, made) =
        (field(6)?, field(6)?, Timestamp(field(7)?), Timestamp(field(7)?));
    let credit = if op.quota.is_windowed() { 0 } else { credit };
    let kept = if turn_of(op.action).is_some() { reply.try_get_f64_le().ok()? as u64 } else { 0 };
    let level = Level { used, credit, kept, ..Level::full(at) };
    Some(Answer {
        level,
        ceiling: 0,
        excess: 0,
        unrefunded: 0,
        admitted: times,
        written: at,
        made,
        marks: None,
        is_past_deadline: false,
    })
}

fn decode_fields(reply: &mut &[u8], op: &Op, notes: u8) -> Option<Answer> {
    let admitted = reply.try_get_u16_le().ok()?;
    let mut number = || reply.try_get_f64_le().ok().map(|number| number as u64);
    let (used, credit, at, rate) = (number()?, number()?, Timestamp(number()?), number()?);
    let (written, made, excess) = (Timestamp(number()?), Timestamp(number()?), number()?);
    let rate = if rate > op.quota.tokens && used > 0 { rate } else { 0 };
    let (kept, ceiling) = if notes & HAS_KEPT != 0 { (number()?, number()?) } else { (0, 0) };
    let (kept, unrefunded) =
        if let Action::Refund { .. } = op.action { (0, kept) } else { (kept, 0) };
    let mut level = Level { used, credit, rate, kept, ..Level::full(at) };
    let mut marks = None;
    if notes & HAS_MARKS != 0 {
        let mut time = || number().map(Timestamp);
        let (paused_until, paused_at, cleared_at, reset_at) = (time()?, time()?, time()?, time()?);
        let kept_until = of_millis(number()?);
        marks = Some(Box::new(Marks { paused_until, paused_at, cleared_at, reset_at, kept_until }));
        level = level.paused_until(paused_until);
    }
    Some(Answer {
        level,
        ceiling: ceiling.try_into().unwrap_or(0),
        excess,
        unrefunded,
        admitted,
        written,
        made,
        marks,
        is_past_deadline: notes & PAST_DEADLINE != 0,
    })
}

fn of_millis(millis: u64) -> Timestamp {
    Timestamp(0) + Micros::MILLISECOND * millis
}
