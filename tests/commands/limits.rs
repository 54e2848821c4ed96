//! Each stated limit, just inside and just past it, on a server with a memory cap.

use crate::support::*;

const CAPPED: &str = "maxmemory 64mb";

#[test]
fn arguments_at_their_limit_pass_and_those_past_it_change_nothing() {
    let (_server, mut client) = start_with(CAPPED);
    let bytes = |count: usize| ["x".repeat(count), "x".repeat(count + 1)];
    let rules = |count| (0..count).map(|key| format!("{key} 'SLIDE 1 1h' ")).collect::<String>();
    let padded = bytes(245).map(|spaces| format!("'FIXED 1 1h {}'", spaces.replace('x', " ")));
    let pair = |inside: &str, past: &str| [inside.to_string(), past.to_string()];
    for (call, [inside, past], named_limit) in [
        ("RL.FIXED k {} 1h", pair("9007199254740991", "9007199254740992"), "9007199254740991"),
        ("RL.SLIDE k 1 {}", pair("3650d", "315360000001ms"), "3650d"),
        ("RL.SLIDE k 1 {}", pair("1ms", "0"), "1ms"),
        ("RL.BUCKET k 1 1d BURST {}", pair("3650", "3651"), "3650 days"),
        ("RL.PAGE k 1 {} 1h ANYORDER", pair("9007199254740990", "9007199254740991"), "9007199254740991"),
        ("RL.LOCK k a 1h PERMITS {}", pair("4096", "4097"), "4096"),
        ("RL.LOCK k {} 1h", bytes(256), "256"),
        ("RL.LOCK k a 1h ID {}", bytes(256), "256"),
        ("RL.IDEM k 1h FINGERPRINT {}", bytes(1_024), "1024"),
        ("RL.ALL {}", [rules(64), rules(65)], "64"),
        ("RL.RESERVE r 1h {}", [rules(64), rules(65)], "64"),
        ("RL.ALL k {}", padded, "256"),
        ("RL.RESERVE r 1h {} 'FIXED 1 1h'", bytes(4_096), "4096"),
    ] {
        let refusal = client.expect(&call.replace("{}", &past), "-ERR");
        assert!(refusal.to_string().contains(named_limit), "{refusal}");
        client.expect("DBSIZE", "0");
        client.expect(&call.replace("{}", &inside), "1 ...");
        client.expect("FLUSHALL", "OK");
    }
}

#[test]
fn a_result_may_be_8_mib() {
    let (_server, mut client) = start_with(CAPPED);
    let result = vec![7; (8 << 20) + 1];
    client.expect("RL.IDEM k 1h OWNER a", "1 ...");
    client
        .run_bytes(&[b"RL.COMMIT", b"k", b"a", b"RESULT", &result])
        .assert("-ERR RESULT must be at most 8388608 bytes");
    client.run_bytes(&[b"RL.COMMIT", b"k", b"a", b"RESULT", &result[1..]]).assert("1");
    assert!(client.run("RL.IDEM k 1h").0[4] == result[1..]);
}

#[test]
fn a_result_or_a_long_log_keeps_no_spare_room() {
    let (_server, mut client) = start();
    for bytes in [100, 3_000, 400_000, 2_000_000] {
        client.script("FLUSHALL => OK\n RL.IDEM k 1h OWNER a => 1 ...");
        client.run_bytes(&[b"RL.COMMIT", b"k", b"a", b"RESULT", &vec![7; bytes]]).assert("1");
        let used = client.run("MEMORY USAGE k").number(0) as usize;
        assert!(used < bytes * 5 / 4 + 150, "{bytes} bytes take {used}");
    }
    // Each window is longer than the last, so each hit leaves at a time of its own.
    client.pipeline((0..1_000).map(|hit| format!("RL.SLIDE log 1000 {}ms", 86_400_000 + hit)));
    assert_eq!(client.run("RL.INFO log").field("entries"), Some(1_000));
    assert!(client.run("MEMORY USAGE log").number(0) <= 12_000);
}

#[test]
fn a_key_fills_up_to_its_limit_and_no_further() {
    let (_server, mut client) = start_with(CAPPED);
    for (call, most, past) in [
        ("RL.LOCK k a 1h ID {}", 1_024, "-ERR an owner may have at most 1024 holds"),
        ("RL.LOCK k {} 1h SHARED", 4_096, "0 0 0 *"),
        ("RL.PAGE k 1 {}0 1h ANYORDER", 1_024, "-ERR an export may have at most 1024"),
        ("RL.PAGE k 1 {} 1h ANYORDER OWNER {}", 1_024, "-ERR an export may have at most 1024"),
        ("RL.SLIDE k 10000 1h", 10_000, "0 10000 0 ..."),
    ] {
        for batch in Vec::from_iter(0..most).chunks(256) {
            let replies = client.pipeline(batch.iter().map(|number| call.replace("{}", &number.to_string())));
            assert!(replies.iter().all(|reply| reply.is("1 ...")), "{call}");
        }
        let full = client.dump();
        client.expect(&call.replace("{}", &most.to_string()), past);
        assert!(client.dump() == full);
        client.expect("DEL k", "1");
    }
}
