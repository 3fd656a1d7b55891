//! The kinds of value in a policy's config.

use std::{net::IpAddr, ops::RangeInclusive, time::Duration};

use http::{HeaderName, Method};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::text::{Text, Value, choices};
use crate::{
    ConfigError, HeaderStyle,
    bucket::{parse_duration, parse_short_duration, print_duration},
    limiter::Meter,
    policy::{
        CostSource, claims::claim_name, host::HostPattern, origin, path::Pattern, plans::PlanSource,
    },
};

choices!(OnMissingConfig { Ip = "ip", Skip = "skip", Reject = "reject" });
choices!(MeterConfig { Tokens = "tokens", Input = "input-tokens", Output = "output-tokens", Price = "price" });
choices!(Mode { Enforce = "enforce", Shadow = "shadow" });
choices!(FallbackConfig { Local = "local", Split = "split", Allow = "allow", Deny = "deny" });
choices!(HeaderStyleConfig { Ietf = "ietf", Ietf12 = "ietf-12", Legacy = "legacy", Both = "both", None = "none" });

impl From<MeterConfig> for Meter {
    fn from(meter: MeterConfig) -> Self {
        match meter {
            MeterConfig::Tokens => Self::Tokens,
            MeterConfig::Input => Self::InputTokens,
            MeterConfig::Output => Self::OutputTokens,
            MeterConfig::Price => Self::Price,
        }
    }
}

impl From<HeaderStyleConfig> for HeaderStyle {
    fn from(headers: HeaderStyleConfig) -> Self {
        match headers {
            HeaderStyleConfig::Ietf => Self::Ietf,
            HeaderStyleConfig::Ietf12 => Self::Ietf12,
            HeaderStyleConfig::Legacy => Self::Legacy,
            HeaderStyleConfig::Both => Self::Both,
            HeaderStyleConfig::None => Self::None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Network(pub(super) IpNet);

impl Value for Network {
    const EXAMPLE: &str = "10.0.0.0/8";

    fn parse(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| format!("{text:?} is not an IP address or a CIDR such as 10.0.0.0/8"))
    }

    fn print(&self) -> String {
        self.0.to_string()
    }
}

impl Value for CostSource {
    const EXAMPLE: &str = "json:/usage/total_tokens";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error: ConfigError| error.to_string())
    }

    fn print(&self) -> String {
        self.to_string()
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Header(pub(super) HeaderName);

impl Value for Header {
    const EXAMPLE: &str = "x-forwarded-for";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{text:?} is not a header name"))
    }

    fn print(&self) -> String {
        self.0.to_string()
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct PathPrefix(String);

impl Value for PathPrefix {
    const EXAMPLE: &str = "/api";

    fn parse(text: &str) -> Result<Self, String> {
        Pattern::with_stars(text).map(|_| Self(text.to_owned())).map_err(|error| error.to_string())
    }

    fn print(&self) -> String {
        self.0.clone()
    }
}

impl Value for Method {
    const EXAMPLE: &str = "GET";

    fn parse(text: &str) -> Result<Self, String> {
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        let method = text.to_ascii_uppercase().parse().ok().filter(|_| is_word);
        method.ok_or_else(|| format!("{text:?} is not a method; leave methods out to cover all"))
    }

    fn print(&self) -> String {
        self.to_string()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct TimeSpan(pub(super) Duration);

impl Text<TimeSpan> {
    pub(super) fn get(self) -> Duration {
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

/// A time that may be longer than a day.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct LongSpan(pub(super) Duration);

impl Value for LongSpan {
    const EXAMPLE: &str = "15min";

    fn parse(text: &str) -> Result<Self, String> {
        parse_duration(text).map(Self).map_err(|error| error.to_string())
    }

    fn print(&self) -> String {
        print_duration(self.0)
    }
}

/// One status, or a class such as `2xx`.
#[derive(Clone, PartialEq)]
pub(super) struct Statuses(pub(super) RangeInclusive<u16>);

impl Value for Statuses {
    const EXAMPLE: &str = "2xx";

    fn parse(text: &str) -> Result<Self, String> {
        let range = match text.to_ascii_lowercase().strip_suffix("xx").map(str::parse::<u16>) {
            Some(Ok(class @ 1..=5)) => Some(class * 100..=class * 100 + 99),
            _ => text.parse().ok().filter(|code| (100..600).contains(code)).map(|code| code..=code),
        };
        range
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a status such as 503, or a class such as 2xx"))
    }

    fn print(&self) -> String {
        match (self.0.start(), self.0.end()) {
            (first, last) if first == last => first.to_string(),
            (first, _) => format!("{}xx", first / 100),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Host(String);

impl Value for Host {
    const EXAMPLE: &str = "api.example.com";

    fn parse(text: &str) -> Result<Self, String> {
        HostPattern::new(text).map(|host| Self(host.to_string())).map_err(|error| error.to_string())
    }

    fn print(&self) -> String {
        self.0.clone()
    }
}

impl Value for PlanSource {
    const EXAMPLE: &str = "header:x-plan";

    fn parse(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or_default();
        match kind.trim().to_ascii_lowercase().as_str() {
            "header" => Header::parse(name.trim()).map(|header| Self::Header(header.0)),
            "jwt" => claim_name(name.trim()).map(Self::Claim).map_err(|error| error.to_string()),
            _ => Err(format!("{text:?} is not header:NAME or jwt:CLAIM")),
        }
    }

    fn print(&self) -> String {
        match self {
            Self::Header(name) => format!("header:{name}"),
            Self::Claim(name) => format!("jwt:{name}"),
        }
    }
}

/// The status of a denial.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "u16", into = "u16")]
pub(super) struct ErrorStatus(pub(super) u16);

impl TryFrom<u16> for ErrorStatus {
    type Error = &'static str;

    fn try_from(code: u16) -> Result<Self, Self::Error> {
        (400..600).contains(&code).then_some(Self(code)).ok_or("the status must be from 400 to 599")
    }
}

impl From<ErrorStatus> for u16 {
    fn from(status: ErrorStatus) -> Self {
        status.0
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Origin(pub(super) String);

impl Value for Origin {
    const EXAMPLE: &str = "https://app.example";

    fn parse(text: &str) -> Result<Self, String> {
        origin::normalise(text).map(Self).map_err(|error| error.to_string())
    }

    fn print(&self) -> String {
        self.0.clone()
    }
}
