//! The two errors: one for building, one for talking to Redis.

use std::{fmt, sync::Arc};

/// A quota, name, URL or policy that cannot be used. The message names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    message: String,
    limit_index: Option<usize>,
    class_index: Option<usize>,
}

impl ConfigError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), limit_index: None, class_index: None }
    }

    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub(crate) fn of_limit(self, index: usize) -> Self {
        Self { limit_index: Some(index), ..self }
    }

    pub(crate) fn of_class(self, index: usize) -> Self {
        Self { class_index: Some(index), ..self }
    }

    /// Which of a policy's limits is at fault, if one is, counting from 0. With it a
    /// program can say where in its file that limit stands.
    #[doc(hidden)]
    pub fn limit_index(&self) -> Option<usize> {
        self.limit_index
    }

    /// The same for the classes of that limit.
    #[doc(hidden)]
    pub fn class_index(&self) -> Option<usize> {
        self.class_index
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ConfigError {}

/// Why Redis did not decide. It never holds a password or an identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreError {
    pub(crate) fault: Fault,
    detail: Arc<str>,
}

impl StoreError {
    pub(crate) fn new(fault: Fault, detail: impl Into<Arc<str>>) -> Self {
        Self { fault, detail: detail.into() }
    }

    /// A stable word for the cause, such as `timeout`, `connection` or `auth`.
    /// It is the `kind` label of `weir_redis_errors_total`.
    pub fn kind(&self) -> &'static str {
        self.fault.label()
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for StoreError {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Timeout,
    Connection,
    Auth,
    NoPerm,
    ReadOnly,
    Oom,
    Loading,
    ClusterDown,
    Busy,
    TryAgain,
    Overloaded,
    ForeignValue,
    /// Redis has lost a count, a pause or a rule that this process had seen.
    DataLost,
    /// This process and the fleet disagree on a setting that names the keys.
    Mismatch,
    /// There is no room for another rule.
    Full,
    Other,
}

impl Fault {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Connection => "connection",
            Self::Auth => "auth",
            Self::NoPerm => "noperm",
            Self::ReadOnly => "readonly",
            Self::Oom => "oom",
            Self::Loading => "loading",
            Self::ClusterDown => "clusterdown",
            Self::Busy => "busy",
            Self::TryAgain => "tryagain",
            Self::Overloaded => "overloaded",
            Self::ForeignValue => "foreign_value",
            Self::DataLost => "data_lost",
            Self::Mismatch => "mismatch",
            Self::Full => "full",
            Self::Other => "other",
        }
    }
}
