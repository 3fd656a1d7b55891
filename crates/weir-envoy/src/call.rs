//! Finding each descriptor's rule, and counting its hits.

use std::{pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::{
    FutureExt,
    future::{Either, OptionFuture, join_all, join3, select},
};
use tokio::time::timeout;
use tower_weir::{Bucket, Check, Decision, Limiter, Verdict};

use crate::{
    proto::{Call, Descriptor, MAX_DESCRIPTORS, MAX_ENTRIES},
    rules::{Allowance, Rule, Rules, counter},
};

pub(crate) const MAX_CALL_BYTES: usize = 4 << 20;
/// A look leaves with the checks, and so is back with them. If not, it must not make the answer late.
const LOOK_GRACE: Duration = Duration::from_millis(5);

/// What became of one descriptor.
pub(crate) enum Outcome<'a> {
    /// No rule matches it, or its rule is replaced.
    NoLimit,
    Unlimited,
    Counted(Counted<'a>),
}

pub(crate) struct Counted<'a> {
    pub(crate) rule: &'a Rule,
    pub(crate) decision: &'a Decision,
    /// The one that says what remains. It may be that of the descriptor's other count.
    pub(crate) tightest: &'a Decision,
    /// Shadows and negative hits never are.
    pub(crate) is_over: bool,
}

/// A call's descriptors, each with its rule if it has one.
pub(crate) struct Plan<'a> {
    rules: &'a Rules,
    steps: Vec<Option<Step<'a>>>,
}

struct Step<'a> {
    rule: &'a Rule,
    /// `None` if the rule is unlimited.
    check: Option<Check>,
    /// For negative hits, which are followed by a look.
    given_back: Option<u64>,
    beside: Option<Beside>,
}

/// What becomes of the other of a descriptor's two counts: see [`Rule::hits_asked_for`].
enum Beside {
    Charge(Bucket, u64),
    /// Only if it is admitted, so that a flood of denials costs no writes.
    ChargeOneHit(Bucket),
    GiveBack(Bucket, u64),
    Look(Bucket),
}

impl Beside {
    async fn write(&self, limiter: &Limiter) {
        match self {
            Self::Charge(bucket, hits) => limiter.charge(bucket, *hits).await,
            Self::GiveBack(bucket, hits) => limiter.give_back(bucket, *hits),
            Self::ChargeOneHit(_) | Self::Look(_) => {}
        }
    }

    async fn look(&self, limiter: &Limiter) -> Option<Decision> {
        let Self::Look(bucket) = self else { return None };
        limiter.inspect(bucket).await.ok()
    }
}

/// The decisions of a plan's checks, each in the order of the descriptors.
pub(crate) struct Decided {
    together: Option<Verdict>,
    apart: Vec<Verdict>,
    beside: Vec<Option<Decision>>,
}

impl<'a> Plan<'a> {
    /// An error is the cause, with nothing of the call in it.
    pub(crate) fn of(call: &Call, rules: &'a Rules) -> Result<Self, String> {
        check_bounds(call)?;
        let steps = call.descriptors.iter().map(|descriptor| Step::of(call, descriptor, rules));
        let mut steps = steps.collect::<Result<Vec<_>, _>>()?;
        let replaced: Vec<&String> =
            steps.iter().flatten().flat_map(|step| &step.rule.replaces).collect();
        for step in &mut steps {
            step.take_if(|step| step.check.is_some() && replaced.contains(&&step.rule.name));
        }
        Ok(Self { rules, steps })
    }

    /// Each descriptor counts whatever becomes of the others, unless the options say otherwise.
    /// They all leave for Redis at once.
    pub(crate) async fn decide(&self, limiter: &Limiter) -> Decided {
        let (mut together, mut apart) = (Vec::new(), Vec::new());
        for step in self.steps.iter().flatten() {
            let Some(check) = step.check.clone() else { continue };
            if let Some(tokens) = step.given_back {
                limiter.give_back(check.bucket(), tokens);
            }
            if self.goes_with_the_others(step) {
                together.push(check);
            } else {
                apart.push(check);
            }
        }
        // From a list of known length, so that the large futures are allocated and moved once.
        let apart = join_all(apart.into_iter().map(|check| limiter.check_all([check])));
        let together = (!together.is_empty()).then(|| Box::pin(limiter.check_all(together)));
        let beside = self.steps.iter().flatten().filter_map(|step| step.beside.as_ref());
        let writes = join_all(beside.clone().map(|beside| beside.write(limiter)));
        let looks = join_all(beside.map(|beside| beside.look(limiter)));
        let checks = pin!(join3(OptionFuture::from(together), apart, writes));
        let (beside, (together, apart, _)) = match select(looks, checks).await {
            Either::Left((levels, checks)) => (levels, checks.await),
            Either::Right((decided, looks)) => {
                (timeout(LOOK_GRACE, looks).await.unwrap_or_default(), decided)
            }
        };
        Decided { together, apart, beside }
    }

