//! The messages that pass through the untrusted host, with both ends of each.
//!
//! | Message | Sender | Receiver |
//! |---|---|---|
//! | evidence | [`Gate::evidence`] | [`Evidence::parse`] |
//! | deployment | [`SignedDeployment::seal`] | [`Gate::deploy`] |
//! | kept deployment | [`Held::keep`] | [`Gate::restore`] |
//! | function | [`Function::seal`] | [`Gate::open_function`] |
//! | session hello | [`Handshake::start`] | [`Gate::open_session`] |
//! | session welcome | [`Gate::open_session`] | [`Handshake::finish`] |
//! | call | [`Request::seal`], [`Session::seal`] | [`Gate::open_call`] |
//! | reply | [`Gate::seal_reply`] | [`Pending::open`], [`PendingInSession::open`] |
//!
//! [`broker`] has those between a Linux guest and a key server. Maintenance has a [`grant`] from
//! that server, a [`Snapshot`], a migration's [`Meeting`] and [`Frozen`] sessions, and the [`log`].
//! The nodes of a [`fleet`] get their deployments from it too.
//!
//! Large messages are encrypted and decrypted in place. Nothing here checks an SNP report: that is
//! the step between [`Evidence`] and [`Monitor`].

pub mod broker;
mod broker_id;
mod call;
mod chain;
mod deployment;
mod envelope;
mod error;
mod evidence;
pub mod fleet;
mod frames;
mod frozen;
mod function;
mod gate;
pub mod grant;
mod held;
mod keys;
pub mod log;
mod meeting;
mod payload;
mod policy;
mod profile;
mod progress;
mod proof;
mod reach;
mod receipt;
mod record;
mod reply;
mod service;
mod session;
mod signed;
mod snapshot;
mod stored;
mod tenancy;
#[cfg(test)]
mod tests;
mod upkeep;
mod wire;

pub use broker_id::BrokerId;
pub use call::{Call, Request, Ticket, is_sessionless};
pub use chain::{Chain, MAX_STAGES, Stage};
pub use deployment::{MAX_DEPLOYMENT_SIZE, SignedDeployment, Target};
pub use error::TrustError;
pub use evidence::{Evidence, Monitor, MonitorKeys, PublicKeys};
pub use frames::{FrameKey, MAX_FRAME_DATA};
pub use frozen::{Frozen, Leaving, room_for_sessions};
pub use function::{Function, OpenedFunction};
pub use gate::{Gate, MAX_DEPLOYMENTS, MAX_SESSIONS};
pub use held::{ChipKey, Held, Parcel};
pub use keys::{FunctionKey, ProviderKey, Realm, SIMULATED_CHIP_ID};
pub use meeting::{Link, Meeting, Side};
pub use payload::{Encoding, Payload};
pub use policy::{Deployment, Limits, Listing, TcbFloor, release_digest};
pub use profile::{Phase, Profile};
pub use progress::{Carried, Progress, ProgressKey};
pub use proof::{Claim, Leg, Proof};
pub use reach::{Reach, StoreAccess};
pub use receipt::{Origin, Receipt, Salts, Status, Subject};
pub use record::{Form, Record};
pub use reply::{Draft, Pending, Reply};
pub use service::Service;
pub use session::{Handshake, PendingInSession, Session, SessionId};
pub use snapshot::Snapshot;
pub use stored::Reference;
pub use upkeep::Upkeep;

type Result<T> = core::result::Result<T, TrustError>;
