run 'cargo xtask fuzz'
unavailable target/debug/examples/fuzzer "the build of \\\`cargo xtask fuzz\\\`"
run 'HUSHFIRE_FUZZ_TARGET'
