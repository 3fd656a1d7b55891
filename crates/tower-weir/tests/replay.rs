//! A replay, held against a limiter that is given the same requests as they come.

use std::{net::SocketAddr, time::Duration};

use http::{StatusCode, request::Parts};
use tower_weir::{
    Limiter, Policy,
    config::PolicyConfig,
    internal::replay::{Finding, Need, Replay, Whole},
};

const START: Duration = Duration::from_secs(1_800_000_000);

fn policy(config: &str) -> Policy {
    toml::from_str::<PolicyConfig>(config).unwrap().builder().unwrap().build().unwrap()
}

fn request(client: u8) -> Parts {
    let request = http::Request::get(if client.is_multiple_of(2) { "/login" } else { "/" });
    request.extension(SocketAddr::from(([192, 0, 2, client], 1))).body(()).unwrap().into_parts().0
}

/// Milliseconds and clients, in bursts.
fn traffic(seed: u64) -> Vec<(u64, u8)> {
    let (mut random, mut time) = (fastrand::Rng::with_seed(seed), 0);
    let next = |_| {
        time += if random.u8(..20) == 0 { random.u64(..9_000) } else { random.u64(..3) * 50 };
        (time, random.u8(1..20).min(random.u8(1..20)))
    };
    (0..1_500).map(next).collect()
}

fn replayed(config: &str, traffic: &[(u64, u8)], status: Option<StatusCode>) -> Vec<Finding> {
    let mut replay = Replay::new(policy(config));
    for (time, client) in traffic {
        let asked = replay.ask(&request(*client), status, &Whole);
        replay.decide(&asked, START + Duration::from_millis(*time), |_, _| {});
    }
    replay.findings()
}

#[tokio::test(start_paused = true)]
async fn it_admits_what_a_limiter_admits() {
    let config = "
        [[limit]]\nname = 'all'\nrate = '8/s'\nburst = 30\nkey = 'global'
        [[limit]]\nname = 'each'\nrate = '20/min'\ncost = 2\noverrides.'192.0.2.1'.rate = '5/s'
        [[limit]]\nname = 'login'\nrate = '1/5s'\npaths = '/login'\nmode = 'shadow'";
    let banning = "[[limit]]\nname = 'all'\nrate = '1/s'\nburst = 2\nban = { after = 3, within = '5s', for = '20s' }";
    for (seed, config) in [(0, config), (1, config), (2, banning), (3, banning)] {
        let (limiter, policy, traffic) = (Limiter::in_memory(), policy(config), traffic(seed));
        let (started, mut admitted) = (tokio::time::Instant::now(), 0);
        for (time, client) in &traffic {
            tokio::time::advance(Duration::from_millis(*time) - started.elapsed()).await;
            admitted += u64::from(
                limiter.check_all(policy.checks(&request(*client)).unwrap()).await.is_allowed(),
            );
        }
        assert!((100..1_400).contains(&admitted));
        assert_eq!(replayed(config, &traffic, None)[0].allowed, admitted, "seed {seed}");
    }
}

#[test]
fn a_suggested_quota_spares_its_share_and_one_token_less_does_not() {
    for (seed, refill, ratio) in
        [(0, "smooth", 1), (1, "smooth", 3), (2, "window", 1), (3, "window", 2)]
    {
        let with = |tokens: u64| {
            let limit = format!(
                "name = 'a'\nrate = '{tokens}/10s'\nrefill = '{refill}'\nburst = {}",
                tokens * ratio
            );
            replayed(&format!("[[limit]]\n{limit}"), &traffic(seed), None).remove(0)
        };
        for share in [0.5, 0.9, 1.0] {
            let tokens = with(2).quota_that_spares(share).unwrap().tokens();
            let spared = |it: Finding| (it.clients - it.denied_clients) as f64 / it.clients as f64;
            assert!(
                spared(with(tokens)) >= share && spared(with(tokens - 1)) < share,
                "{seed} {share} {tokens}"
            );
        }
    }
}

#[test]
fn waits_and_refunds_count_and_a_limit_that_needs_more_is_left_out() {
    let counts = |more: &str| {
        let limits = format!(
            "[[limit]]\nname = 'a'\nrate = '2/s'\n{more}\n[[limit]]\nname = 'b'\nconcurrent = 1"
        );
        let found = replayed(&limits, &[(0, 1); 10], Some(StatusCode::BAD_GATEWAY));
        assert_eq!((found[1].unjudged, found[1].lacking.clone()), (10, Some(Need::Place)));
        (found[0].allowed, found[0].denied)
    };
    assert_eq!(["", "max_wait = '2s'", "refund_on = '5xx'"].map(counts), [(2, 8), (6, 4), (10, 0)]);
}
