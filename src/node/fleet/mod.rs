//! A node as one of many. For each provider that it follows, a `follower` reads the lineup at that
//! provider's broker, and has the node hold just what is in it: it will `pull` what is lacking.
//!
//! Only a signed lineup takes a deployment away, so an outage changes nothing on a running node.

mod follower;
mod pull;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use hushfire_client::ProviderKey;
use hushfire_client::registry::Registry;
use hushfire_client::remote::Broker;
use hushfire_host::sync::{lock, unpoisoned};
use hushfire_protocol::Digest;

use self::follower::Follower;
use crate::Error;
use crate::deployments::Deployments;

/// How long a request waits for a deployment that may be on its way.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_UNKNOWN: usize = 4096;

/// Where a node's deployments come from.
pub struct Sources {
    /// The broker of each provider to follow, by that provider's public key.
    pub brokers: BTreeMap<Digest, Broker>,
    /// What to pull from, in the order to try them.
    pub registries: Vec<Registry>,
    /// What the node signs its requests for keys with.
    pub operator: ProviderKey,
    /// How often to read each lineup.
    pub poll: Duration,
}

/// Whose fault it is that a node lacks something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Broker,
    Registry,
    Node,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Broker, Self::Registry, Self::Node];

    pub fn name(self) -> &'static str {
        match self {
            Self::Broker => "broker",
            Self::Registry => "registry",
            Self::Node => "node",
        }
    }
}

/// What the followers and the requests tell each other.
#[derive(Default)]
pub struct Fleet {
    board: Mutex<Board>,
    changed: Condvar,
}

#[derive(Default)]
struct Board {
    /// How often a request has asked for a look at the lineups.
    asked: u64,
    providers: BTreeMap<Digest, Progress>,
    /// Hashes that a look has not found. Callers who keep to a withdrawn one cause no more.
    unknown: HashSet<Digest>,
}

#[derive(Clone, Default)]
struct Progress {
    /// The value of `asked` at the start of its last round, if it has finished one.
    answered: Option<u64>,
    /// The length of the longest lineup that it has held all of.
    caught_up: Option<usize>,
    is_cut_off: bool,
    /// The deployments that it has failed to get.
    missing: BTreeMap<Digest, Source>,
}

impl Fleet {
    pub fn join(deployments: &Arc<Deployments>, sources: Sources) -> Result<Arc<Self>, Error> {
        let providers = sources.brokers.keys().map(|key| (*key, Progress::default())).collect();
        let fleet = Arc::new(Self {
            board: Board { providers, ..Board::default() }.into(),
            ..Self::default()
        });
        let sources = Arc::new(sources);
        for &provider in sources.brokers.keys() {
            let follower = Follower::new(provider, &fleet, deployments, &sources);
            thread::Builder::new().name("follower".into()).spawn(|| follower.run())?;
        }
        Ok(fleet)
    }

    pub fn follows(&self, provider: &Digest) -> bool {
        lock(&self.board).providers.contains_key(provider)
    }

    /// One provider's fault does not keep a node from the others, and no later one changes this,
    /// or it would take every node out of service at once.
    pub fn has_caught_up(&self) -> bool {
        let board = lock(&self.board);
        let all = || board.providers.values();
        let is_of_use =
            all().all(|it| it.caught_up.is_some()) || all().any(|it| it.caught_up > Some(0));
        is_of_use && all().all(|it| it.answered.is_some())
    }

    pub fn missing(&self) -> usize {
        lock(&self.board).providers.values().map(|it| it.missing.len()).sum()
    }

    /// Has the followers look at once, and waits until the node holds a deployment or will not.
    pub fn wait_for(&self, hash: &Digest, is_held: impl Fn() -> bool) -> Result<(), Error> {
        let mut board = lock(&self.board);
        let ticket = (!board.unknown.contains(hash)).then(|| {
            board.asked += 1;
            self.changed.notify_all();
            board.asked
        });
        let is_looking = |it: &Board| it.providers.values().any(|it| it.answered < ticket);
        let mut board = self.wait(board, PATIENCE, |board| !is_held() && is_looking(board));
        // The causes hold addresses that are not the caller's business.
        let why = if is_held() {
            return Ok(());
        } else if let Some(source) = board.providers.values().find_map(|it| it.missing.get(hash)) {
            &format!("it has failed at the {}, and the node's log says how", source.name())
        } else if is_looking(&board) {
            "it is still catching up"
        } else if board.providers.values().any(|it| it.is_cut_off) {
            "a broker does not answer"
        } else {
            if board.unknown.len() >= MAX_UNKNOWN {
                board.unknown.clear();
            }
            board.unknown.insert(*hash);
            return Ok(());
        };
        Err(Error::Unavailable(format!("this node has not got the deployment: {why}")))
    }

    fn wait<'a>(
        &self,
        board: MutexGuard<'a, Board>,
        limit: Duration,
        goes_on: impl Fn(&Board) -> bool,
    ) -> MutexGuard<'a, Board> {
        let waited = self.changed.wait_timeout_while(board, limit, |board| goes_on(board));
        unpoisoned(waited).0
    }

    fn report(&self, provider: Digest, progress: &Progress) {
        lock(&self.board).providers.insert(provider, progress.clone());
        self.changed.notify_all();
    }
}
