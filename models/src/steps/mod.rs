//! What several protocols share.

pub mod attestation;
pub mod deployment;
pub mod grant;
pub mod meeting;
