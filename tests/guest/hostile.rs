//! A function that makes any monitor call with any arguments harms only itself.

use hushfire_client::{Caller, Provider, Realm, Status, StoreAccess, Transport};

use crate::common::{FUNCTION, TIMEOUT, boot, function, text, verifier, zygote};

#[test]
fn no_monitor_call_reaches_a_neighbour_the_zygote_or_the_monitor() {
    let functions = vec![(function(include_str!("hostile.py")), zygote().digest)];
    let provider = Provider::with_policy("test", Realm::Simulated, functions, |policy| {
        policy.limits.memory_mib = Some(32);
        let reach = &mut policy.functions[0].reach;
        // No gateway is set, so these calls get as far as the VMM and no further.
        (reach.store, reach.endpoints) = (StoreAccess::Write, vec!["host.invalid:1".into()]);
    });
    let (provider, mut vm) = (provider.unwrap(), boot());
    let monitor = verifier().attest(&vm.evidence().unwrap(), provider.deployment()).unwrap();
    vm.load_zygote(&zygote().path).unwrap();
    provider.deploy(&mut vm, &monitor).unwrap();
    let caller = Caller::new(provider.deployment().clone(), monitor).with_timeout(TIMEOUT);
    let refusal = caller.call(&mut vm, FUNCTION, "0").unwrap_err().to_string();
    assert!(refusal.contains("only in a session"), "{refusal}");

    let mut neighbour = caller.open_session(&mut vm, FUNCTION).unwrap();
    neighbour.call(&mut vm, r#""a secret""#).unwrap();
    let mut statuses = Vec::new();
    for seed in 0..100 {
        let mut session = caller.open_session(&mut vm, FUNCTION).unwrap();
        let reply = session.call(&mut vm, &seed.to_string()).unwrap();
        assert!(!text(&[reply.output(), reply.log()].concat()).contains("a secret"), "{seed}");
        statuses.push(reply.status());
        // It is gone already, unless the function survived.
        let _ = session.close(&mut vm);
    }
    assert!([Status::Crashed, Status::Aborted].iter().all(|it| statuses.contains(it)));

    let kept = neighbour.call(&mut vm, "null").unwrap();
    assert_eq!(text(kept.output()), r#"["nothing","a secret",null]"#);
    let fresh = caller.open_session(&mut vm, FUNCTION).unwrap().call(&mut vm, "null").unwrap();
    assert_eq!(text(fresh.output()), r#"["nothing",null]"#);
}
