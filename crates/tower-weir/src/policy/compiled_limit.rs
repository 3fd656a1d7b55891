//! One limit, checked and ready to be applied to requests.

use std::{
    mem,
    sync::{Arc, Once},
};

use super::{
    CostSource, Limit, OnMissing, Rejection,
    key_watch::KeyWatch,
    metering::{self, Prices, Reading},
    plans::Plans,
    rejection::Cause,
    request::Request,
    scope::Condition,
    secrets::without_secrets,
    sharing::{self, Classes},
    usage,
};
use crate::{
    Bucket, Check, ConfigError, Fallback, Identity, Quota,
    bucket::Micros,
    limiter::{Checks, Meter, Origin, PlainCheck, Tracking, tracking},
    store::Name,
};

/// A limit that has been checked.
pub(super) struct CompiledLimit {
    pub(super) limit: Limit,
    pub(super) name: Name,
    pub(super) key_name: String,
    pub(super) conditions: Vec<Condition>,
    pub(super) plans: Option<Plans>,
    classes: Option<Box<Classes>>,
    prices: Arc<Prices>,
    pub(super) tracking: Option<Arc<Tracking>>,
    sources: Option<(Arc<str>, Arc<[CostSource]>)>,
    needs_the_body: bool,
    is_shared: bool,
    shows_clients: bool,
    warn_of_range: Once,
    key_watch: KeyWatch,
}

/// Whether a limit covers a request.
pub(super) enum Cover<'a> {
    Of(Identity),
    Unmet(&'a Condition),
    /// The key is missing, and the limit is set to skip.
    Skipped,
}