    /// One for each descriptor.
    pub(crate) fn outcomes(&self, decided: &'a Decided) -> Vec<Outcome<'a>> {
        let mut together = decided.together.iter().flat_map(Verdict::decisions);
        let mut apart = decided.apart.iter().flat_map(Verdict::decisions);
        let mut beside = decided.beside.iter();
        let outcome = |step: &Option<Step<'a>>| {
            let Some(step) = step else { return Outcome::NoLimit };
            if step.check.is_none() {
                return Outcome::Unlimited;
            }
            let decision =
                if self.goes_with_the_others(step) { together.next() } else { apart.next() };
            let other = step.beside.as_ref().and_then(|_| beside.next()?.as_ref());
            decision.map_or(Outcome::NoLimit, |decision| {
                // The second count may lag, since no call waits for its single hits.
                let is_empty = |first: &&Decision| decision.is_allowed() && !first.is_allowed();
                let decision = other.filter(is_empty).unwrap_or(decision);
                let is_over = !decision.is_allowed() && step.can_be_over();
                let tightest = other
                    .filter(|other| other.remaining() < decision.remaining())
                    .unwrap_or(decision);
                Outcome::Counted(Counted { rule: step.rule, decision, tightest, is_over })
            })
        };
        self.steps.iter().map(outcome).collect()
    }

    /// Adds the single hits that were admitted to their second counts.
    pub(crate) fn charge_single_hits(&self, outcomes: &[Outcome<'_>], limiter: &Limiter) {
        for (step, outcome) in self.steps.iter().zip(outcomes) {
            if let Some(Step { beside: Some(Beside::ChargeOneHit(bucket)), .. }) = step
                && matches!(outcome, Outcome::Counted(counted) if counted.decision.is_allowed())
            {
                // A charge is queued at once, and the answer need not wait until it has arrived.
                limiter.charge(bucket, 1).now_or_never();
            }
        }
    }

    /// Whether it is one of those that are all counted, or none: it can deny the call by itself.
    fn goes_with_the_others(&self, step: &Step<'_>) -> bool {
        let options = &self.rules.options;
        options.stop_counting_when_over
            && step.can_be_over()
            && !step.rule.is_quota
            && !options.quota_mode
    }
}

impl<'a> Step<'a> {
    fn of(call: &Call, descriptor: &Descriptor, rules: &'a Rules) -> Result<Option<Self>, String> {
        let Some((rule, identity)) = rules.of(&call.domain, descriptor) else { return Ok(None) };
        let quota = match rule.allowance {
            Allowance::Unlimited => {
                return Ok(Some(Self { rule, check: None, given_back: None, beside: None }));
            }
            Allowance::Fixed(quota) => quota,
            Allowance::FromTheCall => {
                let quota = descriptor.limit.and_then(|own| {
                    counter(own.requests_per_unit, own.unit(), own.units(), &rules.options)
                });
                quota.ok_or("a descriptor's own limit has no known unit, or too long a window")?
            }
        };
        let bucket = rule.bucket(identity, quota).map_err(|error| error.to_string())?;
        let hits = descriptor.hits_addend.unwrap_or(call.hits_addend.max(1).into());
        let given_back = descriptor.is_negative_hits.then_some(hits);
        let (bucket, beside) = match rule.hits_asked_for(&bucket) {
            Some(asked) if given_back.is_some() => (bucket, Some(Beside::GiveBack(asked, hits))),
            Some(asked) if hits == 0 => {
                rule.is_checked_with_no_hits.store(true, Relaxed);
                (asked, Some(Beside::Look(bucket)))
            }
            Some(asked) if hits > 1 || rule.is_checked_with_no_hits.load(Relaxed) => {
                (bucket, Some(Beside::Charge(asked, hits)))
            }
            asked => (bucket, asked.map(Beside::ChargeOneHit)),
        };
        let mut step = Self { rule, check: None, given_back, beside };
        // Under `SHADOW_MODE` a descriptor is still told as over, but nobody is denied.
        let only_reports = !step.can_be_over()
            || (rules.options.shadow_mode && !rules.options.stop_counting_when_over);
        step.check = Some(
            Check::new(bucket, if given_back.is_some() { 0 } else { hits }).shadow(only_reports),
        );
        Ok(Some(step))
    }

    fn can_be_over(&self) -> bool {
        !self.rule.is_shadow && self.given_back.is_none()
    }
}

fn check_bounds(call: &Call) -> Result<(), String> {
    if call.domain.is_empty() {
        return Err("rate limit domain must not be empty".to_owned());
    }
    if call.descriptors.is_empty() {
        return Err("rate limit descriptor list must not be empty".to_owned());
    }
    if call.descriptors.len() > MAX_DESCRIPTORS {
        return Err(format!("a call has more than {MAX_DESCRIPTORS} descriptors"));
    }
    if call.descriptors.iter().any(|descriptor| descriptor.entries.len() > MAX_ENTRIES) {
        return Err(format!("a descriptor has more than {MAX_ENTRIES} entries"));
    }
    Ok(())
}
