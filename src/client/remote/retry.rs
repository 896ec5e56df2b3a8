//! When to try elsewhere, or again. Only for what may be done twice: a look-up, a handshake, or a
//! sessionless call, which has no outside effects and which the host could replay anyway.

use std::thread;
use std::time::{Duration, Instant};

use rand_core::Rng;

use crate::{Error, TransportError, rng};

/// The mean pause before each further round. A balancer's next node is worth trying at once.
const PAUSES_MS: [u32; 5] = [0, 10, 50, 200, 800];
/// What a balancer may take to give up on a silent node.
const GRACE: Duration = Duration::from_secs(15);

/// Goes on to the next node only if one gave no answer: a failed check is never passed over.
pub fn first_success<Node, T>(
    nodes: impl Iterator<Item = Node>,
    mut attempt: impl FnMut(Node) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut failures = Vec::new();
    for node in nodes {
        match attempt(node) {
            Err(Error::Transport(error)) => failures.push(error),
            result => return result,
        }
    }
    let rank = |it: &TransportError| (matches!(it, TransportError::Busy(_)), is_passing(it));
    let most_hopeful = failures.into_iter().max_by_key(rank);
    Err(most_hopeful.map_or_else(|| Error::input("no node was named"), Error::from))
}

/// Repeats `round` while its failure may pass, but not once it has had its `timeout`.
///
/// A full queue is such a failure only in a fleet, where the next node's may be empty.
pub fn persist<T>(
    is_fleet: bool,
    timeout: Duration,
    mut round: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    let start = Instant::now();
    for pause in PAUSES_MS {
        match round() {
            Err(Error::Transport(error))
                if (is_passing(&error) || is_fleet && matches!(error, TransportError::Busy(_)))
                    && start.elapsed() < timeout.saturating_add(GRACE) => {}
            result => return result,
        }
        // Callers that have failed together are not to return together.
        let micros = pause * (500 + rng().next_u32() % 1000);
        thread::sleep(Duration::from_micros(micros.into()));
    }
    round()
}

fn is_passing(error: &TransportError) -> bool {
    use TransportError::{Connection, Misdirected, Replaced, Unavailable};
    matches!(error, Connection(_) | Unavailable(_) | Misdirected | Replaced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_may_pass_is_retried() {
        let rounds = |is_fleet, error: fn() -> Error| {
            let mut count = 0;
            let _ = persist(is_fleet, Duration::ZERO, || {
                count += 1;
                if count < 3 { Err(error()) } else { Ok(()) }
            });
            count
        };
        let busy = || TransportError::Busy(String::new()).into();
        assert_eq!([rounds(true, busy), rounds(false, busy)], [3, 1]);
        assert_eq!(rounds(false, || TransportError::Unavailable(String::new()).into()), 3);
        assert_eq!(rounds(true, || TransportError::Refused(String::new()).into()), 1);
        assert_eq!(rounds(true, || Error::Release), 1);
    }
}
