//! Messages as terms. Two are equal only if they were built in the same way.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

/// How a term is built, which decides what the host can do with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Everyone knows it.
    Number(u8),
    /// The host has drawn it.
    Own,
    /// An honest party has drawn it. Its parts only tell it from others.
    Fresh,
    /// Its parts, in the clear.
    Record,
    /// A hash or a key derivation.
    Hash,
    /// The public half of a private key.
    Public,
    /// What two private keys agree on.
    Shared,
    /// A key, and the plaintext that only it opens.
    Sealed,
    /// A private key, and what it has signed, which anyone can read.
    Signed,
}

pub struct Node {
    pub kind: Kind,
    /// Its purpose, as in `wire::labelled`.
    pub label: &'static str,
    pub parts: Vec<Term>,
}

/// Terms are compared by a 64-bit fingerprint, as the checker compares states.
#[derive(Clone, Copy)]
pub struct Term(u64, &'static Node);

impl Term {
    fn new(kind: Kind, label: &'static str, parts: &[Term]) -> Self {
        // Each is made once and never freed, so that it is `Copy`.
        thread_local!(static MADE: RefCell<HashMap<u64, Term>> = RefCell::default());
        let mut hasher = DefaultHasher::new();
        (kind, label, parts).hash(&mut hasher);
        let print = hasher.finish();
        let make = || Self(print, Box::leak(Node { kind, label, parts: parts.into() }.into()));
        MADE.with_borrow_mut(|made| *made.entry(print).or_insert_with(make))
    }

    /// A record's parts.
    pub fn fields<const N: usize>(self) -> [Term; N] {
        assert_eq!(self.kind, Kind::Record, "an honest party looks only into records");
        self.parts[..].try_into().expect("a record has the fields that its label stands for")
    }

    /// A number's value.
    pub fn value(self) -> u8 {
        let Kind::Number(value) = self.kind else { panic!("{self:?} is no number") };
        value
    }

    /// What a signed term says, believed or not.
    pub fn body(self) -> Term {
        assert_eq!(self.kind, Kind::Signed);
        self.parts[1]
    }

    /// `signed::verify`.
    pub fn is_signed_by(self, key: Term) -> bool {
        self.kind == Kind::Signed && self.parts[0] == key.parts[0]
    }
}

pub fn number(value: u8) -> Term {
    Term::new(Kind::Number(value), "number", &[])
}

/// The host's value for this purpose.
pub fn own(label: &'static str) -> Term {
    Term::new(Kind::Own, label, &[])
}

/// What an honest party draws on this `occasion`.
pub fn fresh(label: &'static str, occasion: &[Term]) -> Term {
    Term::new(Kind::Fresh, label, occasion)
}

/// The `index`th of those that are drawn for this purpose.
pub fn nth(label: &'static str, index: u8) -> Term {
    fresh(label, &[number(index)])
}

pub fn record(label: &'static str, fields: &[Term]) -> Term {
    Term::new(Kind::Record, label, fields)
}

pub fn hash(label: &'static str, parts: &[Term]) -> Term {
    Term::new(Kind::Hash, label, parts)
}

pub fn public(private: Term) -> Term {
    Term::new(Kind::Public, private.label, &[private])
}

/// X25519.
pub fn agree(ours: Term, theirs: Term) -> Term {
    assert_eq!(theirs.kind, Kind::Public);
    let other = theirs.parts[0];
    Term::new(Kind::Shared, "shared", &[ours.min(other), ours.max(other)])
}

/// AES-GCM. Associated data goes into the key.
pub fn seal(key: Term, plaintext: Term) -> Term {
    Term::new(Kind::Sealed, plaintext.label, &[key, plaintext])
}

pub fn sign(private: Term, body: Term) -> Term {
    Term::new(Kind::Signed, body.label, &[private, body])
}

/// HPKE's key in base mode, for either end.
pub fn hpke(ours: Term, theirs: Term, info: Term) -> Term {
    hash("HPKE key", &[agree(ours, theirs), info])
}

/// A message in that mode: the encapsulated key and the ciphertext.
pub fn seal_to(recipient: Term, ephemeral: Term, info: Term, plaintext: Term) -> Term {
    record("envelope", &[public(ephemeral), seal(hpke(ephemeral, recipient, info), plaintext)])
}

impl std::ops::Deref for Term {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.1
    }
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Term {}

impl PartialOrd for Term {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Term {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl Hash for Term {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Number(value) => write!(f, "{value}"),
            Kind::Own => write!(f, "the host's {}", self.label),
            kind => write!(f, "{kind:?} {} {:?}", self.label, self.parts),
        }
    }
}
