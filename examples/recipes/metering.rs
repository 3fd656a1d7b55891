//! The guides' code for true costs, places, billing months and pauses.

mod settling {
    use std::time::Duration;

    use crate::support::*;
    recipe!("settling");

    #[tokio::test]
    async fn short_answers_cost_less_than_the_estimate_and_a_long_one_makes_debt() {
        let (_cluster, limiters) = two_instances().await;
        let apps = limiters.clone().map(|limiter| app(limiter).unwrap());
        let prompt = |words| {
            let request = from(1).method("POST").uri("/generate");
            request.header("authorization", "Bearer a").body("a ".repeat(words))
        };
        for _ in 0..20 {
            assert_eq!(send(&apps[0], prompt(1)).await.status(), 200);
        }
        assert_eq!(send(&apps[0], prompt(160)).await.status(), 200);
        limiters[0].flush(Duration::from_secs(30)).await.unwrap();
        // 1,800 are used, so the next estimate fits once a day's 1,000 are back.
        let wait = retry_after(&send(&apps[1], prompt(1)).await);
        assert!((86_320..=86_400).contains(&wait.as_secs()), "{wait:?}");
    }
}

mod reading {
    use std::time::Duration;

    use crate::support::*;
    recipe!("reading-the-cost-from-the-response");

    #[tokio::test]
    async fn the_cost_in_the_body_is_charged_for_all_instances() {
        let (_cluster, limiters) = two_instances().await;
        let api = Router::new().fallback(async |body: String| body);
        let apps = limiters.clone().map(|limiter| metered(api.clone(), limiter).unwrap());
        let ask = |cost: u64| {
            let usage = format!(r#"{{"usage":{{"total_tokens":{cost}}}}}"#);
            from(1).header("authorization", "Bearer a").body(usage)
        };
        for cost in [10, 10, 10, 10, 10, 10, 900] {
            let response = send(&apps[0], ask(cost)).await;
            assert_eq!(response.status(), 200);
            axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        }
        limiters[0].flush(Duration::from_secs(30)).await.unwrap();
        assert_eq!(send(&apps[1], ask(1)).await.status(), 429);
    }
}

mod in_flight {
    use crate::support::*;
    recipe!("requests-in-flight");

    #[tokio::test]
    async fn responses_and_jobs_share_five_places() {
        let (_cluster, limiters) = two_instances().await;
        let apps = limiters.clone().map(|limiter| app(limiter).unwrap());
        let report =
            async |n: usize| send(&apps[n % 2], from(1).uri("/report").body(String::new())).await;
        let unread = futures_util::future::join_all((0..4).map(report)).await;
        assert!(unread.iter().all(|response| response.status() == 200));
        let job = async {
            assert_eq!(report(1).await.status(), 429);
            assert!(!run_job(&limiters[1], async { unreachable!() }).await.unwrap());
        };
        assert!(run_job(&limiters[0], job).await.unwrap());
        assert_eq!(report(0).await.status(), 200);
    }
}

mod billing {
    use crate::support::*;
    recipe!("billing-months");

    #[tokio::test]
    async fn usage_goes_by_each_client_s_own_month() {
        let (_cluster, [limiter, other]) = two_instances().await;
        let policy = policy().unwrap();
        let mut days_to_go = Vec::new();
        for day in [1, 15] {
            let request = from(1).header("authorization", format!("Bearer {day}"));
            let (request, ()) =
                request.extension(SignedUp(2026, 1, day)).body(()).unwrap().into_parts();
            limiter.charge(policy.checks(&request).unwrap()[0].bucket(), 1_200).await;
            let text = usage(&other, &policy, &request).await.unwrap();
            let days = text.strip_prefix("1200 used, 200 over, ").expect(&text);
            days_to_go.push(days.trim_end_matches(" days to go").parse::<u64>().unwrap());
        }
        assert!((13..=18).contains(&days_to_go[0].abs_diff(days_to_go[1])), "{days_to_go:?}");
    }
}

mod vendor {
    use std::time::Instant;

    use tower_weir::{Identity, Quota};

    use crate::support::*;
    recipe!("a-vendor's-retry-after");

    #[tokio::test]
    async fn no_worker_calls_during_the_pause_and_all_get_their_answer() {
        let (_cluster, limiters) = two_instances().await;
        let quota = Quota::per_second(1).burst(1);
        let vendor = Bucket::new("vendor", Identity::global(), quota).unwrap();
        let (calls, pause) = (std::sync::Mutex::new(Vec::new()), Duration::from_secs(3));
        let call = async || {
            let mut calls = calls.lock().unwrap();
            calls.push(Instant::now());
            if calls.len() == 1 { Err(pause) } else { Ok(()) }
        };
        let workers = (0..3).map(|n| call_vendor(&limiters[n % 2], &vendor, &call));
        assert_eq!(futures_util::future::join_all(workers).await, [Some(()); 3]);
        let calls = calls.into_inner().unwrap();
        assert!(calls.len() == 4 && calls[1] - calls[0] >= pause, "{calls:?}");
    }
}
