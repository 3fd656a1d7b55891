//! A number of tokens, or of money, as people read it.

use std::fmt;

/// A bucket counts money in millionths of its currency.
pub(crate) const MILLION: u64 = 1_000_000;
/// The parts of one token, or of one unit of a currency.
pub(crate) const TRILLION: i128 = 1_000_000_000_000;

/// So many tokens, or so much money. Money is exact to twelve decimals, and prints with at least two.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Amount {
    pub(crate) trillionths: i128,
    pub(crate) is_money: bool,
}

impl Amount {
    /// Of what a bucket has counted.
    pub(crate) fn of_count(count: u64, is_money: bool) -> Self {
        Self { trillionths: i128::from(count) * Self::step(is_money), is_money }
    }

    /// What a bucket counts for it, rounded up: tokens, or millionths of the currency.
    pub fn count(&self) -> u64 {
        let count = self.trillionths.max(0).unsigned_abs();
        count.div_ceil(Self::step(self.is_money).unsigned_abs()).try_into().unwrap_or(u64::MAX)
    }

    /// The exact amount, in 10⁻¹² of a token or of the currency.
    #[doc(hidden)]
    pub fn trillionths(&self) -> i128 {
        self.trillionths
    }

    /// Whether it is money.
    pub fn is_money(&self) -> bool {
        self.is_money
    }

    fn step(is_money: bool) -> i128 {
        if is_money { MILLION.into() } else { TRILLION }
    }
}

/// A number that is also valid JSON: `700`, `2.50` or `0.000035`.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, size) = (if self.trillionths < 0 { "-" } else { "" }, self.trillionths.abs());
        write!(f, "{sign}{}", size / TRILLION)?;
        if !self.is_money {
            return Ok(());
        }
        write!(f, ".{:0<2}", format!("{:012}", size % TRILLION).trim_end_matches('0'))
    }
}

impl fmt::Debug for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Amount({self})")
    }
}

/// The millionths in a decimal such as `2.5`. `None` if it is none, or has more than six decimals.
pub(crate) fn millionths(text: &str) -> Option<u64> {
    let text = text.trim().replace('_', "");
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let is_plain = !whole.is_empty() && fraction.len() <= 6 && !text.starts_with('+');
    format!("{whole}{fraction:0<6}").parse().ok().filter(|_| is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_prints_exactly_and_a_bucket_rounds_it_up() {
        let money = |trillionths| Amount { trillionths, is_money: true };
        let all = [0, 140_000, 2_500_000_000_000, 1_000_001].map(money);
        assert_eq!(all.map(|it| it.to_string()), ["0.00", "0.00000014", "2.50", "0.000001000001"]);
        assert_eq!(all.map(|it| it.count()), [0, 1, 2_500_000, 2]);
        assert_eq!(Amount::of_count(700, false).to_string(), "700");
    }

    #[test]
    fn a_decimal_is_read_exactly_or_not_at_all() {
        let read = ["2.5", "1_000", "0.000001"].map(millionths);
        assert_eq!(read, [Some(2_500_000), Some(1_000_000_000), Some(1)]);
        assert_eq!(["", ".5", "-1", "1e3", "0.0000001", "1.2.3"].map(millionths), [None; 6]);
    }
}
