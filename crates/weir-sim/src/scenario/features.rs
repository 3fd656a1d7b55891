//! What a seed is about. A run with everything in it would leave the judge little to be sure of.

use fastrand::Rng;

use super::{one_in, pick};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Feature {
    /// The clients' own limit is a day's or a month's.
    LongQuota,
    /// Days and months end during the run.
    Midnight,
    ChangedQuotas,
    /// Overrides, blocks and clears.
    Rules,
    Bans,
    Pauses,
    Resets,
    /// Refunds, settlements and charges.
    Corrections,
    /// Most requests run for seconds, and then settle far below their estimates.
    HighEstimates,
    HangUps,
    Overdrafts,
    Waiting,
    Places,
    /// The limit on everyone runs out.
    Crowd,
    /// The limits on everyone are fair between the clients.
    Shares,
    /// The light client has a higher priority in them.
    Priorities,
    /// Clients stick to an instance, and instances fall idle.
    UnevenTraffic,
    Replacements,
    /// All links fail together, once.
    Outage,
    /// Links fail in any way, each on its own.
    Faults,
    /// Every round trip takes longer than the timeout.
    FarAway,
    DataLoss,
}

use Feature::*;

/// Features that meet in a promise.
const THEMES: &[&[Feature]] = &[
    &[],
    &[Outage],
    &[Outage],
    &[Waiting, Pauses],
    &[Waiting, Crowd, HangUps],
    &[Faults, HangUps, Replacements],
    &[Faults, Corrections],
    &[Faults, Overdrafts, Corrections, LongQuota],
    &[Outage, Corrections, LongQuota],
    &[Outage, HighEstimates, LongQuota],
    &[Outage, Bans, UnevenTraffic],
    &[LongQuota, ChangedQuotas, Corrections],
    &[LongQuota, ChangedQuotas, Overdrafts, UnevenTraffic],
    &[LongQuota, Midnight, Corrections],
    &[LongQuota, Rules],
    &[LongQuota, Bans, Rules],
    &[LongQuota, Resets, Corrections],
    &[LongQuota, FarAway, Rules],
    &[DataLoss, Rules],
    &[DataLoss, LongQuota, Corrections, UnevenTraffic],
    &[DataLoss, LongQuota, Bans, Resets],
    &[DataLoss, Places],
    &[Places, Faults, HangUps],
    &[Places, Waiting, Faults],
    &[Shares],
    &[Shares, Faults, UnevenTraffic],
    &[Shares, Waiting, Places, Outage],
    &[Priorities, Waiting, Faults],
    &[Priorities, Shares, DataLoss],
];

/// What may be mixed into any theme. `FarAway` is slow to play, so it is added less often.
const EXTRAS: &[Feature] = &[
    LongQuota,
    Midnight,
    ChangedQuotas,
    Rules,
    Bans,
    Pauses,
    Resets,
    Corrections,
    HighEstimates,
    HangUps,
    Overdrafts,
    Waiting,
    Places,
    Crowd,
    Shares,
    Priorities,
    UnevenTraffic,
    Replacements,
    Faults,
    DataLoss,
];

#[derive(Debug)]
pub(crate) struct Features(Vec<Feature>);

impl Features {
    pub(super) fn pick(rng: &mut Rng) -> Self {
        let mut features = Self(pick(rng, THEMES).to_vec());
        for _ in 0..pick(rng, &[0, 0, 1, 1, 2, 3, 6]) {
            let extra = if one_in(rng, 50) { FarAway } else { pick(rng, EXTRAS) };
            if !features.has(extra) {
                features.0.push(extra);
            }
        }
        features
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.0.contains(&feature)
    }

    pub(crate) fn are_among(&self, allowed: &[Feature]) -> bool {
        self.0.iter().all(|feature| allowed.contains(feature))
    }
}
