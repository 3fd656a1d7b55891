//! Putting the requests of several logs, each a little out of order, into the order of their times.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use tower_weir::internal::replay::Asked;

/// A line is put in its place if it is no further from it than this many lines.
const HELD: usize = 100_000;

/// Whose turn it is to be read from.
pub(super) struct Turns {
    /// The logs that have more lines, by the earliest of their last three times. One wrong date then holds up no log.
    waiting: BinaryHeap<Reverse<(Duration, usize)>>,
    last_times: Vec<[Duration; 2]>,
}

impl Turns {
    pub(super) fn new(logs: usize) -> Self {
        let waiting = (0..logs).map(|log| Reverse((Duration::ZERO, log))).collect();
        Self { waiting, last_times: vec![[Duration::ZERO; 2]; logs] }
    }

    /// It has another turn only if a line of it is noted.
    pub(super) fn next_log(&mut self) -> Option<usize> {
        self.waiting.pop().map(|Reverse((_, log))| log)
    }

    pub(super) fn note_line(&mut self, log: usize, time: Duration) {
        let [before, last] = self.last_times[log];
        self.last_times[log] = [last, time];
        self.waiting.push(Reverse((before.min(last).min(time), log)));
    }
}

/// The last requests, by their times and their numbers.
#[derive(Default)]
pub(super) struct Schedule {
    held: BTreeMap<(Duration, u64), Asked>,
    count: u64,
}

impl Schedule {
    /// Gives the earliest, once enough are held.
    pub(super) fn add(&mut self, time: Duration, asked: Asked) -> Option<(Duration, Asked)> {
        self.count += 1;
        self.held.insert((time, self.count), asked);
        if self.held.len() > HELD { self.take() } else { None }
    }

    pub(super) fn take(&mut self) -> Option<(Duration, Asked)> {
        self.held.pop_first().map(|((time, _), asked)| (time, asked))
    }
}
