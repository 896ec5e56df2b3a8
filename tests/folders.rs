//! Functions of several files: folders and zips.

mod common;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;

use common::{Deployed, FUNCTION, boot, text, zygote};
use hushfire_client::read_function;
use zip::write::SimpleFileOptions;

const FILES: [(&str, &str); 7] = [
    ("main.py", include_str!("python/folder.py")),
    ("near.py", "VALUE = 'near'"),
    ("tools/__init__.py", ""),
    ("tools/far.py", "VALUE = 'far'"),
    ("data/é.txt", "private words"),
    ("data/empty", ""),
    (".git/config", "left out"),
];
const RESULT: &str = r#"["near","far","private words",["data","main.py","near.py","tools"]]"#;

fn write_folder(root: &Path, files: &[(&str, &str)]) {
    for (name, contents) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), contents).unwrap();
    }
}

fn write_zip(path: &Path, files: &[(&str, &str)], rename: impl Fn(&str) -> String) {
    let mut zip = zip::ZipWriter::new(File::create(path).unwrap());
    for (name, contents) in files {
        zip.start_file(rename(name), SimpleFileOptions::default()).unwrap();
        zip.write_all(contents.as_bytes()).unwrap();
    }
    zip.finish().unwrap();
}

fn deployed(path: &Path) -> Deployed {
    Deployed::with_function(boot(), read_function(FUNCTION, path).unwrap(), zygote())
}

#[test]
fn a_folders_files_are_sealed_and_each_call_finds_them_unchanged() {
    let folder = tempfile::tempdir().unwrap();
    write_folder(folder.path(), &FILES);
    write_folder(folder.path(), &[("env/pyvenv.cfg", "")]);
    symlink("nowhere", folder.path().join("dangling")).unwrap();
    let mut function = deployed(folder.path());
    assert_eq!([function.result("0"), function.result("0")], [RESULT; 2]);

    let sealed = text(&function.provider.seal_functions().next().unwrap().unwrap());
    assert!(!sealed.contains("private words") && !sealed.contains("near.py"));
}

#[test]
fn a_zip_is_read_however_it_was_made() {
    let zip = tempfile::NamedTempFile::new().unwrap();
    let renames: [fn(&str) -> String; 3] =
        [str::to_owned, |name| format!("project/{name}"), |name| name.replace('/', "\\")];
    for rename in renames {
        write_zip(zip.path(), &FILES, rename);
        assert_eq!(deployed(zip.path()).result("0"), RESULT, "{}", rename("a/b"));
    }
}

#[test]
fn a_large_file_arrives_whole() {
    let folder = tempfile::tempdir().unwrap();
    let source = "import hashlib, mmap, os\n\
        def handler(event):\n    \
            mapped = mmap.mmap(os.open('large', os.O_RDONLY), 0, prot=mmap.PROT_READ)\n    \
            return [hashlib.sha256(it).hexdigest() for it in (mapped, open('large', 'rb').read())]";
    write_folder(folder.path(), &[("only.py", source)]);
    let mut large = vec![0; (9 << 20) + 5];
    fastrand::Rng::with_seed(1).fill(&mut large);
    fs::write(folder.path().join("large"), &large).unwrap();
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&large));
    assert_eq!(deployed(folder.path()).result("0"), format!(r#"["{hash}","{hash}"]"#));
}

#[test]
fn what_is_no_function_is_refused_with_its_cause() {
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name);
    write_folder(&path("two"), &[("a.py", ""), ("b.py", "")]);
    write_folder(&path("huge"), &[("main.py", "")]);
    File::create(path("huge/model")).unwrap().set_len(1 << 40).unwrap();
    write_folder(&path("loop"), &[("main.py", "")]);
    symlink(".", path("loop/again")).unwrap();
    write_zip(&path("escape.zip"), &[("main.py", ""), ("../outside", "")], str::to_owned);
    write_zip(&path("empty.zip"), &[], str::to_owned);
    write_zip(&path("deep.zip"), &[("main.py", ""), (&"a/".repeat(2048), "")], str::to_owned);
    for (name, names) in [("above", ["a", "a/b"]), ("below", ["a/b", "a"]), ("same", ["a", "a/"])] {
        write_zip(&path(name), &names.map(|it| (it, "")), str::to_owned);
    }
    fs::write(path("cut.zip"), &fs::read(path("escape.zip")).unwrap()[..60]).unwrap();
    for (name, words) in [
        ("missing", "No such file"),
        ("two", "it has none of function.py"),
        ("huge", "larger than the 268435456 bytes"),
        ("loop", "loop"),
        ("escape.zip", "\"../outside\" lies outside"),
        ("empty.zip", "it has none of function.py"),
        ("deep.zip", "a path of more than 4095 bytes"),
        ("above", "\"a/b\" makes one name both a file and a folder"),
        ("below", "\"a\" makes one name both"),
        ("same", "\"a/\" makes one name both"),
        ("cut.zip", "invalid Zip archive"),
    ] {
        let error = read_function(FUNCTION, &path(name)).err().unwrap().to_string();
        assert!(error.contains(name) && error.contains(words), "{error}");
    }
}
