//! libFuzzer's program, for the target that `HUSHFIRE_FUZZ_TARGET` names.

#![no_main]

libfuzzer_sys::fuzz_target!(init: hushfire_fuzz::prepare(), |input: &[u8]| {
    hushfire_fuzz::run(input);
});
