//! A Cluster's hash slots.

pub(crate) const SLOTS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(u16);

impl Slot {
    /// The slot of the keys with this hash tag.
    pub(crate) fn of(tag: &[u8]) -> Self {
        Self(crc16::State::<crc16::XMODEM>::calculate(tag) % SLOTS as u16)
    }

    pub(crate) fn number(self) -> usize {
        self.0.into()
    }
}
