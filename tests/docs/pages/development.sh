run 'cargo test --test run'
run 'cargo xtask test --hardware'
