//! The handshake of a migration, and the broker's word on its other end.

use super::attestation::{Evidence, sealing_key, signing_key};
use super::deployment::Deployment;
use super::grant::{Broker, Purpose};
use crate::symbolic::*;
use crate::variant::{Guard, Variant};

#[derive(Clone, Copy)]
pub enum Side {
    Source,
    Destination,
}

/// An honest monitor that waits for the other's greeting.
pub struct Meeting {
    pub monitor: u8,
    side: Side,
    secret: Term,
    nonce: Term,
}

pub struct Link {
    pub peer: Evidence,
    pub sending: Term,
    pub receiving: Term,
    /// The deployments for which the host can show a broker's word on that peer.
    pub cleared: Vec<Deployment>,
}

fn greeting(side: u8, monitor: Evidence, ephemeral: Term) -> Term {
    record("greeting", &[number(side), monitor.term(), ephemeral])
}

impl Meeting {
    /// `Meeting::start`, in the `run`th on this side.
    pub fn start(monitor: u8, side: Side, run: u8, variant: Variant) -> Self {
        let [secret, nonce] =
            ["meeting key", "nonce"].map(|it| fresh(it, &[number(side as u8), number(run)]));
        let secret = if variant.has(Guard::EphemeralKeys) { secret } else { sealing_key(monitor) };
        Self { monitor, side, secret, nonce }
    }

    pub fn greeting(&self) -> Term {
        let body = greeting(self.side as u8, Evidence::of(self.monitor), public(self.secret));
        sign(signing_key(self.monitor), body)
    }

    /// `Meeting::finish` and `ask_broker`: each link that the host can bring about.
    ///
    /// These take only greetings and lasting keys, of which no later step gives the host more.
    pub fn links(
        &self,
        host: &Host,
        monitors: u8,
        broker: &Broker,
        all: &[Deployment],
    ) -> Vec<Link> {
        let peers: Vec<_> = (0..monitors).map(Evidence::of).chain(Evidence::rogues()).collect();
        let purposes: Vec<_> = peers.iter().copied().map(Purpose::Meet).collect();
        let forged = || vec![record("meet grant", &[])];
        let grants = broker.ask(host, (self.monitor, self.nonce), (all, &purposes), forged);

        let (ours, theirs, mut links) = (self.side as u8, 1 - self.side as u8, Vec::new());
        for peer in peers {
            let signer = broker.variant.signer(Guard::GreetingSignature, peer.signing);
            let keys = host.public_keys("meeting key");
            let forged = || keys.iter().map(|it| greeting(theirs, peer, *it)).collect();
            for body in host.signatures((signer, "greeting"), forged).into_iter().map(Term::body) {
                let [.., ephemeral] = body.fields::<3>();
                if body != greeting(theirs, peer, ephemeral) {
                    continue;
                }
                let mut both = [self.greeting().body(), body];
                both.rotate_left(ours.into());
                let (shared, transcript) =
                    (agree(self.secret, ephemeral), hash("transcript", &both));
                let [sending, receiving] = [ours, theirs]
                    .map(|it| hash("stream secret", &[shared, transcript, number(it)]));
                let about_peer = grants.iter().filter(|it| it.0.purpose == Purpose::Meet(peer));
                let cleared = about_peer.map(|it| it.0.deployment).collect();
                links.push(Link { peer, sending, receiving, cleared });
            }
        }
        links
    }
}
