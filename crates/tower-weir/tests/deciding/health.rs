//! Whatever sends decisions to the fallback shows in the health, the log and the metrics.

use metrics_exporter_prometheus::PrometheusBuilder;
use tower_weir::{Bucket, Fallback, Source, StoreError, operations::NodeHealth};
use weir_testkit::{Cluster, Fault, Links, Log, Server, eventually, wait_until};

use crate::support::*;

fn errors_of(kind: &str) -> String {
    format!(r#"weir_redis_errors_total{{kind="{kind}"}}"#)
}

fn take_from_its_primary(cluster: &Cluster, slot: usize) {
    // Gossip can bring the slot back to a node until its primary has dropped it.
    wait_until("no node knows a primary for the slot", || {
        let forgets = |node: &&Server| {
            node.try_query::<()>(&["CLUSTER", "DELSLOTS", &slot.to_string()]).is_ok()
        };
        cluster.nodes.iter().filter(forgets).count() == 0
    });
}

#[tokio::test]
async fn a_slot_with_no_primary_is_unhealthy_with_the_cause_until_it_has_one() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (log, cluster) = (Log::capture(), Cluster::start());
    let limiter = patient(cluster.url()).build().unwrap();
    let (orphan, served) = (bucket("orphan", stock(5)), bucket("served", stock(5)));
    let tag = limiter.digest(&orphan.identity());
    let (slot, shard) = (cluster.slot_of(&tag), cluster.shard_of(&tag));
    take_from_its_primary(&cluster, slot);

    assert_eq!(limiter.check(&orphan, 1).await.source(), Source::Fallback);
    assert_eq!(admitted(&limiter, &orphan, 10).await, 4);
    let is_served = async || limiter.check(&served, 0).await.source() == Source::Redis;
    eventually("Redis decides for other slots", is_served).await;
    // Long enough for several looks at the slot map, which must not each be logged.
    tokio::time::sleep(ms(3_000)).await;

    let health = limiter.health();
    assert!(!health.is_healthy(), "{health:?}");
    assert_eq!(health.error().map(StoreError::kind), Some("clusterdown"));
    let causes = health.nodes().iter().filter_map(NodeHealth::error).map(StoreError::kind);
    assert_eq!(causes.collect::<Vec<_>>(), ["clusterdown"]);
    assert_eq!(health.nodes().iter().filter(|node| node.is_up()).count(), 3);
    assert_eq!(log.count("WARN"), 1, "{}", log.text());
    assert!(recorder.handle().render().contains(&errors_of("clusterdown")));
    let strict = Bucket::new("strict", orphan.identity(), stock(5)).unwrap();
    let strict = strict.overdraft(5).fallback(Fallback::Deny);
    assert!(limiter.check(&strict, 1).await.is_unavailable(), "nothing is overdrawn there");

    cluster.nodes[shard].run(&format!("CLUSTER ADDSLOTS {slot}"));
    cluster.wait_until_ok();
    eventually("it is healthy", async || limiter.health().is_healthy()).await;
    assert_eq!((limiter.health().error(), limiter.health().nodes().len()), (None, 3));
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&limiter, &orphan).await, 5);
}

#[tokio::test]
async fn a_fallback_that_opens_no_breaker_still_shows_for_a_while() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (log, cluster) = (Log::capture(), Cluster::start());
    let links = Links::to(&cluster);
    let (limiter, bucket) = (ready(on(links.url()).timeout(ms(400))).await, bucket("a", stock(5)));
    assert_eq!(limiter.check(&bucket, 1).await.source(), Source::Redis);
    assert!(limiter.health().is_healthy() && limiter.health().error().is_none());

    links.set(Fault::Delay(ms(800)));
    assert_eq!(limiter.check(&bucket, 1).await.source(), Source::Fallback);
    links.set(Fault::None);

    let health = limiter.health();
    assert!(!health.is_healthy(), "{health:?}");
    assert_eq!(health.error().map(StoreError::kind), Some("timeout"));
    assert!(recorder.handle().render().contains(&errors_of("timeout")));
    eventually("it is healthy", async || limiter.health().is_healthy()).await;
    assert_eq!(limiter.health().error(), None);
    assert_eq!(log.count("WARN"), 1, "{}", log.text());
}
