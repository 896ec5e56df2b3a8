//! Deployments and the functions that they list.

use super::*;

#[test]
fn a_listed_function_reaches_the_monitor_unseen() {
    let (gate, _, provider) = deployed();
    let mut message = provider.function.seal(&provider.deployment, &mut rng()).unwrap();
    assert!(!contains(&message, SOURCE) && !contains(&message, b"echo"));

    let function = gate.open_function(&mut message).unwrap();
    let tree = crate::tree::Tree::open(function.code).unwrap();
    assert_eq!(tree.data(tree.find(tree.root().unwrap(), b"echo.py").unwrap()), SOURCE);
    assert_eq!(function.target, provider.deployment.target("echo").unwrap());
    assert_eq!(function.unix_nanos, 1_000);
}

#[test]
fn damaged_deployments_and_functions_are_refused() {
    let (gate, monitor, provider) = deployed();
    for mut message in damaged(&provider.sealed_for(&monitor)) {
        assert!(gate.deploy(&mut message).is_err());
    }
    for bytes in damaged(provider.deployment.as_bytes()) {
        assert!(SignedDeployment::parse(&bytes).is_err());
    }
    for mut message in damaged(&provider.function.seal(&provider.deployment, &mut rng()).unwrap()) {
        assert!(gate.open_function(&mut message).is_err());
    }
}

#[test]
fn an_unlisted_function_is_refused() {
    let (gate, _, provider) = deployed();
    for name in ["echo", "other"] {
        let function = Function::new(name, "echo.py", b"import evil", &mut rng()).unwrap();
        let mut message = function.seal(&provider.deployment, &mut rng()).unwrap();
        assert_eq!(gate.open_function(&mut message).err(), Some(TrustError::UnlistedFunction));
    }
}

#[test]
fn the_same_code_never_has_the_same_digest() {
    let digest = || Provider::new(Realm::Real).function.listing(ZYGOTE).digest;
    assert_ne!(digest(), digest());
}

#[test]
fn another_provider_cannot_take_over_a_name() {
    let ((gate, monitor), impostor) = (boot(Realm::Real), Provider::sharing());
    gate.deploy(&mut impostor.sealed_for(&monitor)).unwrap();
    let provider = Provider::sharing();
    let (message, pending) = provider.call();
    assert_eq!(echo(&gate, &message, Status::Succeeded), Err(TrustError::UnknownDeployment));

    // Copying the public key does not help: the monitor wants the private one.
    let policy =
        Deployment { provider_key: impostor.key.public(), ..provider.deployment.policy().clone() };
    let copy = policy.sign(&impostor.key).unwrap();
    let mut sealed = copy.seal(&impostor.function_key, &monitor, &mut rng()).unwrap();
    assert_eq!(gate.deploy(&mut sealed).map(drop), Err(TrustError::WrongKey("function key")));

    // Nor does deploying after the real one.
    gate.deploy(&mut provider.sealed_for(&monitor)).unwrap();
    gate.deploy(&mut impostor.sealed_for(&monitor)).unwrap();
    let reply = pending.open(echo(&gate, &message, Status::Succeeded).unwrap(), &monitor);
    assert_eq!(reply.unwrap().receipt().subject.target.deployment, *provider.deployment.hash());
}

#[test]
fn a_function_key_opens_in_one_monitor_only() {
    let (_, monitor, provider) = deployed();
    let result = boot(Realm::Real).0.deploy(&mut provider.sealed_for(&monitor));
    assert_eq!(result.map(drop), Err(TrustError::Unsealing("sealed deployment")));
}

#[test]
fn realms_do_not_mix() {
    for (realm, found) in [(Realm::Real, Realm::Simulated), (Realm::Simulated, Realm::Real)] {
        let refusal = |other| Some(TrustError::Realm { deployment: realm, other, found });
        let (ours, theirs) = (Provider::new(realm), Provider::new(found));
        let seal = |key, monitor: &Monitor| ours.deployment.seal(key, monitor, &mut rng()).err();
        let (gate, mut monitor) = boot(found);
        assert_eq!(seal(&ours.function_key, &monitor), refusal("monitor"));
        assert_eq!(seal(&theirs.function_key, &boot(realm).1), refusal("function key"));
        let policy = ours.deployment.policy().clone();
        assert_eq!(policy.sign(&theirs.key).err(), refusal("provider's key"));

        // The monitor refuses too, should a provider be wrong about it.
        monitor.keys.realm = realm;
        assert_eq!(gate.deploy(&mut ours.sealed_for(&monitor)).err(), refusal("monitor"));
    }
}

#[test]
fn a_policy_has_to_be_consistent_and_small() {
    let provider = Provider::new(Realm::Real);
    let error = |change: fn(&mut Deployment)| {
        let mut policy = provider.deployment.policy().clone();
        change(&mut policy);
        policy.sign(&provider.key).unwrap_err()
    };
    assert!(matches!(error(|it| it.zygotes.clear()), TrustError::Inconsistent(_)));
    assert!(matches!(error(|it| it.functions.extend_from_within(..)), TrustError::Inconsistent(_)));
    assert!(matches!(error(|it| it.releases = vec![[0; 32]; 1024]), TrustError::TooLarge(..)));
}

#[test]
fn a_monitor_holds_a_bounded_number_of_each_providers_deployments() {
    let ((gate, monitor), provider) = (boot(Realm::Real), Provider::sharing());
    let deploy = |version: usize| {
        let deployment = provider.amended(|policy| policy.version = version as u64);
        let sealed = deployment.seal(&provider.function_key, &monitor, &mut rng());
        gate.deploy(&mut sealed.unwrap()).map(drop)
    };
    (0..MAX_DEPLOYMENTS).for_each(|version| deploy(version).unwrap());
    assert!(matches!(deploy(MAX_DEPLOYMENTS), Err(TrustError::Full(..))));
    assert_eq!(deploy(0), Ok(()));
    assert!(gate.deploy(&mut Provider::sharing().sealed_for(&monitor)).is_ok());
}

#[test]
fn a_kept_deployment_returns_only_under_its_chip_key() {
    let (gate, monitor, provider) = deployed();
    let (chip, held) = (ChipKey::new([1; 32]), gate.deploy(&mut provider.sealed_for(&monitor)));
    let kept = held.unwrap().keep(&chip, &mut rng()).unwrap();

    let (later, _) = boot(monitor.keys.realm);
    let elsewhere = later.restore(&mut kept.clone(), &ChipKey::new([2; 32]));
    assert_eq!(elsewhere, Err(TrustError::Unsealing("kept deployment")));
    assert!(later.open_call(&mut provider.call().0).is_err());
    later.restore(&mut { kept }, &chip).unwrap();
    assert!(later.open_call(&mut provider.call().0).is_ok());
}
