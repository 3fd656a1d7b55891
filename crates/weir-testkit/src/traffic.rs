//! Requests that come at random times, whatever becomes of the earlier ones.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

/// How long traffic runs before it is counted, and then while it is.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// Not counted.
    pub run_up: Duration,
    /// Counted.
    pub counted: Duration,
}

/// What became of one client's requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    /// A second.
    pub sent: f64,
    /// A second.
    pub passed: f64,
}

impl Traffic {
    /// Makes so many requests a second, each with its number. A request gives whether it passed.
    pub async fn offer<F>(self, per_second: f64, seed: u64, request: impl Fn(u64) -> F) -> Served
    where
        F: Future<Output = bool> + Send + 'static,
    {
        let (mut rng, started) = (fastrand::Rng::with_seed(seed), Instant::now());
        let (mut due, mut requests) = (Duration::ZERO, JoinSet::new());
        let (mut served, one) = (Served::default(), 1.0 / self.counted.as_secs_f64());
        let mut count = |(is_counted, passed): (bool, bool)| {
            served.sent += if is_counted { one } else { 0.0 };
            served.passed += if is_counted && passed { one } else { 0.0 };
        };
        for number in 0.. {
            due += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / per_second);
            if due >= self.run_up + self.counted {
                break;
            }
            if started.elapsed() < due {
                sleep_until(started + due).await;
            }
            let (request, is_counted) = (request(number), due >= self.run_up);
            requests.spawn(async move { (is_counted, request.await) });
            std::iter::from_fn(|| requests.try_join_next())
                .for_each(|it| count(it.expect("no request panics")));
        }
        requests.join_all().await.into_iter().for_each(count);
        served
    }
}

impl Served {
    /// The part of the requests that passed.
    pub fn part(self) -> f64 {
        self.passed / self.sent
    }

    /// Several clients' as one.
    pub fn sum(all: &[Self]) -> Self {
        let add = |a: Self, b: &Self| Self { sent: a.sent + b.sent, passed: a.passed + b.passed };
        all.iter().fold(Self::default(), add)
    }
}
