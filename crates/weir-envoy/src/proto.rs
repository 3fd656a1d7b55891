//! The messages of `envoy.service.ratelimit.v3`, with the fields that the service uses.
//!
//! What a call holds is read as bytes: it may be a client's header, and need not be UTF-8.

use std::time::Duration;

use bytes::Bytes;
use prost::{Enumeration, Message};

use crate::capped::{Cap, Capped};

pub(crate) const MAX_DESCRIPTORS: usize = 256;
pub(crate) const MAX_ENTRIES: usize = 64;

#[derive(Message)]
pub(crate) struct Call {
    #[prost(bytes = "bytes", tag = "1")]
    pub(crate) domain: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub(crate) descriptors: Vec<Capped<Descriptor>>,
    /// 0 means 1.
    #[prost(uint32, tag = "3")]
    pub(crate) hits_addend: u32,
}

#[derive(Message)]
pub(crate) struct Descriptor {
    #[prost(message, repeated, tag = "1")]
    pub(crate) entries: Vec<Entry>,
    /// In place of any rule's.
    #[prost(message, optional, tag = "2")]
    pub(crate) limit: Option<OwnLimit>,
    /// In place of the call's. Here 0 only looks.
    #[prost(message, optional, tag = "3")]
    pub(crate) hits_addend: Option<u64>,
    #[prost(bool, tag = "4")]
    pub(crate) is_negative_hits: bool,
}

impl Cap for Call {
    fn cap(&mut self) {
        self.descriptors.truncate(MAX_DESCRIPTORS + 1);
    }
}

impl Cap for Descriptor {
    fn cap(&mut self) {
        self.entries.truncate(MAX_ENTRIES + 1);
    }
}

#[derive(Message)]
pub(crate) struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub(crate) key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) value: Bytes,
}

#[derive(Clone, Copy, Message)]
pub(crate) struct OwnLimit {
    #[prost(uint32, tag = "1")]
    pub(crate) requests_per_unit: u32,
    #[prost(enumeration = "Unit", tag = "2")]
    pub(crate) unit: i32,
    #[prost(message, optional, tag = "3")]
    pub(crate) unit_multiplier: Option<u32>,
}

impl OwnLimit {
    /// How many units its window lasts.
    pub(crate) fn units(self) -> u32 {
        self.unit_multiplier.unwrap_or(1).max(1)
    }
}

#[derive(Message)]
pub(crate) struct Answer {
    #[prost(enumeration = "Code", tag = "1")]
    pub(crate) overall_code: i32,
    /// One for each descriptor.
    #[prost(message, repeated, tag = "2")]
    pub(crate) statuses: Vec<DescriptorStatus>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) response_headers_to_add: Vec<Header>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) request_headers_to_add: Vec<Header>,
    #[prost(message, optional, tag = "6")]
    pub(crate) dynamic_metadata: Option<prost_types::Struct>,
}

#[derive(Message)]
pub(crate) struct DescriptorStatus {
    #[prost(enumeration = "Code", tag = "1")]
    pub(crate) code: i32,
    #[prost(message, optional, tag = "2")]
    pub(crate) current_limit: Option<CurrentLimit>,
    #[prost(uint32, tag = "3")]
    pub(crate) limit_remaining: u32,
    #[prost(message, optional, tag = "4")]
    pub(crate) duration_until_reset: Option<prost_types::Duration>,
}

#[derive(Message)]
pub(crate) struct CurrentLimit {
    #[prost(uint32, tag = "1")]
    pub(crate) requests_per_unit: u32,
    #[prost(enumeration = "Unit", tag = "2")]
    pub(crate) unit: i32,
    #[prost(string, tag = "3")]
    pub(crate) name: String,
    #[prost(message, optional, tag = "4")]
    pub(crate) unit_multiplier: Option<u32>,
}

#[derive(Message)]
pub(crate) struct Header {
    #[prost(string, tag = "1")]
    pub(crate) key: String,
    #[prost(string, tag = "2")]
    pub(crate) value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub(crate) enum Code {
    Unknown = 0,
    Ok = 1,
    OverLimit = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub(crate) enum Unit {
    Unknown = 0,
    Second = 1,
    Minute = 2,
    Hour = 3,
    Day = 4,
    Month = 5,
    Year = 6,
    Week = 7,
}

const DAY: u64 = 86_400;
/// With their names and seconds.
const UNITS: [(Unit, &str, u64); 7] = [
    (Unit::Second, "SECOND", 1),
    (Unit::Minute, "MINUTE", 60),
    (Unit::Hour, "HOUR", 3_600),
    (Unit::Day, "DAY", DAY),
    (Unit::Week, "WEEK", 7 * DAY),
    (Unit::Month, "MONTH", 30 * DAY),
    (Unit::Year, "YEAR", 365 * DAY),
];

impl Unit {
    /// In any case.
    pub(crate) fn named(name: &str) -> Option<Self> {
        UNITS.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name)).map(|(unit, ..)| *unit)
    }

    /// The longest unit that divides `period`, and how many of it that is.
    pub(crate) fn lasting(period: Duration) -> (Self, u32) {
        let fits = |&(unit, _, seconds): &(Self, &str, u64)| {
            let count = u32::try_from(period.as_secs() / seconds).ok()?;
            (Duration::from_secs(seconds) * count == period).then_some((unit, count))
        };
        UNITS.iter().rev().find_map(fits).unwrap_or((Self::Unknown, 1))
    }

    pub(crate) fn name(self) -> &'static str {
        UNITS.iter().find(|(unit, ..)| *unit == self).map_or("UNKNOWN", |(_, name, _)| name)
    }

    pub(crate) fn period(self) -> Option<Duration> {
        UNITS
            .iter()
            .find(|(unit, ..)| *unit == self)
            .map(|(.., seconds)| Duration::from_secs(*seconds))
    }
}
