//! The machine's Node.js in a trustlet, and what the shim makes of a function.

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::path::Path;

use common::{Deployed, FUNCTION, boot, fails, hushfire, succeeds, text};
use hushfire_client::zygote::Choice;
use hushfire_client::{
    Chain, Encoding, Function, Payload, Provider, Stage, Status, read_function, rng,
};
use tempfile::TempDir;

const EVALUATE: &str = "let calls = 0; exports.handler = (code) => (calls++, eval(code));";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, source) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, source).unwrap();
    }
    folder
}

fn deploy(path: &Path) -> Deployed {
    let function = read_function(FUNCTION, path).unwrap();
    let zygote = Choice::default().zygote(&function, "".as_ref(), |_| {}).unwrap();
    Deployed::with_function(boot(), function, &zygote)
}

fn deploy_source(source: &str) -> Deployed {
    deploy(folder(&[("f.js", source)]).path())
}

#[test]
fn every_style_of_handler_runs() {
    for (name, source) in [
        ("f.js", "exports.handler = (event) => event + 1"),
        ("F.JS", "\u{feff}// CRLF\r\nmodule.exports = { main: async (event) => event + 1 }\r\n"),
        ("f.cjs", "module.exports = (event, _, done) => setTimeout(done, 1, null, event + 1)"),
        ("f.mjs", "const one = await 1; export const handler = async (event) => event + one"),
        ("this.js", "module.exports = { one: 1, handler(event) { return event + this.one } }"),
        ("babel.js", "exports.default = (event, _, __) => Promise.resolve(event + 1)"),
        ("rest.js", "exports.main = (...all) => all[2](null, all[0] + 1)"),
        ("a #%.mjs", "export default (event) => event + 1"),
    ] {
        let path = folder(&[(name, source)]);
        let mut run = hushfire(["run", "--simulate", "--input", "41"]);
        assert_eq!(succeeds(run.arg(path.path().join(name))), "42\n", "{name}");
    }
}

