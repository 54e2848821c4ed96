#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| redis_rl::fuzz::lock_calls(data));
