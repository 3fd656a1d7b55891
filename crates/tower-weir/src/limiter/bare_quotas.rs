//! Names for the limits of layers that were given only a quota.
//!
//! Such a limit's counts are stored under its quota, spelled out, so they are the same in whatever
//! order layers are made. Clients and metrics see the first quota of a limiter as `default`, and
//! any other as it is stored.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    bucket::{Micros, Quota, Refill},
    store::{Name, OF_A_BARE_QUOTA},
};

const DEFAULT_NAME: &str = "default";

/// A layer's hold on a name.
pub(crate) type BareName = Arc<Name>;

pub(crate) struct BareQuotas {
    names: Mutex<Vec<(Quota, BareName)>>,
    /// On Redis, a layer that took its buckets along to another quota would part from the
    /// instances that start with that quota.
    can_keep_buckets: bool,
}

/// That of a limiter's first bare quota.
pub(crate) fn first_name(quota: &Quota) -> Name {
    Name::stored_as(DEFAULT_NAME, &spelled(quota))
}

impl BareQuotas {
    pub(crate) fn new(is_in_memory: bool) -> Self {
        Self { names: Mutex::default(), can_keep_buckets: is_in_memory }
    }

    /// The name for a layer with `quota`, which `held` a name under its last one.
    ///
    /// It keeps that name, unless another layer has the name too, or already has `quota`.
    pub(crate) fn name(&self, quota: Quota, held: Option<BareName>) -> BareName {
        let mut names = self.names.lock();
        let is_in_use =
            names.iter().any(|(known, name)| *known == quota && Arc::strong_count(name) > 1);
        if let Some(held) = held {
            if names.iter().any(|(known, name)| *known == quota && Arc::ptr_eq(name, &held)) {
                return held;
            }
            let is_sole_user = Arc::strong_count(&held) == 2;
            let entry = names.iter_mut().find(|(_, name)| Arc::ptr_eq(name, &held));
            if let Some(entry) = entry.filter(|_| is_sole_user && !is_in_use) {
                let moved = || Name::stored_as(held.as_str(), &spelled(&quota)).into();
                *entry = (quota, if self.can_keep_buckets { held.clone() } else { moved() });
                return entry.1.clone();
            }
        }
        // The first name is kept for good: its buckets may outlive its layers.
        names.retain(|(_, name)| Arc::strong_count(name) > 1 || name.as_str() == DEFAULT_NAME);
        let known = names.iter().filter(|(known, _)| *known == quota);
        if let Some((_, name)) = known.max_by_key(|(_, name)| Arc::strong_count(name)) {
            return name.clone();
        }
        // A layer may have taken this quota's name with it to another quota.
        let is_taken =
            |text: &str| names.iter().any(|(_, it)| [it.as_str(), it.stored()].contains(&text));
        let (mut text, mut copies) = (spelled(&quota), 1);
        while is_taken(&text) {
            copies += 1;
            text = format!("{}.{copies}", spelled(&quota));
        }
        let name = BareName::new(match self.can_keep_buckets {
            _ if names.is_empty() => first_name(&quota),
            true => Name::unchecked(&text),
            false => Name::stored_as(&text, &spelled(&quota)),
        });
        names.push((quota, name.clone()));
        name
    }

    /// The name that clients see as `name`, if it is a bare quota's.
    #[inline]
    pub(crate) fn find(&self, name: &Name) -> Option<Name> {
        if !name.as_str().starts_with(DEFAULT_NAME) || name.is_stored_apart() {
            return None;
        }
        let names = self.names.lock();
        names.iter().map(|(_, known)| &**known).find(|known| *known == name).cloned()
    }
}

/// Such as `default:100-per-1s:b20`. For a quota in range it is under 60 characters.
fn spelled(quota: &Quota) -> String {
    if quota.is_counter() {
        return format!("{}:n", spelled(&quota.without_counting()));
    }
    let units =
        [("d", Micros::DAY), ("h", Micros::HOUR), ("m", Micros::MINUTE), ("s", Micros::SECOND)];
    let unit = units.into_iter().find(|(_, unit)| quota.period.0.is_multiple_of(unit.0));
    let (symbol, unit) = unit.unwrap_or(("us", Micros(1)));
    let mut name =
        format!("{OF_A_BARE_QUOTA}{}-per-{}{symbol}", quota.tokens, quota.period.0 / unit.0);
    if quota.burst != quota.tokens {
        name.push_str(&format!(":b{}", quota.burst));
    }
    match quota.refill {
        Refill::Smooth | Refill::LeasedRate | Refill::LeasedWindow | Refill::WindowedPlaces => {}
        Refill::Window => name.push_str(":w"),
        Refill::Places => name.push_str(":p"),
        // Its months, anchor and zone would not fit.
        Refill::Calendar => name.push_str(&format!(":c{}", hex_of(quota))),
    }
    name
}

fn hex_of(quota: &Quota) -> String {
    format!("{:08x}", Name::hash_of(&quota.to_string()) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_name_stays_behind_and_a_carried_one_is_not_given_again() {
        let (names, [a, b, c]) = (BareQuotas::new(true), [1, 2, 3].map(Quota::per_hour));
        let (first, twin) = (names.name(a, None), names.name(a, None));
        let moved = names.name(b, Some(twin));
        assert_eq!([first.as_str(), moved.as_str()], ["default", "default:2-per-1h"]);
        let carried = names.name(c, Some(moved));
        assert_eq!(
            [carried.as_str(), names.name(b, None).as_str()],
            ["default:2-per-1h", "default:2-per-1h.2"]
        );
    }

    #[test]
    fn layers_that_share_still_do_once_each_has_the_same_new_quota() {
        let (names, [a, b]) = (BareQuotas::new(true), [1, 2].map(Quota::per_hour));
        let held = [names.name(a, None), names.name(a, None)];
        let [first, second] = held.map(|held| names.name(b, Some(held)));
        assert_eq!(first, second);
    }

    #[test]
    fn the_longest_name_is_a_valid_one() {
        let period = Micros::DAY * 366 - Micros(1);
        let quota = Quota::every(1_000_000_000_000, period).burst(999_999_999_999).windowed();
        assert!(Name::new(&format!("{}.999", spelled(&quota))).is_ok(), "{}", spelled(&quota));
    }
}
