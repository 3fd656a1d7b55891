//! Whose bucket it is.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

use sha2::{Digest as _, Sha256};

use crate::{
    ConfigError,
    store::{Digest, Keys},
};

// The kind byte and what follows it are hashed into Redis keys: they are part
// of the stored format.
const GLOBAL: u8 = 0;
const IPV4: u8 = 1;
const IPV6: u8 = 2;
const TEXT: u8 = 3;
const COMBINED: u8 = 4;
/// This one is not hashed: what follows it is the digest.
const DIGEST: u8 = 5;

/// A client, as a limit tells it from others.
///
/// Text is hashed on the way in, so an identity has a fixed size and holds no
/// secret. Kinds never collide: the text `"10.0.0.1"` is not that address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(align(8))]
pub struct Identity {
    bytes: [u8; 33],
    len: u8,
}

impl Identity {
    /// An API key, a user id, or any other bytes.
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        Self::from_sha256(Sha256::digest(text).into())
    }

    /// The same as [`new`](Self::new) of the text with this SHA-256, for naming
    /// a client without writing its secret down.
    pub fn from_sha256(hash: [u8; 32]) -> Self {
        Self::of(TEXT, &hash)
    }

    /// The client with this [digest](crate::Limiter::digest), as a log or
    /// [`most_denied`](crate::Limiter::most_denied) gives it. It is for an operator's calls,
    /// such as [`set_override`](crate::Limiter::set_override), and not for checks.
    ///
    /// Without Redis, its bucket is found only while the client is among the most denied.
    ///
    /// # Errors
    ///
    /// If the text is no digest.
    pub fn from_digest(digest: &str) -> Result<Self, ConfigError> {
        let cause = "a digest is 22 letters, digits, '-' and '_', as the log and `top` show it";
        let digest = Digest::parse(digest).ok_or_else(|| ConfigError::new(cause))?;
        Ok(Self::of(DIGEST, &digest.bits()))
    }

    /// Everyone.
    pub fn global() -> Self {
        Self::of(GLOBAL, &[])
    }

    /// An IPv4 address, or the /64 of an IPv6 one.
    pub fn ip(address: IpAddr) -> Self {
        Self::ip_with_prefix(address, 64)
    }

    /// An IPv4 address, or the first `ipv6_prefix` bits of an IPv6 one.
    #[inline]
    pub fn ip_with_prefix(address: IpAddr, ipv6_prefix: u8) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::of(IPV4, &address.octets()),
            IpAddr::V6(address) => {
                let host_bits = u128::MAX.checked_shr(ipv6_prefix.into()).unwrap_or(0);
                Self::of(IPV6, &Ipv6Addr::from_bits(address.to_bits() & !host_bits).octets())
            }
        }
    }

    /// This and `other` together, such as an account at an address. Order matters.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let hash = Sha256::new().chain_update(self.as_bytes()).chain_update(other.as_bytes());
        Self::of(COMBINED, &hash.finalize())
    }

    #[inline]
    fn of(kind: u8, payload: &[u8]) -> Self {
        let mut bytes = [0; 33];
        bytes[0] = kind;
        bytes[1..=payload.len()].copy_from_slice(payload);
        Self { len: payload.len() as u8 + 1, bytes }
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    #[inline]
    pub(crate) fn digest(&self, keys: &Keys) -> Digest {
        self.given_digest().unwrap_or_else(|| keys.digest(self.as_bytes()))
    }

    /// The digest that it was made from, if it was.
    #[inline]
    pub(crate) fn given_digest(&self) -> Option<Digest> {
        let bits = self.bytes[1..].first_chunk().filter(|_| self.bytes[0] == DIGEST)?;
        Some(Digest::of_bits(bits))
    }

    /// The address or network that it is, if it is one.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        match self.bytes[0] {
            IPV4 => self.bytes[1..].first_chunk::<4>().copied().map(IpAddr::from),
            IPV6 => self.bytes[1..].first_chunk::<16>().copied().map(IpAddr::from),
            _ => None,
        }
    }

    pub(crate) fn is_global(&self) -> bool {
        self.bytes[0] == GLOBAL
    }
}

/// The kind alone.
impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.bytes[0] {
            GLOBAL => "Identity(global)",
            IPV4 | IPV6 => "Identity(ip)",
            TEXT => "Identity(text)",
            DIGEST => "Identity(digest)",
            _ => "Identity(combined)",
        })
    }
}
