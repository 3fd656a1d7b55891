//! A bucket's key holds what this release cannot read: it is counted and logged, and breaks no
//! other bucket.
//!
//! Metrics and the log are captured for one thread, so each test has a runtime of one thread.

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use redis::Commands;
use tokio::time::sleep;
use tower_weir::{Bucket, Check, Fallback, Identity, Limiter, Source};
use weir_testkit::{Deployment, Log};

use crate::support::*;

const FORMAT: u8 = 0xB2;
const LATER_FORMAT: u8 = 0xB3;

struct Scene {
    redis: Deployment,
    limiter: Limiter,
    metrics: PrometheusHandle,
}

/// Runs `test` on one server and on a Cluster, and asserts that it left a warning in the log.
async fn on_each_deployment(test: impl AsyncFn(&Scene)) {
    for redis in [Deployment::server(), Deployment::cluster()] {
        let (log, recorder) = (Log::capture(), PrometheusBuilder::new().build_recorder());
        let _guard = metrics::set_default_local_recorder(&recorder);
        let limiter = ready(patient(redis.url())).await;
        test(&Scene { redis, limiter, metrics: recorder.handle() }).await;
        assert!((1..=5).contains(&log.count("WARN")), "{}", log.text());
    }
}

impl Scene {
    fn key(&self, client: &str) -> (String, redis::Connection) {
        let key = format!("weir:{{{}}}:api~2", self.limiter.digest(&Identity::new(client)));
        let connection = self.redis.node_of(&key).connection().unwrap();
        (key, connection)
    }

    fn errors(&self) -> u64 {
        let series = r#"weir_redis_errors_total{kind="foreign_value"} "#;
        let metrics = self.metrics.render();
        let count = metrics.lines().find_map(|line| line.strip_prefix(series));
        count.map_or(0, |count| count.parse().unwrap())
    }

    /// What the library itself stores for 4 of 10 tokens.
    async fn ordinary_value(&self) -> Vec<u8> {
        assert!(self.limiter.check(&bucket("donor", stock(10)), 4).await.is_allowed());
        let (key, mut connection) = self.key("donor");
        let value: Vec<u8> = connection.get(&key).unwrap();
        assert_eq!(value.first(), Some(&FORMAT), "{key}");
        value
    }

    /// Checks the client's bucket between two others, which must be counted as ever: another
    /// limit of that client, and another client's. Gives who decided, and the count.
    async fn check_among_others(&self, client: &str, times_before: u64) -> (Source, u64) {
        let buckets = [
            Bucket::new("other", Identity::new(client), stock(10)).unwrap(),
            bucket(client, stock(10)).fallback(Fallback::Local),
            bucket(&format!("beside {client}"), stock(10)),
        ];
        let verdict = self.limiter.check_all(buckets.map(|bucket| Check::new(bucket, 1))).await;
        assert!(verdict.is_allowed(), "{client}: {verdict:?}");
        let [before, own, after] = verdict.decisions() else { panic!("{verdict:?}") };
        for other in [before, after] {
            assert_eq!(
                (other.source(), other.used()),
                (Source::Redis, times_before + 1),
                "{client}"
            );
        }
        (own.source(), own.used())
    }

    /// Asserts that the client starts with a full bucket, and that only its first check is an error.
    async fn assert_replaced(&self, client: &str) {
        let errors = self.errors();
        for times in 0..2 {
            let found = self.check_among_others(client, times).await;
            assert_eq!(found, (Source::Redis, times + 1), "{client}");
            assert_eq!(self.errors(), errors + 1, "{client}");
        }
        let (key, mut connection) = self.key(client);
        assert_eq!(connection.get::<_, Vec<u8>>(&key).unwrap().first(), Some(&FORMAT), "{client}");
        assert!(connection.pttl::<_, i64>(&key).unwrap() > 0, "{client}");
    }
}

#[tokio::test]
async fn a_value_that_is_cut_short_at_any_length_is_reported_and_replaced() {
    on_each_deployment(async |scene| {
        let value = scene.ordinary_value().await;
        for length in 0..value.len() {
            let client = format!("cut to {length}");
            let (key, mut connection) = scene.key(&client);
            connection.set::<_, _, ()>(key, &value[..length]).unwrap();
            scene.assert_replaced(&client).await;
        }
    })
    .await;
}

#[tokio::test]
async fn text_or_another_type_of_key_is_reported_and_replaced() {
    on_each_deployment(async |scene| {
        let mut rng = fastrand::Rng::with_seed(1);
        let texts = [1, 20, 44, 45, 5_000].map(|length| {
            format!("SET {}", (0..length).map(|_| rng.alphanumeric()).collect::<String>())
        });
        let types = ["HSET a b", "LPUSH a", "SADD a", "ZADD 1 a"].map(str::to_owned);
        for (index, command) in texts.iter().chain(&types).enumerate() {
            let client = format!("foreign {index}");
            let (key, _) = scene.key(&client);
            scene.redis.node_of(&key).run(&command.replacen(' ', &format!(" {key} "), 1));
            scene.assert_replaced(&client).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_later_formats_value_is_reported_and_left_alone_and_the_fallback_decides() {
    on_each_deployment(async |scene| {
        let mut value = scene.ordinary_value().await;
        value[0] = LATER_FORMAT;
        let (key, mut connection) = scene.key("ada");
        connection.set::<_, _, ()>(&key, &value).unwrap();

        for times in 0..3 {
            assert_eq!(scene.check_among_others("ada", times).await.0, Source::Fallback);
        }
        assert!(scene.errors() > 0);
        let ada = bucket("ada", stock(10)).fallback(Fallback::Local);
        assert_eq!(admitted(&scene.limiter, &ada, 20).await, 7);

        // Nor does the report of what the fallback admitted touch it.
        sleep(ms(1_200)).await;
        assert_eq!(connection.get::<_, Vec<u8>>(&key).unwrap(), value);
        assert_eq!(connection.pttl::<_, i64>(&key).unwrap(), -1);
        assert_eq!(scene.limiter.check(&bucket("bob", stock(10)), 1).await.source(), Source::Redis);
    })
    .await;
}

#[tokio::test]
async fn a_flipped_bit_anywhere_in_a_value_breaks_no_other_bucket() {
    on_each_deployment(async |scene| {
        // It has a count, the marks of a pause, and a receipt.
        let donor = bucket("donor", stock(10));
        scene.limiter.charge(&donor, 4).await;
        scene.limiter.pause(&donor, ms(60_000)).await;
        let (key, mut connection) = scene.key("donor");
        let value: Vec<u8> = connection.get(key).unwrap();
        for (index, bit) in (0..value.len()).flat_map(|index| [(index, 0x80), (index, 0x01)]) {
            let (client, mut damaged) = (format!("{index} {bit}"), value.clone());
            damaged[index] ^= bit;
            let (key, mut connection) = scene.key(&client);
            connection.set::<_, _, ()>(key, damaged).unwrap();
            let _ = scene.limiter.check(&bucket(&client, stock(10)), 1).await;
            scene.limiter.charge(&bucket(&client, stock(10)), 1).await;
            let beside = scene.limiter.check(&bucket(&format!("by {client}"), stock(10)), 1).await;
            assert_eq!((beside.source(), beside.used()), (Source::Redis, 1), "{client}");
        }
        let metrics = scene.metrics.render();
        assert!(!metrics.contains(r#"kind="other""#), "{metrics}");
    })
    .await;
}
