//! What the tests of the whole stack share. Each uses only some of it.
#![allow(dead_code)]

pub mod platform;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Output};
use std::sync::LazyLock;
use std::time::Duration;

use hushfire_client::zygote::{self, Zygote};
use hushfire_client::{
    Caller, Chain, Deployment, Function, Provider, Realm, Reply, Session, Stage, Status, TcbFloor,
    Transport, Verifier, Vm, VmOptions, rng,
};
#[allow(unused_imports)]
pub use hushfire_host::testing::skip;

/// The memory of a test's VM.
pub const MEMORY_MIB: u32 = 512;
/// Long enough for any call that ends, even on an emulated machine.
pub const TIMEOUT: Duration = Duration::from_secs(300);
/// What a test's deployment calls its function.
pub const FUNCTION: &str = "f";

/// The image of the default Python, from the user's cache.
pub fn zygote() -> &'static Zygote {
    static ZYGOTE: LazyLock<Zygote> =
        LazyLock::new(|| zygote::for_python(zygote::DEFAULT_PYTHON.as_ref(), |_| {}).unwrap());
    &ZYGOTE
}

/// A monitor in a VM of the [`platform`].
pub fn boot() -> Vm {
    let firecracker = env!("CARGO_BIN_EXE_firecracker").into();
    let simulate = platform::is_simulated();
    Vm::start(&VmOptions { firecracker, memory_mib: MEMORY_MIB, simulate }).unwrap()
}

/// What accepts the monitor that [`boot`] starts.
pub fn verifier() -> Verifier {
    Verifier { memory_mib: MEMORY_MIB, vcpu_count: Vm::VCPU_COUNT, root: platform::root() }
}

/// Python `source` as the function [`FUNCTION`].
pub fn function(source: &str) -> Function {
    Function::new(FUNCTION, "f.py", source.as_bytes(), &mut rng()).unwrap()
}

/// A new provider of `source`. All of them give their deployments the same name.
pub fn provider(source: &str, realm: Realm, zygote: &Zygote) -> Provider {
    provider_of(function(source), realm, zygote)
}

fn provider_of(function: Function, realm: Realm, zygote: &Zygote) -> Provider {
    Provider::new("test", realm, TcbFloor::default(), vec![(function, zygote.digest)]).unwrap()
}

/// A provider of `functions`, and of the chain "chain" of `stages`: name, function and inputs.
pub fn chain_provider(
    functions: &[(&str, &str)],
    stages: &[(&str, &str, &[u8])],
    amend: impl FnOnce(&mut Deployment),
) -> Provider {
    let function = |&(name, source): &(&str, &str)| {
        (Function::new(name, "f.py", source.as_bytes(), &mut rng()).unwrap(), zygote().digest)
    };
    let stage = |&(name, function, inputs): &(&str, &str, &[u8])| Stage {
        name: name.into(),
        function: function.into(),
        inputs: inputs.into(),
    };
    let functions = functions.iter().map(function).collect();
    let provider = Provider::with_policy("test", Realm::Simulated, functions, |policy| {
        policy.chains =
            vec![Chain { name: "chain".into(), stages: stages.iter().map(stage).collect() }];
        amend(policy);
    });
    provider.unwrap()
}

/// An attested monitor with one function, ready to be called.
pub struct Deployed<T = Vm> {
    pub node: T,
    pub provider: Provider,
    pub caller: Caller,
}

impl Deployed {
    /// Boots a VM, and deploys `source` on the default Python.
    pub fn new(source: &str) -> Self {
        Self::on(boot(), source)
    }
}

impl<T: Transport> Deployed<T> {
    /// Deploys `source` on the default Python, in a monitor of [`MEMORY_MIB`].
    pub fn on(node: T, source: &str) -> Self {
        Self::with_zygote(node, source, zygote())
    }

    /// The same, on any zygote.
    pub fn with_zygote(node: T, source: &str, zygote: &Zygote) -> Self {
        Self::with_function(node, function(source), zygote)
    }

