//! The way between callers and the monitor, on which messages are lost, repeated and overtaken.

use hushfire_protocol::mailbox::Operation;

use crate::callers::{Callers, Message};
use crate::scene::Scene;
use crate::tally::{Fault, Outcome, Tally};

/// How far back the host reaches for a message to repeat.
const MEMORY: usize = 32;

#[derive(Default)]
pub struct Network {
    sent: Vec<Message>,
    /// Each with the number of messages that had been sent when it was held back.
    held: Vec<(Message, usize)>,
    last_reply: Vec<u8>,
}

impl Network {
    /// The next request for the monitor, and the fault that it is, if any.
    ///
    /// If the request that is `interrupted` is repeated now, its two copies race.
    pub fn next(
        &mut self,
        callers: &mut Callers,
        interrupted: Option<&Message>,
        scene: &mut Scene,
        tally: &mut Tally,
    ) -> (Message, Option<Fault>) {
        if let Some(message) = interrupted.filter(|_| scene.strikes(2)) {
            return (message.clone(), Some(Fault::Repeated));
        }
        if !self.sent.is_empty() && scene.strikes(8) {
            let reach = if scene.dice.bool() { 2 } else { MEMORY };
            let index = scene.dice.usize(self.sent.len().saturating_sub(reach)..self.sent.len());
            return (self.sent[index].clone(), Some(Fault::Repeated));
        }
        let overtaken = self.held.iter().position(|it| it.1 < self.sent.len());
        let (message, fault) = match overtaken.filter(|_| scene.strikes(4)) {
            Some(index) => (self.held.swap_remove(index).0, Some(Fault::Reordered)),
            None => loop {
                let message = callers.next_message(scene);
                if message.operation == Operation::LoadFunction && scene.strikes(2) {
                    break (callers.forged_function(), Some(Fault::Forged));
                } else if scene.strikes(40) {
                    tally.add(&[Fault::Dropped], Outcome::Unanswered);
                } else if scene.strikes(12) {
                    self.held.push((message, self.sent.len()));
                } else {
                    break (message, None);
                }
            },
        };
        self.sent.push(message.clone());
        (message, fault)
    }

    /// What a caller gets for `reply`, and the fault that this is, if any.
    pub fn carry(&mut self, reply: &[u8], scene: &mut Scene) -> (Option<Vec<u8>>, Option<Fault>) {
        let earlier = std::mem::replace(&mut self.last_reply, reply.into());
        let mut reply = reply.to_vec();
        if reply.is_empty() || !scene.strikes(16) {
            return (Some(reply), None);
        }
        match scene.dice.u8(..3) {
            0 => (None, Some(Fault::Dropped)),
            1 => (Some(earlier), Some(Fault::Reordered)),
            _ => {
                let index = scene.dice.usize(..reply.len());
                reply[index] ^= 1;
                (Some(reply), Some(Fault::Forged))
            }
        }
    }
}
