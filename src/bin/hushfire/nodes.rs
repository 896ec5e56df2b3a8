//! The options that name nodes, and the credential for them.

use std::path::PathBuf;

use clap::Args;
use hushfire_client::remote::{DEFAULT_NODE, Node};
use hushfire_vmm::input::{self, Input};

use crate::failure::Failure;
use crate::trust;

#[derive(Args)]
pub struct NodeArgs {
    /// Where `hushfire serve` listens. May be repeated
    #[arg(long = "node", value_name = "URL", env = "HUSHFIRE_NODE", value_delimiter = ',')]
    #[arg(default_value = DEFAULT_NODE)]
    urls: Vec<String>,
}

#[derive(Args)]
pub struct ManagedNodeArgs {
    #[command(flatten)]
    pub nodes: NodeArgs,
    /// The file with the nodes' token
    #[arg(long, value_name = "FILE", env = "HUSHFIRE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Send the token to another machine without TLS
    #[arg(long)]
    allow_plain_http: bool,
}

impl NodeArgs {
    pub fn nodes(&self) -> Result<Vec<Node>, Failure> {
        trust::use_builtin_resolvers();
        Ok(self.urls.iter().map(|url| Node::new(url)).collect::<Result<_, _>>()?)
    }
}

impl ManagedNodeArgs {
    pub fn nodes(&self) -> Result<Vec<Node>, Failure> {
        let missing = "give --token-file: a node keeps its token in its state directory";
        let file = Input::new("token", self.token_file.as_ref().ok_or(Failure::usage(missing))?);
        let bytes = file.read_small()?;
        let token = input::text(&bytes).ok_or_else(|| file.invalid("it is not text"))?;
        let with_token = |node: Node| Ok(node.with_token(&token, self.allow_plain_http)?);
        self.nodes.nodes()?.into_iter().map(with_token).collect()
    }
}
