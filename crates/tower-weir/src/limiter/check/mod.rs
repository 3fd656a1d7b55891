//! Deciding all of one request's checks, so that a denied request takes from none.
//!
//! A lone check may take the `shortcut`. Otherwise each becomes a `attempt`.
//! `screening` denies what no store needs to be asked
//! about. The rest are sorted into `groups`, one for each identity, which leave for
//! Redis together in a `round`; the `fallback` decides those that get no answer. In
//! the `finish`, a denied request gives back what it took, and `recording` notes who
//! was denied. `placing` has what is different for a limit on requests in flight.
//!
//! One check may wait for its tokens. The others are taken after that wait, since
//! it is the request's start that they limit: `queueing` has the rules, and the
//! `lookout` sees whether its bucket was paused meanwhile. `steps` says what comes next, and the `driver` does the waiting.

pub(super) mod attempt;
pub(super) mod decision;
pub(super) mod driver;
pub(super) mod fallback;
pub(super) mod finish;
pub(super) mod groups;
pub(super) mod input;
pub(super) mod outcome;
pub(super) mod placing;
pub(super) mod recording;
pub(super) mod round;
pub(super) mod screening;
pub(super) mod shared_call;
pub(super) mod shortcut;
pub(super) mod steps;
pub(super) mod verdict;
