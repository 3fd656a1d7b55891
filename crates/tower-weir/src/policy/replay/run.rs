//! Taking past requests through a policy.

use std::{fmt, time::Duration};

use http::{StatusCode, request::Parts};
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::{
    account::Accounts,
    finding::{Finding, burst_ratio},
    need::{Client, Need, Record},
};
use crate::{
    Identity, Quota,
    bucket::{MAX_DEBT, Micros, Timestamp},
    policy::{
        OnMissing, Policy, compiled_limit::CompiledLimit, plans::PlanSource, request::Request,
    },
    store::scripts::bans::Ban,
};

/// A policy's buckets, on a clock that the caller moves. Its memory follows the clients, and not the requests.
pub struct Replay {
    policy: Policy,
    limits: Vec<Replayed>,
    /// All that have been seen, so that an [`Asked`] is small.
    quotas: IndexSet<Quota>,
    started: Option<Timestamp>,
    now: Timestamp,
}

struct Replayed {
    accounts: Accounts,
    key_needs: Vec<Need>,
    ban: Option<Ban>,
    finding: Finding,
}

/// What one request asks of the limits, whenever it comes.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    takes: SmallVec<[Take; 2]>,
    is_refused: bool,
}

#[derive(Clone, Copy, Debug)]
struct Take {
    cost: u64,
    client: u32,
    quota: u32,
    limit: u16,
    is_refunded: bool,
}

/// Why a limit has no part in a request.
enum Apart {
    NotCovered,
    Lacks(Need),
    /// It would get a 400.
    Refused,
}

impl Asked {
    /// Whether the request would get a 400 or a 403, before any limit is asked.
    pub fn is_refused(&self) -> bool {
        self.is_refused
    }
}

impl Replay {
    /// With every bucket full.
    pub fn new(policy: Policy) -> Self {
        let replayed = |compiled: &CompiledLimit| Replayed {
            accounts: Accounts::new(),
            key_needs: compiled.limit.key.needs(),
            ban: compiled.limit.ban.filter(|_| !compiled.limit.shadow).map(
                |(after, within, length)| Ban {
                    after,
                    within: Micros::of(within),
                    length: Micros::of(length),
                },
            ),
            finding: Finding::new(&compiled.limit, compiled.is_shared_out()),
        };
        let limits = policy.0.limits.iter().map(replayed).collect();
        Self { policy, limits, quotas: IndexSet::new(), started: None, now: Timestamp(0) }
    }

    /// All that some limit reads of a request. A record need not have more.
    pub fn needs(&self) -> Vec<Need> {
        let of_limit = |compiled: &CompiledLimit| {
            let of_scope = compiled.conditions.iter().filter_map(|condition| condition.need());
            of_scope
                .chain(compiled.limit.key.needs())
                .chain(plan_need(compiled))
                .collect::<Vec<_>>()
        };
        self.policy.0.limits.iter().flat_map(of_limit).collect()
    }

    /// Finds the buckets of a `request` that was made from `record`, and was answered with `status`.
    /// A limit that needs more than the record has is left out, and its finding says so.
    pub fn ask(
        &mut self,
        request: &Parts,
        status: Option<StatusCode>,
        record: &impl Record,
    ) -> Asked {
        let policy = &self.policy.0;
        let address = policy.resolver.client(request).filter(|_| record.has(&Need::Address));
        let request = policy.request(request, address);
        let is_refused = address.is_some() && policy.keep_out_blocked(&request).is_err();
        let mut asked = Asked { is_refused, ..Asked::default() };
        if asked.is_refused || policy.exemption(&request).is_some() {
            return asked;
        }
        let may_be_listed =
            address.is_none() && !(policy.blocked.is_empty() && policy.exempt_ips.is_empty());
        for (index, (compiled, limit)) in policy.limits.iter().zip(&mut self.limits).enumerate() {
            let found = limit.find(compiled, &request, record);
            match found.and_then(|found| {
                if may_be_listed { Err(Apart::Lacks(Need::Address)) } else { Ok(found) }
            }) {
                Ok((client, quota)) => asked.takes.push(Take {
                    cost: compiled.cost(&request).min(MAX_DEBT),
                    client,
                    quota: if quota == compiled.limit.quota {
                        u32::MAX
                    } else {
                        self.quotas.insert_full(quota).0 as u32
                    },
                    limit: index as u16,
                    is_refunded: compiled
                        .limit
                        .refund_on
                        .as_ref()
                        .zip(status)
                        .is_some_and(|(is, status)| is(status)),
                }),
                Err(Apart::Lacks(need)) => {
                    limit.finding.unjudged += 1;
                    limit.finding.lacking.get_or_insert(need);
                }
                Err(Apart::Refused) if !compiled.limit.shadow => {
                    return Asked { is_refused: true, ..Asked::default() };
                }
                Err(Apart::NotCovered | Apart::Refused) => {}
            }
        }
        asked
    }

