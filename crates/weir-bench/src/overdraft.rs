//! What goes through the outbox, overdrafts and settlements, against the plain design.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tower_weir::Quota;
use weir_testkit::Server;

use crate::{
    Plan,
    load::{self, Contender, IN_FLIGHT, Turn},
    plain::{self, Plain},
    report::{Report, Target, time},
    store::{self, MANY, ROOMY},
    weir::{self, Settling, Weir},
};

pub(crate) const OVERDRAFT: u64 = 1_000;
/// No whole token comes back within a turn, so what Redis holds can be counted exactly.
const SLOW: Quota = Quota::per_minute(1).burst(5_000_000);
/// Tokens are gathered for most of a second, so at first nothing is being paid.
const RUN_UP: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(30);

/// Reads the stored format, and so does not rest on the limiter's word.
const TOKENS_HELD: &str = "
local sum = 0
for _, key in ipairs(redis.call('KEYS', 'weir:*:api~2')) do
  sum = sum + struct.unpack('>I6', redis.call('GET', key), 19)
end
return sum";

/// Sends a request to the client of rank k with a chance of about 1 / k.
#[derive(Clone)]
struct Zipf<C>(C);

impl<C: Contender> Contender for Zipf<C> {
    fn decide(&mut self, _: usize) -> impl Future<Output = Result<bool>> + Send {
        let rank = (MANY as f64 + 1.0).powf(fastrand::f64()) as usize;
        self.0.decide(rank.min(MANY) - 1)
    }
}

/// A server of our own, which is emptied for each turn.
struct Audit {
    server: Server,
    tokens: Cell<u64>,
    longest_flush: Cell<Duration>,
}

impl Audit {
    fn new() -> Self {
        Self { server: Server::start(), tokens: Cell::default(), longest_flush: Cell::default() }
    }

    /// Fails unless, after `flush`, Redis holds every token that was spent.
    async fn turn<C: Contender>(
        &self,
        url: &str,
        (clients, in_flight): (usize, usize),
        spread: impl Fn(Weir) -> C,
        plan: Plan,
    ) -> Result<Turn> {
        let mut redis = plain::single(&self.server.url()).await?;
        redis::cmd("FLUSHALL").exec_async(&mut redis).await?;
        let weir = Weir::new(weir::on(url), SLOW, clients, true).await?;
        let (limiter, contender) = (weir.limiter.clone(), spread(weir));

        let run_up = load::run(&contender, in_flight, clients, RUN_UP).await?;
        let run = load::run(&contender, in_flight, clients, plan.turn);
        let turn = store::with_redis_cpu(std::slice::from_ref(&self.server), run).await?;
        let ended = Instant::now();
        limiter.flush(PATIENCE).await?;
        self.longest_flush.set(self.longest_flush.get().max(ended.elapsed()));

        let spent = run_up.decisions + turn.decisions;
        let held: u64 = redis::cmd("EVAL").arg(TOKENS_HELD).arg(0).query_async(&mut redis).await?;
        ensure!(held == spent, "{spent} tokens were spent, and Redis holds {held}");
        self.tokens.set(self.tokens.get() + spent);
        Ok(turn)
    }

    fn report(&self, what: &str, report: &mut Report) {
        let (tokens, flush) = (self.tokens.get(), time(self.longest_flush.get().as_secs_f64()));
        report.find(what, "every one", format!("all {tokens}; the longest `flush` {flush}"), true);
    }
}

fn overdrawing(weir: Weir) -> Weir {
    weir.with_overdraft(OVERDRAFT)
}

/// The plain design has no settlements, so it only checks.
pub(crate) async fn settlements(plan: Plan, report: &mut Report) -> Result<()> {
    let (audit, servers) = (Audit::new(), [Server::start()]);
    let plain = Plain::new(plain::single(&servers[0].url()).await?, ROOMY, MANY, true).await?;
    let (title, url) = ("100,000 keys, each check settled", audit.server.url());
    let ours = || audit.turn(&url, (MANY, IN_FLIGHT), Settling, plan);
    let theirs = || store::with_redis_cpu(&servers, load::run(&plain, IN_FLIGHT, MANY, plan.turn));
    let rounds = load::interleave(title, plan, ours, theirs).await?;
    report.compare(title, "plain", Target::AtLeast(0.5), rounds);
    audit.report("Tokens in Redis after `flush`, settlements", report);
    Ok(())
}

pub(crate) async fn many_keys(plan: Plan, report: &mut Report) -> Result<()> {
    let (audit, servers) = (Audit::new(), [Server::start()]);
    let (url, load) = (audit.server.url(), (MANY, IN_FLIGHT));
    let even = Plain::new(plain::single(&servers[0].url()).await?, ROOMY, MANY, true).await?;
    let skewed = Zipf(even.clone());

    let title = "100,000 keys with overdraft, even";
    let ours = || audit.turn(&url, load, overdrawing, plan);
    let theirs = || store::with_redis_cpu(&servers, load::run(&even, IN_FLIGHT, MANY, plan.turn));
    let rounds = load::interleave(title, plan, ours, theirs).await?;
    report.compare(title, "plain", Target::AtLeast(8.0), rounds);

    let title = "100,000 keys with overdraft, Zipf";
    let ours = || audit.turn(&url, load, |weir| Zipf(overdrawing(weir)), plan);
    let theirs = || store::with_redis_cpu(&servers, load::run(&skewed, IN_FLIGHT, MANY, plan.turn));
    let rounds = load::interleave(title, plan, ours, theirs).await?;
    report.compare(title, "plain", Target::AtLeast(15.0), rounds);

    audit.report("Tokens in Redis after `flush`, 100,000 keys", report);
    Ok(())
}

pub(crate) async fn far_away(plan: Plan, report: &mut Report) -> Result<()> {
    let (audit, server) = (Audit::new(), Server::start());
    let (our_link, their_link) = (store::far(&audit.server), store::far(&server));
    let (url, clients) = (our_link.url(), store::FEW);
    let plain = Plain::new(plain::single(&their_link.url()).await?, ROOMY, clients, true).await?;

    let title = "One request at a time with overdraft, Redis 2 ms away";
    let ours = || audit.turn(&url, (clients, 1), overdrawing, plan);
    let theirs = || load::run(&plain, 1, clients, plan.turn);
    let rounds = load::interleave(title, plan, ours, theirs).await?;
    report.compare(title, "plain", Target::P99AtMost(0.01), rounds);
    audit.report("Tokens in Redis after `flush`, 2 ms away", report);
    Ok(())
}
