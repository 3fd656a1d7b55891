//! A set of IP networks.

use std::{convert::identity, net::IpAddr};

use ipnet::{IpNet, Ipv4Net};

use crate::ConfigError;

#[derive(Debug, Default)]
pub(super) struct Networks {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
}

/// A long list is cut into this many parts by the first bits of the address, so that a search
/// reads little memory.
const PARTS: usize = 1 << 12;
const LONGEST_UNCUT: usize = 64;

trait Address: Copy + Ord {
    fn part(self) -> usize;
}

impl Address for u32 {
    fn part(self) -> usize {
        (self >> (Self::BITS - PARTS.ilog2())) as usize
    }
}

impl Address for u128 {
    fn part(self) -> usize {
        (self >> (Self::BITS - PARTS.ilog2())) as usize
    }
}

#[derive(Debug, Default)]
struct Ranges<T> {
    /// First and last addresses, in order, and none inside another.
    ranges: Vec<(T, T)>,
    /// For each part and the end, how many ranges start before it. Empty for a short list.
    before: Vec<u32>,
}

impl<T: Address> Ranges<T> {
    fn new(ranges: Vec<(T, T)>) -> Self {
        let before = |part| ranges.partition_point(|(first, _)| first.part() < part) as u32;
        let is_long = ranges.len() > LONGEST_UNCUT;
        Self {
            before: if is_long { (0..=PARTS).map(before).collect() } else { Vec::new() },
            ranges,
        }
    }

    /// For each range, whether it is inside one of `other`.
    fn inside(&self, other: &Self) -> impl Iterator<Item = bool> {
        self.ranges.iter().map(|own| other.ranges.iter().any(|it| it.0 <= own.0 && own.1 <= it.1))
    }

    #[inline]
    fn contains(&self, address: T) -> bool {
        let (start, end) = match self.before.get(address.part()..) {
            Some([start, end, ..]) => (*start as usize, *end as usize),
            _ => (0, self.ranges.len()),
        };
        let after = start + self.ranges[start..end].partition_point(|(first, _)| *first <= address);
        self.ranges[..after].last().is_some_and(|(_, last)| address <= *last)
    }
}

impl Networks {
    pub(super) fn parse(texts: &[String]) -> Result<Self, ConfigError> {
        let parse = |text: &String| {
            let text = text.trim();
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            network.map(unmapped).map_err(|_| {
                ConfigError::new(format!(
                    "{text:?} is not an IP address or a CIDR such as 10.0.0.0/8"
                ))
            })
        };
        let mut networks = texts.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        networks.sort_by_key(|network| (network.network(), network.prefix_len()));
        networks.dedup_by(|later, earlier| earlier.contains(&*later));
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for network in networks {
            match network {
                IpNet::V4(net) => v4.push((net.network().to_bits(), net.broadcast().to_bits())),
                IpNet::V6(net) => v6.push((net.network().to_bits(), net.broadcast().to_bits())),
            }
        }
        Ok(Self { v4: Ranges::new(v4), v6: Ranges::new(v6) })
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        other.v4.inside(&self.v4).chain(other.v6.inside(&self.v6)).all(identity)
    }

    /// Of two networks that overlap, one is inside the other.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let some = |a: &Self, b: &Self| a.v4.inside(&b.v4).chain(a.v6.inside(&b.v6)).any(identity);
        some(self, other) || some(other, self)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.v4.ranges.is_empty() && self.v6.ranges.is_empty()
    }

    #[inline]
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.v4.contains(address.to_bits()),
            IpAddr::V6(address) => self.v6.contains(address.to_bits()),
        }
    }
}

/// Addresses are compared as IPv4 where they are mapped, so networks must be too.
fn unmapped(network: IpNet) -> IpNet {
    let IpNet::V6(v6) = network else { return network };
    let v4 = || Ipv4Net::new(v6.addr().to_ipv4_mapped()?, v6.prefix_len().checked_sub(96)?).ok();
    v4().map_or(network, IpNet::V4)
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    /// Near both ends of both families, so that networks often nest and touch.
    fn any_address(rng: &mut fastrand::Rng) -> IpAddr {
        let low = rng.u32(..2_000);
        match rng.u8(..4) {
            0 => Ipv4Addr::from_bits(low).into(),
            1 => Ipv4Addr::from_bits(!low).into(),
            2 => Ipv6Addr::from_bits(low.into()).into(),
            _ => Ipv6Addr::from_bits(!u128::from(low)).into(),
        }
    }

    #[test]
    fn an_address_is_found_exactly_if_some_network_has_it() {
        let (rng, mut found) = (&mut fastrand::Rng::with_seed(9), [0; 2]);
        for _ in 0..200 {
            let mut any_network = || {
                let host = IpNet::from(any_address(rng));
                IpNet::new(host.addr(), host.prefix_len() - rng.u8(..10)).unwrap()
            };
            let list: Vec<_> = (0..30).map(|_| any_network()).collect();
            let texts: Vec<_> = list.iter().map(IpNet::to_string).collect();
            let networks = Networks::parse(&texts).unwrap();
            for address in (0..100).map(|_| any_address(rng)) {
                let expected = list.iter().any(|network| network.contains(&address));
                assert_eq!(networks.contains(address), expected, "{address} in {texts:?}");
                found[usize::from(expected)] += 1;
            }
        }
        assert!(found.iter().all(|count| *count > 2_000), "{found:?}");
    }

    #[test]
    fn so_it_is_in_a_long_list_whose_networks_span_its_parts() {
        let (rng, mut found) = (&mut fastrand::Rng::with_seed(10), [0; 2]);
        let any_address = |rng: &mut fastrand::Rng| match rng.bool() {
            true => IpAddr::from(Ipv4Addr::from_bits(rng.u32(..))),
            false => Ipv6Addr::from_bits(rng.u128(..)).into(),
        };
        let list = (0..600).map(|_| IpNet::new(any_address(rng), rng.u8(7..16)).unwrap());
        let list: Vec<_> = list.collect();
        let networks =
            Networks::parse(&list.iter().map(IpNet::to_string).collect::<Vec<_>>()).unwrap();
        assert!(!networks.v4.before.is_empty() && !networks.v6.before.is_empty());
        let edges = list.iter().flat_map(|network| [network.network(), network.broadcast()]);
        let ends = [Ipv4Addr::BROADCAST.into(), Ipv6Addr::from_bits(!0).into()];
        for address in (0..2_000).map(|_| any_address(rng)).chain(edges).chain(ends) {
            let expected = list.iter().any(|network| network.contains(&address));
            assert_eq!(networks.contains(address), expected, "{address}");
            found[usize::from(expected)] += 1;
        }
        assert!(found.iter().all(|count| *count > 500), "{found:?}");
    }
}
