//! Running one test on both stores.

use tower_weir::{Limiter, LimiterBuilder};
use weir_testkit::Cluster;

use crate::support::{patient, ready};

pub(crate) enum Store {
    /// On paused time.
    Memory,
    Cluster(Cluster),
}

impl Store {
    pub(crate) fn builder(&self) -> LimiterBuilder {
        match self {
            Self::Memory => Limiter::builder(),
            Self::Cluster(cluster) => patient(cluster.url()),
        }
    }

    pub(crate) async fn limiter(&self) -> Limiter {
        ready(self.builder()).await
    }

    /// Instances that share their buckets, which in memory only clones do.
    pub(crate) async fn fleet<const N: usize>(&self) -> [Limiter; N] {
        let mut fleet = vec![self.limiter().await; N];
        for instance in fleet.iter_mut().skip(1).filter(|_| matches!(self, Self::Cluster(_))) {
            *instance = self.limiter().await;
        }
        fleet.try_into().unwrap()
    }
}

/// Makes two tests of each `async fn(&Store)`. It should read the time from tokio.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::stores::Store;

            #[tokio::test(start_paused = true)]
            async fn in_memory() {
                super::$test(&Store::Memory).await;
            }

            #[tokio::test]
            async fn on_a_cluster() {
                super::$test(&Store::Cluster(weir_testkit::Cluster::start())).await;
            }
        }
    )+};
}

pub(crate) use on_both_stores;
