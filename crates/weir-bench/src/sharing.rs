//! Who gets a shared limit when it is short: four instances on a Cluster, for a rate and for places.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{sync::Mutex, task::JoinSet, time::sleep};
use tower_weir::{Bucket, Check, Identity, Limiter, Quota, Source};
use weir_testkit::{Cluster, Served, Traffic};

use crate::{Plan, report::Report, weir};

/// What each quota lets through in a second.
const CAPACITY: f64 = 100.0;
const FLOOD: f64 = 20.0 * CAPACITY;
/// How long a request holds its place, give or take half.
const WORK: Duration = Duration::from_secs(1);
const QUOTAS: [(&str, Quota); 2] =
    [("100/s", Quota::per_second(100)), ("100 places", Quota::concurrent(100))];

#[derive(Clone, Copy)]
struct Client {
    per_second: f64,
    weight: u16,
    priority: Option<u8>,
    has_ever_new_keys: bool,
    /// Where a share is under two places, only such a client stays within it.
    sends_one_at_a_time: bool,
}

/// The first `floods` clients are judged against each other, and the rest must pass.
struct Case {
    title: &'static str,
    floods: usize,
    clients: Vec<Client>,
}

fn sending(per_second: f64) -> Client {
    Client {
        per_second,
        weight: 1,
        priority: None,
        has_ever_new_keys: false,
        sends_one_at_a_time: false,
    }
}

fn cases() -> [Case; 6] {
    let case = |title, floods: &[Client], others: &[Client]| Case {
        title,
        floods: floods.len(),
        clients: [floods, others].concat(),
    };
    let new_keys = Client { priority: Some(0), has_ever_new_keys: true, ..sending(FLOOD) };
    let paid = Client { priority: Some(1), ..sending(CAPACITY / 4.0) };
    [
        case("one flood", &[sending(FLOOD)], &[sending(2.0); 10]),
        case(
            "fifty floods",
            &[sending(FLOOD); 50],
            &[Client { sends_one_at_a_time: true, ..sending(0.25) }; 40],
        ),
        case("floods of three sizes", &[sending(200.0), sending(1_000.0), sending(3_000.0)], &[]),
        case("weights 1 and 3", &[sending(FLOOD), Client { weight: 3, ..sending(FLOOD) }], &[]),
        case("one client alone", &[sending(FLOOD)], &[]),
        case("a higher priority beside ever new keys", &[new_keys], &[paid]),
    ]
}

pub(crate) async fn measure(plan: Plan, report: &mut Report) -> Result<()> {
    let (cluster, mut fleet) = (Cluster::start(), Vec::new());
    for _ in 0..4 {
        let limiter = weir::on(&cluster.url()).build()?;
        limiter.ready(Duration::from_secs(10)).await?;
        fleet.push(limiter);
    }
    let traffic = Traffic { run_up: Duration::from_secs(5), counted: plan.turn * plan.rounds };
    for (number, case) in cases().iter().enumerate() {
        for (kind, (name, quota)) in QUOTAS.into_iter().enumerate() {
            eprintln!("{name}, {}", case.title);
            let shared =
                Bucket::new(&format!("shared-{number}-{kind}"), Identity::global(), quota)?;
            let served = offer(&fleet, traffic, &shared, &case.clients).await;
            judge(&format!("{name}, {}", case.title), case, &served, report);
        }
    }
    Ok(())
}

/// Each client sticks to one instance.
async fn offer(
    fleet: &[Limiter],
    traffic: Traffic,
    shared: &Bucket,
    clients: &[Client],
) -> Vec<Served> {
    let mut running = JoinSet::new();
    for (index, client) in clients.iter().copied().enumerate() {
        let (limiter, shared) = (fleet[index % fleet.len()].clone(), shared.clone());
        let (own_key, turn) = (Identity::new(index.to_string()), Arc::new(Mutex::new(())));
        let request = move |number: u64| {
            let key = match client.has_ever_new_keys {
                true => Identity::new(format!("{index}-{number}")),
                false => own_key,
            };
            let check = Check::new(shared.clone(), 1).fair_by(key).weight(client.weight);
            let check = client.priority.into_iter().fold(check, |it, own| it.priority(own, 1));
            let (limiter, turn) = (limiter.clone(), turn.clone());
            async move {
                let _turn = if client.sends_one_at_a_time { Some(turn.lock().await) } else { None };
                serve(limiter, check).await
            }
        };
        running.spawn(async move {
            (index, traffic.offer(client.per_second, index as u64, request).await)
        });
    }
    let mut served = running.join_all().await;
    served.sort_by_key(|(index, _)| *index);
    served.into_iter().map(|(_, served)| served).collect()
}

async fn serve(limiter: Limiter, check: Check) -> bool {
    let verdict = limiter.check_all([check]).await;
    assert_ne!(verdict.decisions()[0].source(), Source::Fallback, "Redis did not decide");
    if verdict.is_allowed() {
        sleep(WORK.mul_f64(0.5 + fastrand::f64())).await;
    }
    verdict.is_allowed()
}

fn judge(title: &str, case: &Case, served: &[Served], report: &mut Report) {
    let mut find = |what: &str, target, least: f64, part: f64| {
        let measured = format!("{:.1}%", part * 100.0);
        report.find(&format!("{title}: {what}"), target, measured, part >= least);
    };
    let (floods, others) = served.split_at(case.floods);
    if !others.is_empty() {
        find("the others pass", "≥ 99%", 0.99, Served::sum(others).part());
    } else if floods.len() > 1 {
        let shares = floods.iter().zip(&case.clients);
        let shares = shares.map(|(flood, client)| flood.passed / f64::from(client.weight));
        let (least, most) = (shares.clone().fold(f64::MAX, f64::min), shares.fold(0.0, f64::max));
        find("the least share against the most", "≥ 90%", 0.9, least / most);
    }
    find("the limit is used", "≥ 95%", 0.95, Served::sum(served).passed / CAPACITY);
}
