//! The host: all that it has seen, and all that it can build from that.
//!
//! There is no network beside it. An honest party sends by letting the host [learn](Host::learn),
//! and receives each message of the right form that the host can supply. That covers replaying,
//! reordering, dropping and forging.

use super::term::*;

/// What it has seen, taken apart as far as its keys go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    /// Sorted, so that the order of learning makes no new state.
    seen: Vec<Term>,
}

impl Host {
    pub fn learn(&mut self, messages: impl IntoIterator<Item = Term>) {
        let mut is_new = messages.into_iter().fold(false, |is_new, it| self.keep(it) | is_new);
        while is_new {
            let sealed = self.seen.iter().filter(|it| it.kind == Kind::Sealed);
            let opened: Vec<_> = sealed.filter(|it| self.knows(it.parts[0])).copied().collect();
            is_new = opened.iter().fold(false, |is_new, it| self.keep(it.parts[1]) | is_new);
        }
    }

    fn keep(&mut self, term: Term) -> bool {
        match (term.kind, self.seen.binary_search(&term)) {
            (Kind::Number(_) | Kind::Own, _) | (_, Ok(_)) => false,
            (Kind::Record, _) => {
                term.parts.iter().fold(false, |is_new, it| self.keep(*it) | is_new)
            }
            (kind, Err(place)) => {
                self.seen.insert(place, term);
                if kind == Kind::Signed {
                    self.keep(term.body());
                }
                true
            }
        }
    }

    /// Whether it has seen `term`, or can build it.
    pub fn knows(&self, term: Term) -> bool {
        let agrees = |ours, theirs| self.knows(ours) && self.knows(public(theirs));
        self.seen.binary_search(&term).is_ok()
            || match (term.kind, &term.parts[..]) {
                (Kind::Fresh, _) => false,
                (Kind::Shared, &[one, other]) => agrees(one, other) || agrees(other, one),
                (_, parts) => parts.iter().all(|it| self.knows(*it)),
            }
    }

    fn seen(&self, kind: Kind, label: &str) -> impl Iterator<Item = Term> {
        self.seen.iter().copied().filter(move |it| it.kind == kind && it.label == label)
    }

    /// What it can offer as a key, a nonce, a digest or data: its own, or any that it has seen.
    pub fn values(&self, label: &'static str) -> Vec<Term> {
        let seen = self.seen(Kind::Fresh, label).chain(self.seen(Kind::Hash, label));
        seen.chain([own(label)]).collect()
    }

    /// The same, for public keys.
    pub fn public_keys(&self, label: &'static str) -> Vec<Term> {
        distinct(self.seen(Kind::Public, label).chain([public(own(label))]))
    }

    /// Each plaintext that it can get past `key`: a replayed one or, with the key, a `forged` one.
    pub fn plaintexts(&self, key: Term, forged: impl FnOnce() -> Vec<Term>) -> Vec<Term> {
        let seen = self.seen.iter().filter(|it| it.kind == Kind::Sealed && it.parts[0] == key);
        let forged = self.knows(key).then(forged).into_iter().flatten();
        distinct(seen.map(|it| it.parts[1]).chain(forged.filter(|it| self.knows(*it))))
    }

    /// Each term with this `label` that it can show as signed for the public `key`.
    pub fn signatures(
        &self,
        (key, label): (Term, &str),
        forged: impl FnOnce() -> Vec<Term>,
    ) -> Vec<Term> {
        let private = key.parts[0];
        let seen = self.seen(Kind::Signed, label).filter(|it| it.is_signed_by(key));
        let forged = self.knows(private).then(forged).into_iter().flatten();
        distinct(seen.chain(forged.filter(|it| self.knows(*it)).map(|it| sign(private, it))))
    }
}

/// Every record with one of the `choices` in each field.
pub fn product(label: &'static str, choices: &[Vec<Term>]) -> Vec<Term> {
    let rows = choices.iter().fold(vec![Vec::new()], |rows, choices| {
        rows.iter()
            .flat_map(|row| choices.iter().map(move |it| [row, &[*it][..]].concat()))
            .collect()
    });
    rows.iter().map(|row| record(label, row)).collect()
}

fn distinct(terms: impl Iterator<Item = Term>) -> Vec<Term> {
    let mut terms: Vec<_> = terms.collect();
    terms.sort_unstable();
    terms.dedup();
    terms
}

#[test]
fn a_key_that_comes_later_opens_what_came_before() {
    let [secret, key, ephemeral, private] = [0, 1, 2, 3].map(|it| nth("value", it));
    let mut host = Host::default();
    host.learn([seal(key, secret), seal_to(public(private), ephemeral, number(0), key)]);
    host.learn([public(private), hash("digest", &[secret])]);
    assert!(![secret, key, ephemeral, private].iter().any(|it| host.knows(*it)));
    host.learn([private]);
    assert!(host.knows(secret) && !host.knows(ephemeral));
}

#[test]
fn it_replays_without_a_key_and_forges_only_with_one() {
    let [said, key, secret] = [0, 1, 2].map(|it| nth("value", it));
    let forged = || vec![own("value"), secret];
    let offers = |host: &Host| {
        (host.plaintexts(key, forged).len(), host.signatures((public(key), "value"), forged).len())
    };
    let mut host = Host::default();
    host.learn([seal(key, said), sign(key, said)]);
    assert!(host.knows(said));
    assert_eq!(offers(&host), (1, 1));
    host.learn([key]);
    assert_eq!(offers(&host), (2, 2));
}
