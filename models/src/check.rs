//! Gives a protocol to the checker, and compares what that finds with what is expected.

use std::fmt::Debug;
use std::hash::Hash;

use stateright::{Checker, Expectation, Model, Property};

use crate::variant::{Given, Guard, Variant};

/// A state that follows another, after the functions that its step stands for.
pub type Step<State> = (&'static str, State);
pub type Claim<P> = Property<Checked<P>>;

pub trait Protocol: Sized + Send + Sync + 'static {
    type State: Clone + Debug + Hash + PartialEq + Send + Sync;

    fn new(variant: Variant) -> (Self, Self::State);

    /// All that the host can make happen next.
    fn steps(&self, state: &Self::State) -> Vec<Step<Self::State>>;
}

/// What the host is given, and the names of claims.
pub type Setting = (&'static [Given], &'static [&'static str]);

/// What the checker has to find in a protocol.
pub trait Claims: Protocol {
    /// Each is searched in full. All claims hold in it, but for those that it names.
    const SETTINGS: &[Setting];
    /// What a variant lacks, its setting, and the claim that then fails.
    const WEAKENED: &[(Guard, &[Given], &str)];
    /// These claims fail with nothing taken out.
    const LIMITS: &[Setting];

    /// What always holds, and what has to be reachable for that to mean anything.
    fn claims() -> Vec<Claim<Self>>;
}

pub struct Checked<P: Protocol> {
    pub protocol: P,
    start: P::State,
    claims: Vec<Claim<P>>,
}

impl<P: Protocol> Model for Checked<P> {
    type State = P::State;
    type Action = Step<P::State>;

    fn init_states(&self) -> Vec<P::State> {
        vec![self.start.clone()]
    }

    fn actions(&self, state: &P::State, actions: &mut Vec<Self::Action>) {
        actions.extend(self.protocol.steps(state));
    }

    fn next_state(&self, _: &P::State, (_, next): Self::Action) -> Option<P::State> {
        Some(next)
    }

    fn properties(&self) -> Vec<Claim<P>> {
        self.claims.clone()
    }
}

/// Visits every state, or stops once each claim is settled.
fn search<P: Protocol>(variant: Variant, claims: Vec<Claim<P>>) -> impl Checker<Checked<P>> {
    let (protocol, start) = P::new(variant);
    Checked { protocol, start, claims }.checker().spawn_bfs().join()
}

fn trace<P: Protocol>(checker: &impl Checker<Checked<P>>, claim: &'static str) -> Option<String> {
    let steps = checker.discovery(claim)?.into_actions();
    Some(steps.iter().map(|(name, _)| format!("\n    {name}")).collect())
}

pub fn holds<P: Claims>(is_large: bool) {
    for &(given, failing) in P::SETTINGS {
        let (variant, mut claims) = (Variant { without: None, given, is_large }, P::claims());
        claims.retain(|it| !failing.contains(&it.name));
        let checker = search(variant, claims.clone());
        for Property { expectation, name, .. } in claims {
            match (expectation, trace(&checker, name)) {
                (Expectation::Always, Some(trace)) => panic!("{variant:?} breaks `{name}`:{trace}"),
                (Expectation::Sometimes, None) => panic!("{variant:?} never reaches `{name}`"),
                _ => {}
            }
        }
        println!("Given {given:?}: {} states", checker.unique_state_count());
    }
}

pub fn fails_when_weakened<P: Claims>() {
    for &(guard, given, name) in P::WEAKENED {
        let held = P::SETTINGS.iter().any(|it| it.0 == given && !it.1.contains(&name));
        assert!(held, "`{name}` may fail with {guard:?} too");
        fails::<P>(Variant { without: Some(guard), given, is_large: false }, name);
    }
}

pub fn has_its_limits<P: Claims>() {
    for &(given, names) in P::SETTINGS.iter().chain(P::LIMITS) {
        names.iter().for_each(|name| fails::<P>(Variant { given, ..Variant::default() }, name));
    }
}

fn fails<P: Claims>(variant: Variant, name: &'static str) {
    let mut claims = P::claims();
    claims.retain(|it| it.name == name && it.expectation == Expectation::Always);
    assert_eq!(claims.len(), 1, "`{name}` is no invariant");
    let trace = trace(&search(variant, claims), name);
    let trace = trace.unwrap_or_else(|| panic!("{variant:?} does not break `{name}`"));
    println!(
        "Without {:?}, given {:?}, `{name}` fails after:{trace}",
        variant.without, variant.given
    );
}

/// A protocol's tests.
macro_rules! tests {
    ($protocol:ty) => {
        #[test]
        fn hold_as_built() {
            crate::check::holds::<$protocol>(false);
        }

        #[test]
        #[ignore = "the larger bounds are too slow for every run"]
        fn hold_at_larger_bounds() {
            crate::check::holds::<$protocol>(true);
        }

        #[test]
        fn fail_when_weakened_and_at_known_limits() {
            crate::check::fails_when_weakened::<$protocol>();
            crate::check::has_its_limits::<$protocol>();
        }
    };
}
pub(crate) use tests;

/// A copy of `state` with a `change`.
pub fn step<S: Clone>(name: &'static str, state: &S, change: impl FnOnce(&mut S)) -> Step<S> {
    let mut next = state.clone();
    change(&mut next);
    (name, next)
}
