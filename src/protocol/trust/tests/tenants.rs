//! Several providers in one monitor.

use super::*;
use crate::mailbox::Operation;

#[test]
fn a_vm_is_shared_only_if_every_provider_that_it_ever_had_agrees() {
    let deploy = |(gate, monitor): &(Gate, Monitor), provider: &Provider| {
        gate.deploy(&mut provider.sealed_for(monitor)).map(drop)
    };
    let (alone, vm) = (Provider::new(Realm::Real), boot(Realm::Real));
    deploy(&vm, &alone).unwrap();
    assert_eq!(deploy(&vm, &Provider::sharing()), Err(TrustError::Occupied));
    vm.0.withdraw(alone.deployment.hash()).unwrap();
    assert_eq!(deploy(&vm, &Provider::sharing()), Err(TrustError::Occupied));
    assert_eq!(deploy(&vm, &alone), Ok(()));

    let (first, vm) = (Provider::sharing(), boot(Realm::Real));
    deploy(&vm, &first).unwrap();
    assert_eq!(deploy(&vm, &alone), Err(TrustError::NotShared));
    deploy(&vm, &Provider::sharing()).unwrap();
    let first = Provider { deployment: first.amended(|policy| policy.shared = false), ..first };
    assert_eq!(deploy(&vm, &first), Err(TrustError::NotShared));
}

#[test]
fn whether_a_deployment_is_shared_is_part_of_what_is_signed() {
    let provider = Provider::new(Realm::Real);
    let (alone, shared) = (&provider.deployment, provider.amended(|policy| policy.shared = true));
    assert_ne!(shared.hash(), alone.hash());
    for deployment in [alone, &shared] {
        let parsed = SignedDeployment::parse(deployment.as_bytes()).unwrap();
        assert_eq!(parsed.policy(), deployment.policy());
    }
}

#[test]
fn a_tenant_restores_and_expires_only_its_own() {
    let ((gate, monitor), [ours, theirs]) =
        (boot(Realm::Real), [(); 2].map(|()| Provider::sharing()));
    let held = gate.deploy(&mut ours.sealed_for(&monitor)).unwrap();
    let kept = held.keep(&ChipKey::new([1; 32]), &mut rng()).unwrap();
    let restore = |by: &Provider| gate.check_tenant(&by.key.public(), Operation::Restore, &kept);
    assert_eq!((restore(&ours), restore(&theirs)), (Ok(()), Err(TrustError::OtherTenant)));

    let (hello, _) = Handshake::start(&ours.deployment, "echo", &monitor, &mut rng()).unwrap();
    gate.open_session(&hello, &mut rng()).unwrap();
    for (tenant, left) in [(&theirs, 1), (&theirs, 1), (&ours, 1), (&ours, 0)] {
        gate.expire_sessions(Some(&tenant.key.public()));
        assert_eq!(gate.session_count(ours.deployment.hash()), left);
    }
}

#[test]
fn a_tenant_with_all_its_sessions_leaves_another_its_own() {
    let ((gate, monitor), providers) = (boot(Realm::Real), [(); 2].map(|()| Provider::sharing()));
    let [greedy, other] = providers.map(|provider| {
        gate.deploy(&mut provider.sealed_for(&monitor)).unwrap();
        Handshake::start(&provider.deployment, "echo", &monitor, &mut rng()).unwrap().0
    });
    (0..MAX_SESSIONS).for_each(|_| drop(gate.open_session(&greedy, &mut rng()).unwrap()));
    assert!(matches!(gate.open_session(&greedy, &mut rng()), Err(TrustError::Full(..))));
    assert!(gate.open_session(&other, &mut rng()).is_ok());
}
