run 'cargo test'
