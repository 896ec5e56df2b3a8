//! Container images, which these tests make from the files of the default zygote.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use hushfire_protocol::tree::{Kind, Node, Tree};
use hushfire_protocol::zygote;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use crate::Project;
use crate::common::{self, fails, succeeds};

struct Layer(tar::Builder<Vec<u8>>);

impl Layer {
    fn new() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }

    fn file(&mut self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let mut header = Header::new_gnu();
        header.set_size(bytes.as_ref().len() as u64);
        self.0.append_data(&mut header, path, bytes.as_ref()).unwrap();
    }

    fn link(&mut self, kind: EntryType, path: &str, target: impl AsRef<Path>) {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(0);
        self.0.append_link(&mut header, path, target).unwrap();
    }

    fn add_tree(&mut self, tree: &Tree, directory: Node, path: &Path) {
        for node in (0..).map_while(|index| tree.child(directory, index)) {
            let path = path.join(common::text(node.name));
            match node.kind {
                Kind::File => self.file(path, tree.data(node)),
                Kind::Directory => self.add_tree(tree, node, &path),
                _ => {}
            }
        }
    }

    fn finish(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

fn python_layer() -> Vec<u8> {
    let image = fs::read(&common::zygote().path).unwrap();
    let start = zygote::Header::parse(&image).unwrap().block_offset(0);
    let tree = Tree::open(&image[start as usize..]).unwrap();
    let mut layer = Layer::new();
    layer.add_tree(&tree, tree.root().unwrap(), Path::new(""));
    for path in ["data/kept", "data/removed", "opaque/old"] {
        layer.file(path, "lower");
    }
    layer.finish()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn blob(project: &Project, bytes: impl AsRef<[u8]>) -> Value {
    let hash = hex::encode(Sha256::digest(&bytes));
    project.write(format!("layout/blobs/sha256/{hash}"), bytes);
    json!({ "digest": format!("sha256:{hash}") })
}

/// Writes the directory `layout`. As in a registry's, an index also lists an image that is absent.
fn write_layout(project: &Project, architecture: &str, layers: &[&[u8]]) {
    let environment =
        ["PATH=/opt/bin", "LD_LIBRARY_PATH=/usr/lib", "PYTHONPATH=/app", "HOME=/root"];
    let config =
        json!({"os": "linux", "architecture": architecture, "config": {"Env": environment}});
    let layers: Vec<_> = layers.iter().map(|layer| blob(project, layer)).collect();
    let manifest = json!({ "config": blob(project, config.to_string()), "layers": layers });
    let absent =
        json!({"digest": "sha256:00", "platform": {"os": "linux", "architecture": "s390x"}});
    let index = json!({ "manifests": [absent, blob(project, manifest.to_string())] });
    let top = json!({ "manifests": [blob(project, index.to_string())] });
    project.write("layout/index.json", top.to_string());
    project.write("layout/oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#);
}

#[test]
fn a_container_runs_as_its_layers_leave_it_and_cannot_touch_the_builders_files() {
    if !Command::new("unshare").args(["--user", "--net", "true"]).status().unwrap().success() {
        return common::skip("this host refuses user namespaces, which an OCI image needs");
    }
    let project = Project::new();
    let mut upper = Layer::new();
    upper.link(EntryType::Symlink, "opt/bin/python3", "/usr/bin/python3");
    upper.link(EntryType::Link, "data/twin", "data/kept");
    upper.file("data/.wh.removed", "");
    upper.file("opaque/new", "upper");
    upper.file("opaque/.wh..wh..opq", "");
    upper.file("app/mine.py", "VALUE = 7");
    // A link to a directory of the host, a file through it, and code that runs during the build.
    upper.link(EntryType::Symlink, "door", project.path(""));
    upper.file("door/through_a_link", "");
    upper.file("app/sitecustomize.py", format!("open({:?}, 'w')", project.path("by_its_code")));
    write_layout(&project, "amd64", &[&python_layer(), &gzip(&upper.finish())]);

    let digest = succeeds(&mut project.build("--oci layout --import mine"));
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all("", project.path("layout")).unwrap();
    project.write("image.tar", archive.into_inner().unwrap());
    assert_eq!(succeeds(&mut project.build("--oci image.tar --import mine")), digest);
    assert!(!project.path("through_a_link").exists() && !project.path("by_its_code").exists());

    let code = "[sys.modules['mine'].VALUE, os.listdir('/data'), os.listdir('/opaque'), \
                open('/data/twin').read(), os.environ['PYTHONPATH'], os.environ['HOME']]";
    let expected = r#"[7,["kept","twin"],["new"],"lower","/app","/tmp"]"#;
    assert_eq!(project.evaluate("--zygote zygote", code), expected);
}

#[test]
fn a_wrong_container_is_refused_with_its_cause() {
    let project = Project::new();
    let mut layer = Layer::new();
    layer.link(EntryType::Symlink, "opt/bin/python3", "python3");
    let layer = layer.finish();
    let refused = |words| fails(&mut project.build("--oci layout"), 2, &["layout", words]);

    write_layout(&project, "arm64", &[&layer]);
    refused("it is for linux/arm64");
    write_layout(&project, "amd64", &[&layer]);
    refused("it has no python3 on its PATH");
    let path = format!("layout/blobs/sha256/{}", hex::encode(Sha256::digest(&layer)));
    project.write(&path, "changed");
    refused("does not have that hash");
    fs::remove_file(project.path(path)).unwrap();
    refused("is missing");

    let (mut deep, mut sparse) = (Layer::new(), Layer::new());
    deep.link(EntryType::Symlink, "link", "a/".repeat(2000));
    deep.file(format!("link/{}c", "b/".repeat(2000)), "");
    write_layout(&project, "amd64", &[&deep.finish()]);
    refused("a path of more than 4095 bytes");
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::GNUSparse);
    header.set_size(0);
    let fields = header.as_gnu_mut().unwrap();
    fields.set_real_size(17 << 30);
    fields.sparse[0].set_offset(17 << 30);
    fields.sparse[0].set_length(0);
    sparse.0.append_data(&mut header, "hole", &[][..]).unwrap();
    write_layout(&project, "amd64", &[&sparse.finish()]);
    refused("\"hole\" is larger than an image may be");
}

/// Allows it 256 MiB of memory and 10 seconds of CPU time.
fn capped(command: &mut Command) -> &mut Command {
    let cap =
        |resource, most| setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    // SAFETY: The closure makes only system calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || Ok(cap(Resource::Data, 256 << 20).and(cap(Resource::Cpu, 10))?))
    }
}

#[test]
fn a_vast_name_is_refused_without_being_held_in_memory() {
    let project = Project::new();
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::GNULongName);
    header.set_size(4 << 30);
    header.set_cksum();
    let vast = [gzip(header.as_bytes()), gzip(&[b'a'; 1 << 20]).repeat(4 << 10)].concat();
    // A file that is left out does not count as a header.
    let mut before = Layer::new();
    before.file("__pycache__/large", vec![0; 5 << 20]);
    before.file("next", "");
    let mut outer = Layer::new();
    outer.file("oci-layout", "");
    project.write("image.tar", [&gzip(outer.0.get_ref())[..], &vast].concat());

    let refused = |path, words| {
        let mut build = project.build(&format!("--oci {path}"));
        fails(capped(&mut build), 2, &[path, words]);
    };
    refused("image.tar", "a header of more than 4194304 bytes");
    write_layout(&project, "amd64", &[&vast]);
    refused("layout", "a header of more than 4194304 bytes");
    write_layout(&project, "amd64", &[&before.finish()]);
    refused("layout", "it has no python3 on its PATH");
}
