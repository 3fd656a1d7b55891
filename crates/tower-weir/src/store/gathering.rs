//! Gathering all clients into a few slots, so that one call to a Cluster can carry many.
//!
//! The slot range is cut into equal parts. A client goes to the middle of the part that its
//! own slot is in, and the hash tag that takes it there is the lowest decimal number with that
//! slot. All this is part of the stored format.

use super::{SLOTS, Slot};
use crate::ConfigError;

/// With more, a call would carry hardly more than one key.
const MOST_PARTS: u16 = 1_024;

/// A slot that clients are gathered in.
pub(super) struct Home {
    pub(super) slot: Slot,
    pub(super) tag: String,
}

pub(super) struct Gathering(Box<[Home]>);

impl Gathering {
    pub(super) fn new(parts: u16) -> Result<Self, ConfigError> {
        if !(1..=MOST_PARTS).contains(&parts) {
            return Err(ConfigError::new(format!("gather_slots must be from 1 to {MOST_PARTS}")));
        }
        let parts = usize::from(parts);
        let mut homes: Vec<Option<Home>> = (0..parts).map(|_| None).collect();
        let mut missing = parts;
        let mut digits = itoa::Buffer::new();
        for number in 0_u32.. {
            let tag = digits.format(number);
            let slot = Slot::of(tag.as_bytes());
            let part = slot.number() * parts / SLOTS;
            let middle = (2 * part + 1) * SLOTS / (2 * parts);
            if slot.number() == middle && homes[part].is_none() {
                homes[part] = Some(Home { slot, tag: tag.to_owned() });
                missing -= 1;
            }
            if missing == 0 {
                break;
            }
        }
        Ok(Self(homes.into_iter().flatten().collect()))
    }

    pub(super) fn slots(&self) -> usize {
        self.0.len()
    }

    /// Where a client goes that would otherwise be in the slot `own`.
    pub(super) fn home(&self, own: Slot) -> &Home {
        &self.0[own.number() * self.0.len() / SLOTS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn homes_are_in_the_middle_of_equal_parts() {
        let slots = |parts| -> Vec<usize> {
            let homes = Gathering::new(parts).unwrap().0;
            homes.iter().map(|home| Slot::of(home.tag.as_bytes()).number()).collect()
        };
        assert_eq!(slots(1), [8_192]);
        assert_eq!(slots(3), [2_730, 8_192, 13_653]);
        assert_eq!(slots(MOST_PARTS), (8..SLOTS).step_by(16).collect::<Vec<_>>());
        assert!(Gathering::new(0).is_err() && Gathering::new(MOST_PARTS + 1).is_err());
    }
}
