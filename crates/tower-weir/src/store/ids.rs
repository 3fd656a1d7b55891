//! What this process knows clients and buckets by.

use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};

use siphasher::sip128::SipHasher13;

use super::Name;

/// An identity, hashed under a random key so that clients cannot aim at a shard
/// or a table slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClientId(u128);

impl ClientId {
    /// The client's bucket under the limit with this name.
    pub(crate) fn bucket(self, name: &Name) -> BucketId {
        BucketId(self.0 ^ u128::from(name.stored_hash()))
    }

    pub(crate) fn fingerprint(self) -> Fingerprint {
        Fingerprint([0, 32, 64].map(|shift| (self.0 >> shift) as u32))
    }
}

/// 96 bits of a [`ClientId`], for long lists. Among millions, the chance that a stranger
/// has a listed client's is below 2⁻⁷⁰.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint([u32; 3]);

impl Hash for Fingerprint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from(self.0[0]) << 32 | u128::from(self.0[1]));
    }
}

/// Packed, or each record beside one would be padded to 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(8))]
pub(crate) struct BucketId(u128);

impl BucketId {
    /// Whose it is, given its limit's name.
    pub(crate) fn client(self, name: &Name) -> ClientId {
        ClientId(self.0 ^ u128::from(name.stored_hash()))
    }

    /// What the share of one client, or one of its priorities, is known by.
    pub(crate) fn part(self, client: u32, tier: u8) -> Self {
        const SPREAD: u128 = 0x9E37_79B9_7F4A_7C15_F39C_C060_5CED_C835;
        Self(self.0 ^ (u128::from(client) << 8 | u128::from(tier)).wrapping_mul(SPREAD))
    }

    /// Bits that differ for each bucket.
    #[inline]
    pub(crate) fn bits(self) -> usize {
        self.0 as usize
    }

    /// Bits that no map uses, and that all of one client's buckets have in common.
    pub(crate) fn client_bits(self) -> usize {
        (self.0 >> 64) as usize
    }
}

/// Gives each identity its [`ClientId`].
#[derive(Clone, Copy)]
pub(crate) struct ClientIds(SipHasher13);

impl ClientIds {
    pub(crate) fn random() -> Self {
        Self::keyed(RandomState::new().hash_one(0), RandomState::new().hash_one(1))
    }

    pub(crate) fn keyed(low: u64, high: u64) -> Self {
        Self(SipHasher13::new_with_keys(low, high))
    }

    /// A number that no other process is likely to have for this `purpose`.
    pub(crate) fn unique(&self, purpose: &str) -> u64 {
        self.0.hash(purpose.as_bytes()).h1
    }

    #[inline]
    pub(crate) fn of(&self, identity: &[u8]) -> ClientId {
        ClientId(self.0.hash(identity).as_u128())
    }
}

/// For maps whose keys are already uniform 128-bit hashes.
pub(crate) type Prehashed = BuildHasherDefault<LowBits>;

#[derive(Default)]
pub(crate) struct LowBits(u64);

impl Hasher for LowBits {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, byte| hash.rotate_left(8) ^ u64::from(*byte));
    }

    fn write_u128(&mut self, value: u128) {
        self.0 = value as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
