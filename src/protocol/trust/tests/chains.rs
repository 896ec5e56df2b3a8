//! Chains in a policy, and their progress between monitors.

use super::*;

fn stage(name: &str, inputs: &[u8]) -> Stage {
    Stage { name: name.into(), function: "echo".into(), inputs: inputs.into() }
}

/// A provider whose function runs only in two chains of these stages, "one" and "two".
fn with_chains(stages: &[Stage]) -> Result<Provider> {
    let provider = Provider::new(Realm::Real);
    let mut policy = provider.deployment.policy().clone();
    policy.chains =
        ["one", "two"].map(|it| Chain { name: it.into(), stages: stages.into() }).into();
    policy.functions[0].callable = false;
    Ok(Provider { deployment: policy.sign(&provider.key)?, ..provider })
}

#[test]
fn a_chain_has_to_be_well_formed() {
    with_chains(&[stage("a", &[0]), stage("b", &[0]), stage("c", &[2, 1, 0])]).unwrap();
    let long: Vec<_> = (0..=MAX_STAGES).map(|it| stage(&alloc::format!("{it}"), &[0])).collect();
    for stages in [
        &[][..],
        &long,
        &[stage("", &[0])],
        &[stage("a\"", &[0])],
        &[stage("input", &[0])],
        &[stage("a", &[0]), stage("a", &[1])],
        &[Stage { function: "one".into(), ..stage("a", &[0]) }],
        &[stage("a", &[])],
        &[stage("a", &[0, 0])],
        &[stage("a", &[1])],
    ] {
        assert!(matches!(with_chains(stages), Err(TrustError::Inconsistent(_))), "{stages:?}");
    }
}

#[test]
fn the_monitor_keeps_a_caller_from_a_function_that_is_only_for_chains() {
    let (gate, monitor) = boot(Realm::Real);
    let mut provider = with_chains(&[stage("a", &[0])]).unwrap();
    gate.deploy(&mut provider.sealed_for(&monitor)).unwrap();
    let session = Handshake::start(&provider.deployment, "one", &monitor, &mut rng());
    assert_eq!(session.err(), Some(TrustError::ChainInSession));

    // A caller can leave out its own check.
    provider.deployment.policy_mut().functions[0].callable = true;
    assert_eq!(echo(&gate, &provider.call().0, Status::Succeeded), Err(TrustError::NotCallable));
    let (hello, _) = Handshake::start(&provider.deployment, "echo", &monitor, &mut rng()).unwrap();
    assert_eq!(gate.open_session(&hello, &mut rng()), Err(TrustError::NotCallable));
}

#[test]
fn progress_opens_only_unchanged_and_for_its_own_chain() {
    let provider = with_chains(&[stage("a", &[0]), stage("b", &[1])]).unwrap();
    let [here, there] = [(); 2].map(|()| {
        let (gate, monitor) = boot(Realm::Real);
        gate.deploy(&mut provider.sealed_for(&monitor)).unwrap();
        let (mut message, _) = REQUEST.seal(&provider.deployment, "one", &mut rng()).unwrap();
        gate.open_call(&mut message).unwrap().0.deployment
    });
    let [one, two] = ["one", "two"].map(|name| provider.deployment.entry(name).unwrap());

    let value = Carried { number: 1, payload: Payload::raw(INPUT), objects: vec![SOURCE, b"x"] };
    let progress = Progress { next: 1, values: vec![value] };
    let sealed = here.progress_key(one).seal(&progress, &mut rng()).unwrap();
    assert!(!contains(&sealed, INPUT) && !contains(&sealed, SOURCE));
    assert_eq!(there.progress_key(one).open(&mut sealed.clone()), Ok(progress));
    assert!(there.progress_key(two).open(&mut sealed.clone()).is_err());
    for mut message in damaged(&sealed) {
        assert!(there.progress_key(one).open(&mut message).is_err());
    }
}
