//! The guest images.