    /// Changes nothing, and makes deciding on these few hundred faster: their buckets come from memory together.
    pub fn prepare<'a>(&self, next: impl IntoIterator<Item = &'a Asked>) {
        for take in next.into_iter().flat_map(|asked| &asked.takes) {
            self.limits[usize::from(take.limit)].accounts.all[take.client as usize].touch();
        }
    }

    /// Decides on what this replay was `asked`, at a `time` since the epoch. An earlier time than the last
    /// counts as the last. `each` is told the index of each limit that allows or denies it.
    pub fn decide(&mut self, asked: &Asked, time: Duration, mut each: impl FnMut(usize, bool)) {
        self.now = self.now.max(Timestamp(0) + Micros::of(time));
        let (now, limits) = (self.now, &self.policy.0.limits);
        let started = *self.started.get_or_insert(now);
        let terms = |take: &Take| {
            let limit = &limits[usize::from(take.limit)].limit;
            (limit, self.quotas.get_index(take.quota as usize).copied().unwrap_or(limit.quota))
        };
        let fits = |take: &Take| {
            let (limit, quota) = terms(take);
            let max_wait = if limit.shadow { Micros::ZERO } else { limit.max_wait };
            self.limits[usize::from(take.limit)].accounts.all[take.client as usize]
                .fits(&quota, take.cost, max_wait, now)
        };
        let fitting: SmallVec<[bool; 8]> = asked.takes.iter().map(fits).collect();
        let is_admitted =
            asked.takes.iter().zip(&fitting).all(|(take, fits)| *fits || terms(take).0.shadow);

        for (take, fits) in asked.takes.iter().zip(fitting) {
            let (limit, quota) = terms(take);
            let Replayed { accounts, finding, ban, .. } = &mut self.limits[usize::from(take.limit)];
            let account = &mut accounts.all[take.client as usize];
            account.requests += 1;
            if quota == limit.quota {
                account.demand.add(
                    periods(&quota, started, now),
                    take.cost,
                    !take.is_refunded,
                    burst_ratio(&quota),
                );
            }
            if !fits {
                finding.denied += 1;
                account.deny(quota, ban.filter(|_| quota.tokens > 0), now);
            } else if is_admitted {
                finding.allowed += 1;
                if !take.is_refunded {
                    account.take(quota, take.cost, now);
                }
            }
            if !fits || is_admitted {
                each(take.limit.into(), fits);
            }
        }
    }

    /// One for each limit, in their order.
    pub fn findings(&self) -> Vec<Finding> {
        self.limits
            .iter()
            .map(|limit| limit.finding.clone().with_clients(&limit.accounts))
            .collect()
    }
}

impl Replayed {
    /// The number of the client's account, and its quota.
    fn find(
        &mut self,
        compiled: &CompiledLimit,
        request: &Request<'_>,
        record: &impl Record,
    ) -> Result<(u32, Quota), Apart> {
        let mut lacking = None;
        for condition in &compiled.conditions {
            match condition.need().filter(|need| !record.has(need)) {
                Some(need) => _ = lacking.get_or_insert(need),
                None if condition.holds(request).map_err(|_| Apart::Refused)? => {}
                None => return Err(Apart::NotCovered),
            }
        }
        if let Some(need) = lacking.or_else(|| cost_need(compiled)) {
            return Err(Apart::Lacks(need));
        }
        let (identity, label) = self.client(compiled, request, record)?;
        if let Some(need) = plan_need(compiled).filter(|need| !record.has(need))
            && compiled.standing_quota(&identity).is_none()
        {
            return Err(Apart::Lacks(need));
        }
        let (quota, _) = compiled.quota(&identity, request).map_err(|_| Apart::Refused)?;
        let of_the_key =
            || identity.address().is_none().then(|| compiled.shown_client(request)).flatten();
        let number =
            self.accounts.number(identity, || label.map(str::to_owned).or_else(of_the_key));
        let number = number.ok_or(Apart::Lacks(Need::Room))?;
        Ok((number, quota))
    }

    fn client<'a>(
        &self,
        compiled: &CompiledLimit,
        request: &Request<'_>,
        record: &'a impl Record,
    ) -> Result<(Identity, Option<&'a str>), Apart> {
        let found = match record.client(&compiled.key_name) {
            Some(Client::Is(identity, label)) => Some((identity, label)),
            Some(Client::Missing) => None,
            None => match (
                compiled.limit.key.identify(request),
                self.key_needs.iter().find(|need| !record.has(need)),
            ) {
                // One of the headers of `api-key` is enough, if the key is in it.
                (Ok(Some(identity)), _) => Some((identity, None)),
                (_, Some(need)) => return Err(Apart::Lacks(need.clone())),
                (Ok(None), None) => None,
                (Err(_), None) => return Err(Apart::Refused),
            },
        };
        match (found, compiled.limit.on_missing, record.client("ip")) {
            (Some(found), ..) => Ok(found),
            (None, OnMissing::Skip, _) => Err(Apart::NotCovered),
            (None, OnMissing::Reject, _) => Err(Apart::Refused),
            (None, OnMissing::Ip, Some(Client::Is(identity, label))) => Ok((identity, label)),
            (None, OnMissing::Ip, _) => {
                Ok((request.ip_identity().map_err(|_| Apart::Lacks(Need::Address))?, None))
            }
        }
    }
}

fn cost_need(compiled: &CompiledLimit) -> Option<Need> {
    let is_settled = compiled.limit.meter.is_some() || compiled.limit.settle_from.is_some();
    compiled.limit.quota.is_concurrent().then_some(Need::Place).or(is_settled.then_some(Need::Cost))
}

fn plan_need(compiled: &CompiledLimit) -> Option<Need> {
    Some(match compiled.plans.as_ref()?.source.as_ref()? {
        PlanSource::Header(name) => Need::Header(name.clone()),
        PlanSource::Claim(_) => Need::Claims,
    })
}

/// How often the quota's tokens have come back between two times.
fn periods(quota: &Quota, from: Timestamp, to: Timestamp) -> f64 {
    if quota.is_windowed() {
        quota.turns(from, to) as f64
    } else {
        to.since(from).0 as f64 / quota.period.0 as f64
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("policy", &self.policy).finish_non_exhaustive()
    }
}
