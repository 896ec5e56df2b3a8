//! The devices under a mock driver and a fake clock.

mod balloon;
mod block;
mod driver;
mod hostile;
mod mmds;
mod net;
mod snapshots;
mod vsock;
