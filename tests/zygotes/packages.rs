//! Packages from a requirements file, a directory and a virtual environment.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use hushfire_client::zygote::Zygote;

use crate::Project;
use crate::common::{fails, succeeds, zygote};

const WHEEL: &str = "wheels/tiny-1.0-py3-none-any.whl";
const REQUIREMENTS: &str = "\u{feff}--no-index --find-links wheels\r\ntiny==1.0  # pinned\r\n";

fn write_wheel(project: &Project, value: u32) {
    project.write(WHEEL, "");
    let mut wheel = zip::ZipWriter::new(File::create(project.path(WHEEL)).unwrap());
    for (name, text) in [
        ("tiny/__init__.py", &*format!("import random\nVALUE, DICE = {value}, random.Random()")),
        ("tiny.pth", "import sys; sys.marked = True"),
        ("tiny-1.0.data/purelib/moved.py", ""),
        ("tiny-1.0.data/scripts/tool", "#!python\n"),
        ("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"),
        (
            "tiny-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        ),
        ("tiny-1.0.dist-info/RECORD", ""),
    ] {
        wheel.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        wheel.write_all(text.as_bytes()).unwrap();
    }
    wheel.finish().unwrap();
}

fn pip(project: &Project, arguments: &str) {
    let mut pip = Command::new("python3");
    succeeds(pip.current_dir(&project.0).args(["-m", "pip"]).args(arguments.split(' ')));
}

#[test]
fn the_same_packages_give_the_same_image_from_any_source_and_place() {
    let [one, other] = [Project::new(), Project::new()];
    write_wheel(&one, 7);
    one.write("requirements.txt", REQUIREMENTS);
    let digest = succeeds(&mut one.build("--requirements requirements.txt --import tiny,moved"));
    assert_eq!(digest.trim(), hex::encode(Zygote::open(&one.path("zygote")).unwrap().digest));

    write_wheel(&other, 7);
    succeeds(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(other.path("env")));
    pip(&other, &format!("--python env install --no-index {WHEEL}"));
    pip(&other, &format!("install --no-index --target plain {WHEEL}"));
    for source in ["env", "plain"] {
        let mut build = other.build(&format!("--packages {source} --import tiny --import moved"));
        assert_eq!(succeeds(build.env("TZ", "Asia/Tokyo").env("PYTHONOPTIMIZE", "2")), digest);
    }

    let code = "[sys.modules['tiny'].VALUE, 'moved' in sys.modules, sys.marked]";
    assert_eq!(one.evaluate("--zygote zygote", code), "[7,true,true]");
}

#[test]
fn run_builds_once_and_again_when_a_local_wheel_changes() {
    let project = Project::new();
    project.write("requirements.txt", "-r inner.txt");
    project.write("inner.txt", format!("--no-index\n./{WHEEL}"));
    for value in [1, 22] {
        write_wheel(&project, value);
        let found = project.evaluate("-r requirements.txt", "__import__('tiny').VALUE");
        assert_eq!(found, value.to_string());
    }
    let again = project.hushfire("run f.py --simulate -r requirements.txt --input \"1\"").output();
    let said = String::from_utf8(again.unwrap().stderr).unwrap();
    assert_eq!(said, "hushfire: SEV-SNP is simulated: nothing was protected\n");
}

#[test]
fn bad_input_is_refused_with_its_cause_and_spares_the_output() {
    let project = Project::new();
    project.write("zygote", "earlier");
    project.write("requirements.txt", "--no-index\nabsent==1");
    project.write("edited/__editable__.tiny.pth", "/home/ada/tiny");
    for (arguments, words) in [
        ("--requirements missing.txt", "cannot use missing.txt: No such file"),
        ("--requirements requirements.txt", "No matching distribution found for absent==1"),
        ("--packages missing", "cannot use missing: No such file"),
        ("--packages edited", "it is an editable install"),
        ("--import scikit-learn", "\"scikit-learn\" is not the name of a module"),
        ("--oci f.py", "it is not an OCI layout or archive"),
        ("--oci a --packages b", "cannot be used with"),
    ] {
        fails(&mut project.build(arguments), 2, &[words]);
    }
    assert_eq!(fs::read(project.path("zygote")).unwrap(), b"earlier");

    project.write("cut", &fs::read(&zygote().path).unwrap()[..1 << 20]);
    for (image, words) in [("zygote", "not a zygote image"), ("cut", "cut short")] {
        fails(&mut project.hushfire(&format!("run f.py --simulate --zygote {image}")), 2, &[words]);
    }
}
