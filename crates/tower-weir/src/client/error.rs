//! Why a call got no response.

use std::{error::Error, fmt};

use crate::{Decision, Verdict};

/// The error of a [`ClientService`](super::ClientService).
#[derive(Debug)]
#[non_exhaustive]
pub enum CallError<E> {
    /// The call was not sent: it did not fit within its wait, or never will.
    Denied(Box<Verdict>),
    /// The client that is wrapped failed.
    Client(E),
}

impl<E: fmt::Display> fmt::Display for CallError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self {
            Self::Client(error) => return error.fmt(f),
            Self::Denied(verdict) => verdict,
        };
        f.write_str("the call was not sent: ")?;
        if let Some(why) = Verdict::misfit(verdict.decisions()) {
            return f.write_str(&why);
        }
        let denying = verdict.decisions().iter().filter(|decision| decision.denies());
        let names: Vec<_> = denying.map(Decision::bucket).map(|bucket| bucket.name()).collect();
        let cause =
            if verdict.is_unavailable() { "could not be checked" } else { "had no room in time" };
        write!(f, "{} {cause}", names.join(" and "))
    }
}

impl<E: Error> Error for CallError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        if let Self::Client(error) = self { error.source() } else { None }
    }
}