    /// The same, for any function that is named [`FUNCTION`].
    pub fn with_function(node: T, function: Function, zygote: &Zygote) -> Self {
        Self::with_provider(node, provider_of(function, platform::root().realm(), zygote), zygote)
    }

    /// The same, for all that `provider` has.
    pub fn with_provider(mut node: T, provider: Provider, zygote: &Zygote) -> Self {
        let monitor = verifier().attest(&node.evidence().unwrap(), provider.deployment()).unwrap();
        node.load_zygote(&zygote.path).unwrap();
        provider.deploy(&mut node, &monitor).unwrap();
        let caller = Caller::new(provider.deployment().clone(), monitor).with_timeout(TIMEOUT);
        Self { node, provider, caller }
    }

    /// Makes a sessionless call.
    pub fn call(&mut self, input: &str) -> Reply {
        self.caller.call(&mut self.node, FUNCTION, input.as_bytes()).unwrap()
    }

    /// The result of a sessionless call that has to succeed.
    #[track_caller]
    pub fn result(&mut self, input: &str) -> String {
        let reply = self.call(input);
        let (output, log) = (text(reply.output()), text(reply.log()));
        assert_eq!(reply.status(), Status::Succeeded, "{output}\n{log}");
        output
    }

    /// Checks a function that draws from generators by name: first those that have to differ from
    /// call to call and from each other, then those that have to repeat.
    pub fn check_generators(&mut self) {
        type Draws = BTreeMap<String, serde_json::Value>;
        let calls: [[Draws; 2]; 3] =
            [(); 3].map(|()| serde_json::from_str(&self.result("0")).unwrap());
        let mut seen = BTreeSet::new();
        for [fresh, seeded] in &calls {
            assert!(!fresh.is_empty() && *seeded == calls[0][1], "{calls:?}");
            for (name, draw) in fresh {
                assert!(seen.insert(draw.to_string()), "{name} repeats {draw}");
            }
        }
    }

    /// Opens a session.
    pub fn session(&mut self) -> Session {
        self.caller.open_session(&mut self.node, FUNCTION).unwrap()
    }
}

/// A process that ends with the test.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// The `hushfire` program with these arguments.
pub fn hushfire(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hushfire"));
    command.args(arguments);
    command
}

/// A `PATH` on which a script finds the programs under test.
pub fn our_path() -> OsString {
    let ours = Path::new(env!("CARGO_BIN_EXE_hushfire")).parent().unwrap().to_owned();
    let path = env::var_os("PATH").unwrap();
    env::join_paths([ours].into_iter().chain(env::split_paths(&path))).unwrap()
}

/// Runs a command that has to succeed, and gives its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}{}", text(&stdout), text(&stderr));
    text(&stdout)
}

/// Runs a command that has to exit with `code`, print no result, and say all of `words`.
#[track_caller]
pub fn fails(command: &mut Command, code: i32, words: &[&str]) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let said = text(&stderr);
    assert_eq!((status.code(), &*text(&stdout)), (Some(code), ""), "{command:?}\n{said}");
    for word in words {
        assert!(said.contains(word), "{word:?} is not in:\n{said}");
    }
}

/// Caps the exits, pages validated, page state changes and AMD-SP commands, and prints them.
#[track_caller]
pub fn assert_counts_within(name: &str, counts: [u64; 4], caps: [u64; 4]) {
    println!("| `{name}` | {} |", counts.map(|count| count.to_string()).join(" | "));
    assert!(counts.iter().zip(caps).all(|(count, cap)| *count <= cap), "{name}: {counts:?}");
}

/// Where a test can listen. All of 127/8 is the loopback, so no other test will take the port.
/// It is not tried first: a child that another test forks could keep that socket for a moment.
pub fn free_address() -> SocketAddr {
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    (host, fastrand::u16(20_000..30_000)).into()
}

/// Bytes as text, for assertions.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
