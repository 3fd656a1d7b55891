//! The kinds of value in the gateway's own settings. Each is checked as it is read, so that
//! an error has a line, and prints in one canonical spelling.

use std::{
    borrow::Cow,
    fmt,
    net::{SocketAddr, ToSocketAddrs},
    str::FromStr,
    time::Duration,
};

use http::{
    Uri,
    uri::{Authority, Scheme},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use tower_weir::internal::{parse_short_duration, print_duration};

/// A value that is written as a string.
pub(crate) trait Value: Sized {
    /// For the message when something else is there.
    const EXAMPLE: &str;
    fn parse(text: &str) -> Result<Self, String>;
    fn print(&self) -> String;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Text<T>(pub(crate) T);

impl<T: Value> FromStr for Text<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        T::parse(text.trim()).map(Self)
    }
}

impl<T: Value> fmt::Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.print())
    }
}

impl<T: Value> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: Value> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            _ => {
                return Err(D::Error::custom(format!(
                    "expected a string such as {:?}",
                    T::EXAMPLE
                )));
            }
        };
        text.parse().map_err(D::Error::custom)
    }
}

impl<T: Value> JsonSchema for Text<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::EXAMPLE.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let text = json_schema!({ "type": "string", "examples": [T::EXAMPLE] });
        // A duration of 0 needs no unit.
        if T::parse("0").is_ok() { json_schema!({ "anyOf": [text, { "const": 0 }] }) } else { text }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ListenAddress(pub(crate) SocketAddr);

impl Value for ListenAddress {
    const EXAMPLE: &str = "127.0.0.1:8080";

    fn parse(text: &str) -> Result<Self, String> {
        let found =
            text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        found
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not an address and a port, such as 0.0.0.0:8080"))
    }

    fn print(&self) -> String {
        self.0.to_string()
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct UpstreamUrl {
    pub(crate) scheme: Scheme,
    pub(crate) authority: Authority,
    /// Put before every request's path. Empty, or without a trailing slash.
    pub(crate) base: String,
}

impl UpstreamUrl {
    /// The origin of a URL that may have a path and a query, and the whole.
    pub(crate) fn with_path(text: &str) -> Option<(Self, Uri)> {
        let uri: Uri = text.parse().ok()?;
        Some((Self::parse(&format!("{}://{}", uri.scheme()?, uri.authority()?)).ok()?, uri))
    }
}

impl Value for UpstreamUrl {
    const EXAMPLE: &str = "http://127.0.0.1:3000";

    fn parse(text: &str) -> Result<Self, String> {
        if text.contains(['@', '?', '#']) {
            return Err("the upstream URL takes no credentials, query or fragment".to_owned());
        }
        let parse = || {
            let uri: Uri = text.parse().ok()?;
            let scheme =
                uri.scheme().filter(|s| [Scheme::HTTP, Scheme::HTTPS].contains(s))?.clone();
            let authority = uri.authority()?.clone();
            let port_is_sound =
                authority.port().is_some() || authority.as_str() == authority.host();
            let base = uri.path().trim_end_matches('/').to_owned();
            (port_is_sound && !authority.host().is_empty()).then_some(Self {
                scheme,
                authority,
                base,
            })
        };
        parse().ok_or_else(|| {
            format!("{text:?} is not an http or https URL, such as {}", Self::EXAMPLE)
        })
    }

    fn print(&self) -> String {
        format!("{}://{}{}", self.scheme, self.authority, self.base)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TimeSpan(pub(super) Duration);

impl Text<TimeSpan> {
    pub(crate) fn get(self) -> Duration {
        self.0.0
    }
}

impl Value for TimeSpan {
    const EXAMPLE: &str = "50ms";

    fn parse(text: &str) -> Result<Self, String> {
        parse_short_duration(text).map(Self).map_err(|error| error.to_string())
    }

    fn print(&self) -> String {
        print_duration(self.0)
    }
}
