use std::os::unix::fs::PermissionsExt;
use std::{fs, thread};

use hushfire_protocol::tree::Tree;
use hushfire_protocol::zygote::{Header, Index};

use super::*;

fn empty_cache() -> (tempfile::TempDir, Cache) {
    let directory = tempfile::tempdir().unwrap();
    let cache = Cache { directory: directory.path().join("zygotes") };
    (directory, cache)
}

/// The default interpreter's image, and whether this call built it.
fn fetch(cache: &Cache) -> (Zygote, bool) {
    let mut built = false;
    let zygote =
        cached_or_built(cache, &Runtime::Python(Spec::default()), |_| built = true).unwrap();
    (zygote, built)
}

#[test]
fn an_image_is_built_once_and_a_damaged_one_is_rebuilt_the_same() {
    let (_directory, cache) = empty_cache();
    let [first, second] = thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| fetch(&cache))).map(|user| user.join().unwrap())
    });
    assert_eq!(first.0, second.0);
    assert!(first.1 != second.1, "exactly one of two first users builds");
    let zygote = first.0;
    assert_eq!(fetch(&cache), (zygote.clone(), false));

    let image = fs::read(&zygote.path).unwrap();
    let header = Header::parse(&image).unwrap();
    assert_eq!(Index::parse(&image[..header.index_len()]).unwrap().digest(), zygote.digest);
    let tree = Tree::open(&image[header.block_offset(0) as usize..]).unwrap();
    assert!(tree.arguments().starts_with(b"/usr/bin/python3\0"));

    fs::write(&zygote.path, &image[..100]).unwrap();
    assert_eq!(fetch(&cache), (zygote, true));
}

#[test]
fn a_result_is_forgotten_when_its_key_or_a_stamped_file_changes() {
    let (directory, cache) = empty_cache();
    let file = directory.path().join("library");
    let get = |key: &str, fresh: u32| {
        cache.slot([key]).get_or_make(|| Ok((fresh, vec![Stamp::of(&file)]))).unwrap()
    };
    assert_eq!([get("a", 1), get("a", 2), get("b", 3)], [1, 1, 3]);
    fs::write(&file, "new").unwrap();
    assert_eq!([get("a", 4), get("a", 5)], [4, 4]);
}

#[test]
fn what_is_not_python_is_refused_by_name() {
    let (directory, cache) = empty_cache();
    let script = directory.path().join("python3");
    fs::write(&script, "#!/bin/sh\necho 'no such version' >&2; exit 1\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    for (command, words) in [
        ("no-such-python".as_ref(), "cannot find no-such-python on PATH"),
        ("/no/such/python".as_ref(), "cannot use /no/such/python"),
        ("/bin/true".as_ref(), "/bin/true is not CPython 3.9 or later"),
        (script.as_path(), "no such version"),
    ] {
        let spec = Spec { python: Some(Path::to_owned(command)), ..Spec::default() };
        let error =
            cached_or_built(&cache, &Runtime::Python(spec), |_| {}).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
