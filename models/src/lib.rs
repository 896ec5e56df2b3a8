//! Models of the protocols, each checked in every state that a hostile host can bring about.
//!
//! `symbolic` has the messages and the host, `steps` what several protocols share, and `protocols`
//! the models. `docs/models.md` says what they show, and what they leave out.

#![cfg(test)]

mod check;
mod protocols;
mod steps;
mod symbolic;
mod variant;