/// What gave a client its quota.
#[derive(Clone, Copy)]
pub(super) enum Grant<'a> {
    Override,
    /// The list of this plan.
    List(&'a str),
    /// The request names this plan.
    Named(&'a str),
    QuotaFrom,
    Limit,
}

impl CompiledLimit {
    pub(super) fn new(
        limit: Limit,
        shows_clients: bool,
        prices: Arc<Prices>,
    ) -> Result<Self, ConfigError> {
        let mut limit = limit.priced();
        let place = format!("limit {:?}", limit.name);
        let place = |error: ConfigError| error.within(&place);
        let name = Name::new(&limit.name)?;
        let sources = limit.validate_metering().map_err(place)?;
        limit.validate().map_err(place)?;
        let tracking = limit.take_tracking().map_err(place)?;
        if limit.meter == Some(Meter::Price) && prices.is_empty() {
            return Err(place(ConfigError::new("it meters the price, and there are no prices")));
        }
        let conditions = mem::take(&mut limit.scope).into_conditions().map_err(place)?;
        let classes = Classes::of(&mut limit, &conditions).map_err(place)?;
        sharing::validate(&limit, classes.as_deref()).map_err(place)?;
        let plans = Plans::new(mem::take(&mut limit.plans), limit.plan_from.as_deref());
        let plans = plans.map_err(place)?;
        if limit.cost_from.is_none() && (1..limit.fixed_cost()).contains(&limit.overdraft) {
            tracing::warn!(
                limit = name.as_str(),
                "the cost is above the overdraft, so every request asks Redis"
            );
        }
        let is_shared = limit.key.is_shared();
        let needs_the_body = conditions.iter().any(Condition::needs_the_body)
            || classes.as_ref().is_some_and(|classes| classes.need_the_body());
        Ok(Self {
            sources: sources.map(|sources| (name.as_str().into(), sources)),
            key_name: limit.key.name(),
            prices,
            tracking,
            needs_the_body,
            limit,
            name,
            conditions,
            plans,
            classes,
            is_shared,
            shows_clients,
            warn_of_range: Once::new(),
            key_watch: KeyWatch::default(),
        })
    }

    /// Its check, if that is the same for every request but for the client.
    pub(super) fn plain_check(&self) -> Option<PlainCheck> {
        let limit = &self.limit;
        let varies = limit.cost_from.is_some()
            || limit.quota_from.is_some()
            || !limit.overrides.is_empty()
            || self.plans.is_some();
        let does_more = self.has_terms()
            || self.shows_clients
            || limit.shadow
            || limit.ban.is_some()
            || limit.max_wait > Micros::ZERO
            || limit.quota.is_concurrent()
            || limit.quota.never_fits(limit.cost);
        (!varies && !does_more).then(|| PlainCheck {
            name: self.name.clone(),
            quota: limit.quota,
            cost: limit.cost,
            fallback: limit.fallback,
            overdraft: limit.overdraft,
            is_shared: self.is_shared,
        })
    }

    /// Whether its fallback is known to divide by the number of instances.
    pub(super) fn splits(&self) -> bool {
        self.limit.fallback.map_or(self.limit.key.is_global(), |set| set == Fallback::Split)
    }

    pub(super) fn needs_reading(&self) -> bool {
        self.needs_the_body || self.sources.is_some()
    }

    pub(super) fn add_to_reading(&self, request: &Request<'_>, reading: &mut Reading) {
        if self.needs_reading() && Condition::may_all_hold(&self.conditions, request) {
            reading.model_call |= self.needs_the_body;
            reading.is_enforced |= self.needs_the_body && !self.limit.shadow;
            reading.sources.extend(self.sources.clone());
        }
    }

    #[inline]
    pub(super) fn cover(&self, request: &Request<'_>) -> Result<Cover<'_>, Rejection> {
        if let Some(unmet) = Condition::first_unmet(&self.conditions, request)? {
            return Ok(Cover::Unmet(unmet));
        }
        let identity = self.limit.key.identify(request)?;
        self.key_watch.note(identity.is_some(), &self.limit);
        match (identity, self.limit.on_missing) {
            (Some(identity), _) => Ok(Cover::Of(identity)),
            (None, OnMissing::Ip) => request.ip_identity().map(Cover::Of),
            (None, OnMissing::Skip) => Ok(Cover::Skipped),
            // A key server that is down must not shut everyone out.
            (None, OnMissing::Reject) if self.limit.key.has_claim() && request.awaits_keys() => {
                request.ip_identity().map(Cover::Of)
            }
            (None, OnMissing::Reject) => Err(Rejection(Cause::NoKey(self.name.clone()))),
        }
    }

    /// The quota that `identity` has whatever its request.
    #[inline]
    pub(super) fn standing_quota(&self, identity: &Identity) -> Option<(Quota, Grant<'_>)> {
        if let Some(quota) = self.limit.overrides.get(identity) {
            return Some((*quota, Grant::Override));
        }
        let (plan, quota) = self.plans.as_ref()?.listing(identity)?;
        Some((*quota, Grant::List(plan)))
    }

    #[inline]
    pub(super) fn quota(
        &self,
        identity: &Identity,
        request: &Request<'_>,
    ) -> Result<(Quota, Grant<'_>), Rejection> {
        if let Some(standing) = self.standing_quota(identity) {
            return Ok(standing);
        }
        if let Some(plans) = &self.plans
            && let Some((plan, quota)) = plans.named(request)?
        {
            return Ok((*quota, Grant::Named(plan)));
        }
        Ok(match self.limit.quota_from.as_ref().and_then(|quota| quota(request.parts)) {
            Some(given) => (self.in_range(given), Grant::QuotaFrom),
            None => (self.limit.quota, Grant::Limit),
        })
    }

    #[inline]
    pub(super) fn bucket(&self, identity: Identity, quota: Quota) -> Bucket {
        let fallback = self.limit.fallback.unwrap_or_else(|| Fallback::default_for(&identity));
        Bucket {
            name: self.name.clone(),
            identity,
            quota,
            fallback,
            overdraft: 0,
            tracking: self.tracking.clone(),
        }
        .overdraft(self.limit.overdraft)
    }

    fn in_range(&self, given: Quota) -> Quota {
        let given = if self.limit.quota.is_money() { given.money() } else { given };
        let used = given.lowered_into_range();
        if used != given
            && let Err(cause) = given.validate()
        {
            self.warn_of_range.call_once(|| {
                let limit = self.name.as_str();
                tracing::warn!(limit, %cause, %given, %used, "quota_from is out of range");
            });
        }
        used
    }

    /// Adds the check of `request`, if the limit covers it.
    #[inline]
    pub(super) fn add_check(
        &self,
        request: &Request<'_>,
        checks: &mut Checks,
    ) -> Result<(), Rejection> {
        let added = self.cover(request).and_then(|cover| {
            if let Cover::Of(identity) = cover {
                let (quota, _) = self.quota(&identity, request)?;
                checks.push(self.check(self.bucket(identity, quota), request));
                if self.has_terms()
                    && let Some(check) = checks.pop()
                {
                    checks.push(self.add_terms(check, request)?);
                }
            }
            Ok(())
        });
        // A shadow fails no request.
        if self.limit.shadow { Ok(()) } else { added }
    }

    #[inline]
    pub(super) fn cost(&self, request: &Request<'_>) -> u64 {
        self.limit.cost_from.as_ref().map_or(self.limit.cost, |cost| cost(request.parts))
    }

    /// What a report may show of a request's client.
    pub(super) fn shown_client(&self, request: &Request<'_>) -> Option<String> {
        let key = &self.limit.key;
        // Some APIs take their key as the Basic user.
        let may_show = |text: &String| {
            self.limit.usage.is_key_public
                || (key.is_public() && without_secrets(text, text) == *text)
        };
        key.text(request)
            .filter(may_show)
            .map(|text| tracking::client_name(&text).to_string())
            .or_else(|| key.label(request))
    }

    pub(super) fn is_shared_out(&self) -> bool {
        self.limit.fair_by.is_some() || self.classes.is_some()
    }

    #[inline]
    pub(super) fn check(&self, bucket: Bucket, request: &Request<'_>) -> Check {
        let limit = &self.limit;
        let mut check = Check::new(bucket, self.cost(request)).shadow(limit.shadow);
        check.shared |= self.is_shared;
        check.let_wait(limit.max_wait);
        if check.may_wait() {
            check.origin = request.client_ip.map(Origin::of).unwrap_or_default();
        }
        if let Some((after, within, duration)) = limit.ban {
            check = check.ban(after, within, duration);
        }
        if self.shows_clients {
            let address = check.bucket.identity.address().map(|address| address.to_string());
            if let Some(label) = address.or_else(|| limit.key.label(request)) {
                check.set_label(label);
            }
        }
        check
    }

    /// Tells a `check` how it is metered and how it shares its bucket, if the limit has a say in that.
    #[inline]
    pub(super) fn add_terms(
        &self,
        mut check: Check,
        request: &Request<'_>,
    ) -> Result<Check, Rejection> {
        metering::add_estimate(&mut check, &self.limit, &self.prices, request)?;
        usage::add_names(&mut check, &self.limit, request);
        sharing::add_terms(check, &self.limit, self.classes.as_deref(), request)
    }

    #[inline]
    fn has_terms(&self) -> bool {
        let limit = &self.limit;
        limit.fair_by.is_some()
            || limit.adapt.is_some()
            || self.tracking.is_some()
            || self.classes.is_some()
    }
}
