//! Deciding all of one request's checks, so that a denied request takes from none.
//!
//! A lone check may take the `shortcut`. Otherwise each becomes a `claim`.
//! `screening` denies what no store needs to be asked
//! about. The rest are sorted into `groups`, one for each identity, which leave for
//! Redis together in a `round`; the `fallback` decides those that get no answer. In
//! the `conclusion`, a denied request gives back what it took, and `recording` notes who
//! was denied. `placing` has what is different for a limit on requests in flight.
//!
//! One check may wait for its tokens. The others are taken after that wait, since
//! it is the request's start that they limit: `queueing` has the rules, and the
//! `lookout` sees whether its bucket was paused meanwhile. `steps` says what comes next, and the `driver` does the waiting.

mod claim;
mod conclusion;
mod driver;
mod fallback;
mod groups;
mod lookout;
mod placing;
mod queueing;
mod recording;
mod round;
mod screening;
mod shortcut;
mod steps;

pub(crate) use driver::Admission;
pub(super) use shortcut::decide_at_once;
