//! The manual's pages, as far as the tests read them.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    /// Each with its language.
    pub blocks: Vec<(String, String)>,
    /// Code within a sentence or a table.
    pub spans: Vec<String>,
    /// Each destination, with its text if that is code.
    pub links: Vec<(String, Option<String>)>,
    pub headings: Vec<String>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let directories = [Path::new(ROOT).to_owned(), Path::new(ROOT).join("docs")];
        let files = directories.into_iter().flat_map(|it| fs::read_dir(it).unwrap());
        let paths = files.map(|it| it.unwrap().path());
        paths.filter(|it| it.extension() == Some("md".as_ref())).map(Self::read).collect()
    }

    pub fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let mut page = Self { path, ..Self::default() };
        let (mut words, mut last_span) = (String::new(), None);
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(kind)) => {
                    let CodeBlockKind::Fenced(language) = kind else {
                        panic!("{:?} has an indented block, which no test would run", page.path)
                    };
                    page.blocks.push((language.to_string(), String::new()));
                    words.clear();
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.last_mut().unwrap().1 = words.clone(),
                Event::Start(Tag::Heading { .. }) => words.clear(),
                Event::End(TagEnd::Heading(_)) => page.headings.push(words.clone()),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push((dest_url.to_string(), None));
                    last_span = None;
                }
                Event::End(TagEnd::Link) => page.links.last_mut().unwrap().1 = last_span.take(),
                Event::Code(code) => {
                    words.push_str(&code);
                    page.spans.push(code.to_string());
                    last_span = Some(code.to_string());
                }
                Event::Text(text) => words.push_str(&text),
                _ => {}
            }
        }
        page
    }

    pub fn name(&self) -> &str {
        self.path.file_stem().unwrap().to_str().unwrap()
    }
}
