//! How far a Redis node can be relied on.

/// Which calls a node is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Its breaker is closed.
    Up,
    /// Its breaker is open, but only because it answers later than the timeout. Calls that no
    /// request waits for go on.
    Slow,
    Down,
}
