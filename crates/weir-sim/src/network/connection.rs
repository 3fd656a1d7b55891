//! One connection: commands travel to Redis and run, and their replies travel back, in order.

use std::{collections::VecDeque, pin::pin, sync::Arc};

use fastrand::Rng;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    time::sleep_until,
};

use super::{Network, link::Link};
use crate::{
    history::{Call, Fate},
    redis::{self, Command, Reply},
    scenario::{LATEST_STRAY, TIMEOUT, Trouble},
    time::{Ms, Span},
};

struct Outbound {
    command: Command,
    sent: Span,
    arrives: Ms,
}

struct Inbound {
    reply: Reply,
    sent: Span,
    ran: Ms,
    arrives: Ms,
}

pub(super) struct Connection {
    network: Network,
    link: Arc<Link>,
    rng: Rng,
    opened: Ms,
    breaks_at: Ms,
    commands: VecDeque<Outbound>,
    replies: VecDeque<Inbound>,
    /// From the sending of a command that got `NOSCRIPT` to that reply's arrival.
    unknown_script: Option<Span>,
}

impl Connection {
    pub(super) fn new(network: Network, link: Arc<Link>) -> Self {
        let (rng, opened) = (network.state().rng.fork(), network.watch.now());
        let (breaks_at, commands, replies) = (link.next_cut(opened), [].into(), [].into());
        Self { network, link, rng, opened, breaks_at, commands, replies, unknown_script: None }
    }

    pub(super) async fn serve(mut self, mut socket: DuplexStream) {
        let (watch, mut input, mut output) = (self.network.watch, Vec::new(), Vec::new());
        let mut timer = pin!(sleep_until(watch.instant(self.breaks_at)));
        loop {
            input.reserve(4_096);
            tokio::select! {
                biased;
                read = socket.read_buf(&mut input) => match read {
                    Ok(1..) => self.send(&mut input, watch.now()),
                    _ => break,
                },
                () = &mut timer => {}
            }
            let now = watch.now();
            if now >= self.breaks_at {
                break;
            }
            self.run_arrived(now);
            if now >= self.breaks_at {
                break;
            }
            self.deliver(now, &mut output);
            if socket.write_all(&output).await.is_err() {
                break;
            }
            output.clear();
            timer.as_mut().reset(watch.instant(self.next_event()));
        }
        drop(socket);
        self.close().await;
    }

    fn next_event(&self) -> Ms {
        let command = self.commands.front().map(|command| command.arrives);
        let reply = self.replies.front().map(|reply| reply.arrives);
        command.into_iter().chain(reply).fold(self.breaks_at, Ms::min)
    }

    fn send(&mut self, input: &mut Vec<u8>, now: Ms) {
        let arrives = self.link.command_arrives(now, &mut self.rng);
        // What follows `NOSCRIPT` may be the same work again, so it dates from the first try.
        let first_try = self.unknown_script.filter(|trip| trip.to == now).map(|trip| trip.from);
        let (sent, mut rest) = (Span::new(first_try.unwrap_or(now), now), &input[..]);
        while let Some(command) = redis::parse(&mut rest) {
            self.commands.push_back(Outbound { command, sent, arrives });
        }
        input.drain(..input.len() - rest.len());
    }

    fn run_arrived(&mut self, now: Ms) {
        while self.commands.front().is_some_and(|command| command.arrives <= now) {
            let is_lossy =
                self.link.has(Trouble::Lossy, now) || self.link.has(Trouble::Strays, now);
            let breaks = is_lossy && self.rng.u8(..4) == 0;
            if breaks {
                self.breaks_at = now;
                if self.rng.bool() {
                    return;
                }
            }
            let Some(Outbound { command, sent, .. }) = self.commands.pop_front() else { return };
            let (reply, arrives) =
                (self.run(&command), self.link.reply_arrives(now, &mut self.rng));
            self.replies.push_back(Inbound { reply, sent, ran: now, arrives });
            if breaks {
                return;
            }
        }
    }

    fn run(&self, command: &Command) -> Reply {
        let (now, mut state) = (self.network.watch.now(), self.network.state());
        let reply =
            state.nodes[self.link.shard].run(command, self.network.started_at + now * 1_000);
        state.traffic.commands += 1;
        if let Reply::Error(error) = &reply
            && !["NOSCRIPT", "MOVED"].iter().any(|code| error.starts_with(code))
            && !error.ends_with("cluster support disabled")
        {
            state.traffic.errors.push((now, error.clone()));
        }
        reply
    }

    fn deliver(&mut self, now: Ms, output: &mut Vec<u8>) {
        while self.replies.front().is_some_and(|reply| reply.arrives <= now) {
            let Some(Inbound { reply, sent, ran, .. }) = self.replies.pop_front() else { return };
            reply.write_to(output);
            if matches!(&reply, Reply::Error(error) if error.starts_with("NOSCRIPT")) {
                let earlier = self.unknown_script.filter(|trip| trip.to == now);
                self.unknown_script = earlier.or(Some(Span::new(sent.from, now)));
            }
            self.network.state().traffic.replies.push((self.link.process, now));
            if now - sent.from >= TIMEOUT / 2 {
                self.record(sent, Fate::Slow { ran, answered: now });
            }
        }
    }

    /// Commands that are still on their way may run although nobody listens any more.
    async fn close(mut self) {
        let (watch, closed) = (self.network.watch, self.network.watch.now());
        for reply in &self.replies {
            self.record(reply.sent, Fate::ReplyLost { ran: reply.ran });
        }
        let lingers = self.link.has(Trouble::Strays, closed);
        let gets_through = lingers || self.rng.bool();
        let earliest = closed + if lingers { self.rng.u64(..LATEST_STRAY) } else { 0 };
        let restart = self.link.restarts_at.filter(|at| *at >= self.opened);
        while let Some(Outbound { command, sent, arrives }) = self.commands.pop_front() {
            let ran = arrives.max(earliest).max(watch.now());
            if !gets_through || restart.is_some_and(|at| at <= ran) {
                self.record(sent, Fate::NeverRan);
                continue;
            }
            watch.until(ran).await;
            self.run(&command);
            self.record(sent, Fate::Stray { ran });
        }
    }

    fn record(&self, sent: Span, fate: Fate) {
        let call = Call { process: self.link.process, shard: self.link.shard, sent, fate };
        self.network.state().traffic.mishaps.push(call);
    }
}
