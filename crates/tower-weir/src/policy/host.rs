//! Matching host names, of which one has many spellings.

use std::{borrow::Cow, fmt};

use crate::ConfigError;

/// The one spelling of a `Host`: in lower case, with no port and no dot at its end.
pub(super) fn normalise(host: &[u8]) -> Cow<'_, [u8]> {
    let host = host.trim_ascii();
    let port = match host.first() {
        Some(b'[') => host.iter().position(|byte| *byte == b']').map(|bracket| bracket + 1),
        _ => host.iter().position(|byte| *byte == b':'),
    };
    let mut name = &host[..port.unwrap_or(host.len())];
    while let Some(shorter) = name.strip_suffix(b".") {
        name = shorter;
    }
    if name.iter().any(u8::is_ascii_uppercase) {
        return name.to_ascii_lowercase().into();
    }
    name.into()
}

/// One name, or with `*.` before it all names below that.
pub(super) struct HostPattern {
    /// It starts with a dot if it stands for those below.
    name: String,
}

impl HostPattern {
    pub(super) fn new(text: &str) -> Result<Self, ConfigError> {
        let below = text.trim().strip_prefix("*.");
        let name = below.unwrap_or(text.trim()).trim_end_matches('.');
        let cause = match url::Host::parse(name) {
            _ if name.contains('*') => "may use * only at its start, as in *.example.com",
            Ok(host) if !name.starts_with('.') && !name.contains(',') => {
                let dot = if below.is_some() { "." } else { "" };
                return Ok(Self { name: format!("{dot}{host}") });
            }
            _ => "must be one name such as api.example.com, with no scheme, port or path",
        };
        Err(ConfigError::new(format!("the host {text:?} {cause}")))
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        self.matches(other.name.as_bytes())
    }

    pub(super) fn matches(&self, normal: &[u8]) -> bool {
        let name = self.name.as_bytes();
        if name.starts_with(b".") { normal.ends_with(name) } else { normal == name }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let star = if self.name.starts_with('.') { "*" } else { "" };
        write!(f, "{star}{}", self.name)
    }
}
