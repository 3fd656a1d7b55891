//! What requests leave for later ones, on a stack for each thread, so that cores share no lock.

use std::{
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use parking_lot::Mutex;

static THREADS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));

/// A thread whose stack is empty takes from the others. So they hold about as much as was in use at once.
pub(super) struct Stacks<T>(Box<[Stack<T>]>);

/// In a cache line of its own.
#[repr(align(128))]
struct Stack<T>(Mutex<Vec<T>>);

impl<T> Stacks<T> {
    pub(super) fn new() -> Self {
        Self::for_threads(thread::available_parallelism().map_or(1, NonZero::get))
    }

    fn for_threads(threads: usize) -> Self {
        Self((0..threads).map(|_| Stack(Mutex::default())).collect())
    }

    fn own(&self) -> usize {
        THREAD.with(|thread| thread % self.0.len())
    }

    pub(super) fn push(&self, item: T) {
        self.push_within(usize::MAX, item);
    }

    /// Drops the item if the thread's stack has `most` already.
    pub(super) fn push_within(&self, most: usize, item: T) {
        let mut stack = self.0[self.own()].0.lock();
        if stack.len() < most {
            stack.push(item);
        }
    }

    pub(super) fn pop(&self) -> Option<T> {
        let (before, from_own) = self.0.split_at(self.own());
        from_own.iter().chain(before).find_map(|stack| stack.0.lock().pop())
    }

    pub(super) fn take_where(&self, mut is_wanted: impl FnMut(&mut T) -> bool) -> Vec<T> {
        let mut taken = Vec::new();
        for stack in &self.0 {
            taken.extend(stack.0.lock().extract_if(.., &mut is_wanted));
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn a_thread_gets_its_own_latest_first_and_then_the_others() {
        let stacks = Stacks::for_threads(1_000);
        (1..=4).for_each(|item| stacks.push_within(3, item));
        thread::scope(|scope| _ = scope.spawn(|| (4..=6).for_each(|item| stacks.push(item))));
        let mut taken = stacks.take_where(|item| *item % 3 == 2);
        taken.sort_unstable();
        assert_eq!(taken, [2, 5]);
        assert_eq!(iter::from_fn(|| stacks.pop()).collect::<Vec<_>>(), [3, 1, 6, 4]);
    }
}