#[test]
fn a_folder_brings_its_packages_and_files() {
    let project = folder(&[
        ("package.json", r#"{"type": "module"}"#),
        ("node_modules/old/index.js", "exports.old = 'common'"),
        ("node_modules/new/package.json", r#"{"type": "module", "exports": "./new.js"}"#),
        ("node_modules/new/new.js", "export default 'module'"),
        ("other.js", ""),
        ("data.txt", "data"),
        (
            "index.js",
            "import { old } from 'old'; import young from 'new'; import fs from 'fs/promises';
             export const handler = async () =>
                 [old, young, await fs.readFile('data.txt', 'utf8'), process.cwd()].join()",
        ),
    ]);
    assert_eq!(deploy(project.path()).result("0"), r#""common,module,data,/function""#);
}

#[test]
fn the_runtime_works_after_a_fork() {
    let mut function = deploy_source(EVALUATE);
    let empty_module = "new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0])";
    for (code, result) in [
        ("let sum = 0; for (let n = 0; n < 1e8; n++) sum += n & 3; sum", "150000000"),
        ("for (let n = 0; n < 300; n++) Array(1e5).fill({ n }); 1", "1"),
        ("const z = require('zlib'); z.gunzipSync(z.gzipSync('é')).toString()", r#""é""#),
        ("new Intl.NumberFormat('de').format(1234.5)", r#""1.234,5""#),
        (&format!("WebAssembly.instantiate({empty_module}).then(() => 2)"), "2"),
        ("new Date().getFullYear() > 2020", "true"),
        (
            "const t = Date.now(); new Promise((f) => setTimeout(() => f(Date.now() - t > 28), 30))",
            "true",
        ),
        ("require('vm').runInNewContext('Math.random()', { Math: { random: () => 2 } })", "2"),
        (
            "require('child_process').execSync('read it; echo $it$it', { input: 'a\\n' }) + ''",
            r#""aa\n""#,
        ),
        (
            "const run = require('util').promisify(require('child_process').execFile);
             run(process.execPath, ['-p', '6 * 7']).then((it) => +it.stdout)",
            "42",
        ),
        ("undefined", "null"),
        ("calls", "1"),
    ] {
        let reply = function.call(&format!("{code:?}"));
        assert_eq!([text(reply.output()), text(reply.log())], [result, ""], "{code}");
    }
}

#[test]
fn a_stage_gets_several_inputs_by_name() {
    let source = b"exports.handler = (it) =>
        it.input ? [it.input, it.first.toString('hex')] : Buffer.from([it, 10])";
    let function = Function::new(FUNCTION, "f.js", source, &mut rng()).unwrap();
    let zygote = Choice::default().zygote(&function, "".as_ref(), |_| {}).unwrap();
    let stages = [("first", vec![0]), ("second", vec![0, 1])].map(|(name, inputs)| Stage {
        name: name.into(),
        function: FUNCTION.into(),
        inputs,
    });
    let (functions, realm) = (vec![(function, zygote.digest)], common::platform::root().realm());
    let provider = Provider::with_policy("test", realm, functions, |policy| {
        policy.chains = vec![Chain { name: "chain".into(), stages: stages.into() }];
    });
    let Deployed { mut node, caller, .. } =
        Deployed::with_provider(boot(), provider.unwrap(), &zygote);
    let reply = caller.call(&mut node, "chain", &b"255"[..]).unwrap();
    assert_eq!(text(reply.output()), r#"[255,"ff0a"]"#);
}

#[test]
fn no_two_calls_share_a_random_number() {
    deploy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node/generators.mjs"))
        .check_generators();
}

#[test]
fn bytes_pass_unchanged() {
    let Deployed { mut node, caller, .. } = deploy_source("exports.main = (it) => it.subarray(1)");
    for len in [1, 100, 3_000_000u32] {
        let bytes: Vec<u8> = (0..len).map(|number| (number % 257) as u8).collect();
        let input = Payload { encoding: Encoding::Raw, bytes: &bytes };
        let reply = caller.call(&mut node, FUNCTION, input).unwrap();
        assert!(reply.payload().encoding == Encoding::Raw && reply.output() == &bytes[1..]);
    }
}

#[test]
fn a_session_outlives_each_kind_of_failure_and_keeps_its_state() {
    let mut function = deploy_source(EVALUATE);
    let mut session = function.session();
    for (code, cause) in [
        ("throw new TypeError('thrown')", "TypeError: thrown"),
        ("Promise.reject(new Error('rejected'))", "rejected"),
        ("new Promise(() => setTimeout(() => { throw new Error('late') }))", "late"),
        ("new Promise(() => {})", "cannot happen"),
        ("new Promise(() => {})", "cannot happen"),
        ("(function deep() { deep() })()", "Maximum call stack"),
        ("1n", "the result is not JSON"),
    ] {
        let code = format!("{:?}", format!("console.log('out'); console.error('error'); {code}"));
        let reply = session.call(&mut function.node, code.as_bytes()).unwrap();
        assert_eq!((reply.status(), &*text(reply.log())), (Status::Failed, "out\nerror\n"));
        assert!(text(reply.output()).contains(cause), "{}", text(reply.output()));
    }
    assert_eq!(session.call(&mut function.node, &b"\"calls\""[..]).unwrap().output(), b"8");
}

#[test]
fn what_cannot_run_is_refused_with_the_cause() {
    let project = folder(&[("none.js", ""), ("bad.js", "\n)"), ("f.py", "def main(x): 0")]);
    fs::write(project.path().join("wide.js"), b"\xff\xfe1\0").unwrap();
    for (arguments, status, cause) in [
        ("none.js", 1, "has no handler"),
        ("bad.js", 1, "/function/bad.js:2"),
        ("wide.js", 1, "UTF-16"),
        ("none.js --import json", 2, "is JavaScript, and the options"),
        ("f.py --nodejs node", 2, "is Python, and the options"),
        ("none.js --nodejs no-such-node", 2, "not on PATH"),
        ("none.js --nodejs /bin/true", 2, "does not answer as Node.js"),
    ] {
        let mut run = hushfire(["run", "--simulate"].into_iter().chain(arguments.split(' ')));
        fails(run.current_dir(&project), status, &[cause]);
    }
}
