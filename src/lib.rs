//! Hushfire.
