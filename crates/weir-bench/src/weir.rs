//! The limiter on Redis, as a contender.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use tower_weir::{Bucket, Check, Identity, Limiter, LimiterBuilder, Quota, Source, Verdict};

use crate::{load::Contender, plain};

/// Set once, from the command line.
pub(crate) static IMPORTS: AtomicBool = AtomicBool::new(true);

pub(crate) fn on(url: &str) -> LimiterBuilder {
    // A fallback fails the run, and one stall of a shared machine should not.
    let limiter = Limiter::builder().redis([url]).timeout(Duration::from_millis(500));
    limiter.import_old_counts(IMPORTS.load(Relaxed))
}

#[derive(Clone)]
pub(crate) struct Weir {
    pub(crate) limiter: Limiter,
    buckets: Arc<[Bucket]>,
    must_allow: bool,
}

impl Weir {
    pub(crate) async fn new(
        limiter: LimiterBuilder,
        quota: Quota,
        clients: usize,
        must_allow: bool,
    ) -> Result<Self> {
        let limiter = limiter.build()?;
        limiter.ready(Duration::from_secs(10)).await?;
        let bucket =
            |client| Bucket::new("api", Identity::ip(plain::address(client).into()), quota);
        let buckets = (0..clients).map(bucket).collect::<Result<_, _>>()?;
        Ok(Self { limiter, buckets, must_allow })
    }

    pub(crate) fn with_overdraft(self, tokens: u64) -> Self {
        let buckets = self.buckets.iter().map(|bucket| bucket.clone().overdraft(tokens)).collect();
        Self { buckets, ..self }
    }
}

impl Contender for Weir {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let decision = self.limiter.check(&self.buckets[client], 1).await;
        let source = decision.source();
        ensure!(source != Source::Fallback, "a decision came from the fallback");
        ensure!(!self.must_allow || decision.is_allowed(), "{decision:?}");
        Ok(source == Source::Redis)
    }
}

/// Each request takes from the buckets of three clients.
#[derive(Clone)]
pub(crate) struct ThreeIdentities(pub(crate) Weir);

impl Contender for ThreeIdentities {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let Weir { limiter, buckets, .. } = &self.0;
        let check = |next: usize| Check::new(buckets[(client + next) % buckets.len()].clone(), 1);
        is_admitted_by_redis(limiter.check_all([0, 1, 2].map(check)).await)
    }
}

/// Each request takes from its client's bucket, and from that client's monthly quota.
#[derive(Clone)]
pub(crate) struct TwoLimits(pub(crate) Weir);

impl Contender for TwoLimits {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let Weir { limiter, buckets, .. } = &self.0;
        let rate = buckets[client].clone();
        let month = Bucket::new("month", rate.identity(), Quota::per_month(1_000_000_000))?;
        is_admitted_by_redis(limiter.check_all([rate, month].map(|it| Check::new(it, 1))).await)
    }
}

fn is_admitted_by_redis(verdict: Verdict) -> Result<bool> {
    let is_exact = verdict.decisions().iter().all(|one| one.source() == Source::Redis);
    ensure!(verdict.is_allowed() && is_exact, "{verdict:?}");
    Ok(true)
}

/// Each request takes an estimate of three tokens, and settles it at one.
#[derive(Clone)]
pub(crate) struct Settling(pub(crate) Weir);

impl Contender for Settling {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let Weir { limiter, buckets, .. } = &self.0;
        let decision = limiter.check(&buckets[client], 3).await;
        ensure!(decision.is_allowed() && decision.source() == Source::Redis, "{decision:?}");
        limiter.reservation(&decision).set_cost(1);
        Ok(true)
    }
}
