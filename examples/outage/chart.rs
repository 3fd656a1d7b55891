//! One bar a second.

use tower_weir::{Decision, Source};

const REQUESTS_A_CELL: usize = 15;
const CELLS: [&str; 4] = ["█", "▓", "▒", "░"];

/// Allowed by Redis, allowed by the fallback, denied by the fallback, denied by Redis.
#[derive(Default)]
pub(crate) struct Second([usize; 4]);

impl Second {
    pub(crate) fn count(&mut self, decision: &Decision) {
        self.0[match (decision.is_allowed(), decision.source() == Source::Fallback) {
            (true, false) => 0,
            (true, true) => 1,
            (false, true) => 2,
            (false, false) => 3,
        }] += 1;
    }

    pub(crate) fn draw(&self, second: u32, shards_up: usize) {
        let cells = CELLS.iter().zip(self.0);
        let bar: String =
            cells.map(|(cell, count)| cell.repeat(count.div_ceil(REQUESTS_A_CELL))).collect();
        let [a, b, c, d] = self.0;
        println!("{second:>3} {shards_up:>6} {:>7} {:>6} {:>8}  {bar}", a + b, c + d, b + c);
    }
}

pub(crate) fn legend() {
    let [a, b, c, d] = CELLS;
    println!("{a} allowed  {b} allowed by fallback  {c} denied by fallback  {d} denied\n");
    println!("  s shards allowed denied fallback");
}
