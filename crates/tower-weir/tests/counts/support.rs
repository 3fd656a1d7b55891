use std::{fmt::Debug, time::Duration};

use tokio::time::sleep;
use tower_weir::{Bucket, Check, Decision, Limiter, Quota};
use weir_testkit::{Deployment, eventually, holds_within};

pub(crate) use crate::common::{
    PATIENT, admitted, bucket, mend, ms, on, patient, ready, refill, sever, stock,
};

pub(crate) const HOUR: Duration = Duration::from_secs(3_600);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);
/// A few seconds, with room for a noisy machine.
pub(crate) const SOON: Duration = Duration::from_secs(8);
/// Long enough for a write that is wrongly sent again to arrive.
const AFTERMATH: Duration = Duration::from_millis(1_200);

/// Makes three tests of each async function that takes a [`Limiter`].
macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use weir_testkit::{Deployment, avoid_midnight};

            #[tokio::test(start_paused = true)]
            async fn in_memory() {
                avoid_midnight();
                super::$test(tower_weir::Limiter::in_memory()).await;
            }

            async fn on(redis: Deployment) {
                avoid_midnight();
                super::$test($crate::support::instance(&redis).await).await;
            }

            #[tokio::test]
            async fn on_one_server() {
                on(Deployment::server()).await;
            }

            #[tokio::test]
            async fn on_a_cluster() {
                on(Deployment::cluster()).await;
            }
        }
    )+};
}
pub(crate) use on_each_store;

/// A new instance, which knows only what Redis has.
pub(crate) async fn instance(redis: &Deployment) -> Limiter {
    ready(patient(redis.url())).await
}

pub(crate) fn month(client: &str, tokens: u64) -> Bucket {
    bucket(client, Quota::per_month(tokens))
}

/// The count in the store, debt included.
pub(crate) async fn used(limiter: &Limiter, bucket: &Bucket) -> u64 {
    limiter.inspect(bucket).await.unwrap().used()
}

pub(crate) async fn is_banned(limiter: &Limiter, bucket: &Bucket) -> bool {
    limiter.inspect(bucket).await.unwrap().paused_for().is_some()
}

/// Takes `cost`, which must fit.
pub(crate) async fn spend(limiter: &Limiter, bucket: &Bucket, cost: u64) {
    drop(take(limiter, bucket, cost).await);
}

/// The same, for a caller that needs the decision.
pub(crate) async fn take(limiter: &Limiter, bucket: &Bucket, cost: u64) -> Decision {
    let decision = limiter.check(bucket, cost).await;
    assert!(decision.is_allowed(), "{decision:?}");
    decision
}

pub(crate) fn settle(limiter: &Limiter, estimate: &Decision, cost: u64) {
    limiter.reservation(estimate).set_cost(cost);
}

/// Uses the bucket up, and goes on asking until that earns a ban of one day.
pub(crate) async fn earn_a_ban(limiter: &Limiter, bucket: &Bucket) {
    spend(limiter, bucket, bucket.quota().capacity()).await;
    eventually("it is banned", async || {
        let verdict = limiter.check_all([Check::new(bucket.clone(), 1).ban(3, HOUR, DAY)]).await;
        assert!(!verdict.is_allowed());
        is_banned(limiter, bucket).await
    })
    .await;
}

/// Asserts that `look` soon finds `expected`, and still does a little later.
pub(crate) async fn assert_comes_to<T: PartialEq + Debug>(
    expected: T,
    mut look: impl AsyncFnMut() -> T,
) {
    holds_within(SOON, async || look().await == expected).await;
    assert_eq!(look().await, expected);
    sleep(AFTERMATH).await;
    assert_eq!(look().await, expected, "it was right, and did not stay so");
}
