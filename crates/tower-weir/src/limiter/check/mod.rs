//! A request's checks go in, and its decisions come out. A denied request takes from none.
//!
//! A `lone` check may be `plain`, take the `shortcut`, or join a `shared_call`. Otherwise each `input` becomes an
//! `attempt`. `screening` denies what no store needs to be asked about. The rest are sorted into
//! `groups`, one for each identity, which leave for Redis together in a `round`, unless they are
//! decided `without_redis`. Each then has an `outcome`. At the `finish` a denied request gives back
//! what it took, `recording` notes who was denied, and each outcome becomes a `decision` of the
//! `verdict`. `placing` has what is different for a limit on requests in flight.
//!
//! `steps` says what comes next, and the `driver` waits for Redis. A request that may wait for its
//! turn makes one admission for each try.

pub(super) mod attempt;
pub(super) mod decision;
pub(super) mod driver;
pub(super) mod finish;
pub(super) mod groups;
pub(super) mod input;
pub(super) mod lone;
pub(super) mod outcome;
pub(super) mod placing;
pub(super) mod plain;
pub(super) mod recording;
pub(super) mod round;
pub(super) mod screening;
pub(super) mod shared_call;
pub(super) mod shortcut;
pub(super) mod steps;
pub(super) mod verdict;
pub(super) mod without_redis;
