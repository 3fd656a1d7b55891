//! Quotas and the token-bucket arithmetic. No I/O and no clock: the
//! caller passes the time in.
//!
//! `store/redis/lua` is the same arithmetic for Redis, and a property
//! test holds the two equal.

mod amount;
mod calendar;
mod count;
mod date;
mod duration;
mod level;
mod op;
mod quota;
mod range;
mod schedule;
mod stored;
mod text;
mod time;
mod turn;
mod zone;

pub use amount::Amount;
pub(crate) use amount::{MILLION, TRILLION, millionths};
pub(crate) use calendar::{Calendar, Length};
pub(crate) use count::Count;
pub(crate) use date::Date;
pub use duration::{parse_duration, parse_short_duration, print_duration};
pub(crate) use level::Level;
pub(crate) use op::{Action, Adjustment, Move, Op, Spending};
pub use quota::Quota;
pub(crate) use quota::Refill;
pub(crate) use range::{MAX_DEBT, MAX_PERIOD, MAX_WAIT};
pub(crate) use stored::{MOST_COUNTS, Marks, Stored};
pub(crate) use time::{Micros, Skew, Time, Timestamp};
pub(crate) use turn::Turn;
pub(crate) use zone::Zone;
