//! Links, and the commands, options and tests that the prose names.

use std::fs;
use std::process::Command;

use hushfire_host::testing::skip;

use crate::commands::program;
use crate::manual::Page;

/// The fragment that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn leads_somewhere(page: &Page, destination: &str, text: Option<&str>) -> bool {
    let (file, fragment) = destination.split_once('#').unwrap_or((destination, ""));
    let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    let test = text.filter(|it| file.ends_with(".rs") && it.matches('_').count() > 1);
    match (path.exists(), fragment, test) {
        (false, ..) => false,
        (_, "", None) => true,
        (_, "", Some(test)) => fs::read_to_string(path).unwrap().contains(&format!("fn {test}(")),
        _ => Page::read(path).headings.iter().any(|it| anchor(it) == fragment),
    }
}

#[test]
fn every_link_leads_to_its_file_heading_or_test() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for (destination, text) in page.links.iter().filter(|it| !it.0.contains("://")) {
            if !leads_somewhere(&page, destination, text.as_deref()) {
                broken.push(format!("{}: {destination} {text:?}", page.name()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// Whether `name` has the subcommand and the options in `synopsis`.
fn has(name: &str, synopsis: &str) -> bool {
    let words = synopsis.split([' ', '[', ']']).take_while(|it| *it != "--");
    let subcommand = words.clone().take_while(|it| it.starts_with(char::is_lowercase));
    let help = Command::new(program(name)).args(subcommand).arg("--help").output().unwrap();
    let text = String::from_utf8(help.stdout).unwrap();
    let is_offered = |option| text.split([' ', ',', '[', ']', '\n']).any(|it| it == option);
    help.status.success() && words.filter(|it| it.starts_with("--")).all(is_offered)
}

#[test]
fn every_command_within_a_sentence_exists_with_its_options() {
    assert!(!has("hushfire", "key old") && !has("hushfire", "key new FILE [--old]"));
    let mut unknown = Vec::new();
    for (name, prefix) in [("hushfire", "hushfire "), ("xtask", "cargo xtask ")] {
        if !program(name).exists() {
            skip(format_args!("{name} has not been built"));
            continue;
        }
        let spans = Page::all().into_iter().flat_map(|page| page.spans);
        unknown.extend(spans.filter(|it| it.strip_prefix(prefix).is_some_and(|it| !has(name, it))));
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
}
