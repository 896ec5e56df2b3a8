//! Lends a few things out, first come first served, with a bound on those who wait.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use hushfire_host::sync::lock;

use crate::Error;

/// How long a request waits for its turn.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Queue<T> {
    line: Mutex<Line<T>>,
    size: usize,
    bound: usize,
}

struct Line<T> {
    /// The last is lent first, since its vCPU's caches are warm.
    idle: Vec<T>,
    waiting: VecDeque<(u64, SyncSender<T>)>,
    tickets: u64,
}

impl<T> Queue<T> {
    pub fn new(idle: Vec<T>, bound: usize) -> Self {
        let size = idle.len();
        Self { line: Mutex::new(Line { idle, waiting: VecDeque::new(), tickets: 0 }), size, bound }
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, Error> {
        let mut item = self.borrow()?;
        let result = work(&mut item);
        let mut line = lock(&self.line);
        match line.waiting.pop_front() {
            Some((_, next)) => next.send(item).expect("a waiter listens until it leaves the line"),
            None => line.idle.push(item),
        }
        Ok(result)
    }

    /// How many are at work, and how many wait.
    pub fn load(&self) -> (usize, usize) {
        let line = lock(&self.line);
        (self.size - line.idle.len(), line.waiting.len())
    }

    fn borrow(&self) -> Result<T, Error> {
        let mut line = lock(&self.line);
        if let Some(item) = line.idle.pop() {
            return Ok(item);
        } else if line.waiting.len() >= self.bound {
            return Err(Error::Busy);
        }
        let (ticket, (sender, turn)) = (line.tickets, sync_channel(1));
        line.tickets += 1;
        line.waiting.push_back((ticket, sender));
        drop(line);
        turn.recv_timeout(PATIENCE).or_else(|_| {
            lock(&self.line).waiting.retain(|(other, _)| *other != ticket);
            turn.try_recv().or(Err(Error::Busy))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn waiters_are_served_in_order_and_one_too_many_is_turned_away() {
        let queue = &Queue::new(vec![Vec::new()], 3);
        thread::scope(|scope| {
            let line_up = |_: &mut _| {
                for number in 1..=3 {
                    scope.spawn(move || queue.with(|served| served.push(number)).unwrap());
                    while queue.load() != (1, number) {
                        thread::yield_now();
                    }
                }
                assert!(matches!(queue.with(|_| ()), Err(Error::Busy)));
            };
            queue.with(line_up).unwrap();
        });
        assert_eq!(queue.with(|served| served.clone()).unwrap(), [1, 2, 3]);
    }
}
