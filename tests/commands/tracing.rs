//! Notes on requests, and the filters of `RL.TOP` and `RL.SCAN`.

use crate::scan::walk;
use crate::support::*;

#[test]
fn a_note_stays_with_an_open_claim_until_its_commit() {
    let (_server, mut client) = start();
    let mut note_after = |call: &str| {
        assert!(!client.run(call).is("-"), "{call}");
        let info = client.run("RL.INFO k");
        info.text(info.0.iter().position(|word| word == b"note").unwrap() + 1)
    };
    for (call, note) in [
        ("RL.IDEM k 1h OWNER a LEASE 50ms NOTE 'POST /pay 1'", "POST /pay 1"),
        ("RL.IDEM k 1h OWNER b FINGERPRINT other NOTE mismatch", "POST /pay 1"),
        ("RL.IDEM k 1h OWNER b WAIT 1m TAKEOVER NOTE second", "second"),
        ("RL.EXTEND k b 1h", "second"),
        ("RL.RELEASE k b", "second"),
        ("RL.IDEM k 1h OWNER c TAKEOVER", "second"),
        ("RL.COMMIT k c RESULT paid", "nil"),
    ] {
        assert_eq!(note_after(call), note, "{call}");
    }
    client.script(&format!(
        "GETRANGE k 3 3 => I
        RL.IDEM k 1h OWNER d NOTE late => 0 done 3 -1 paid
        RL.IDEM j 1h NOTE text => -ERR NOTE needs OWNER
        RL.IDEM j 1h OWNER a NOTE {0}x => -ERR NOTE must be at most 1024 bytes
        RL.IDEM j 1h OWNER a NOTE {0} => 1 new ...",
        "x".repeat(1_024)
    ));
}

#[test]
fn top_matches_the_names_that_the_server_matches() {
    let (_server, mut client) = start();
    for key in ["{acme}:a", "{acme}:b1", "{bolt}:a", "a*c", "abc", "a-c", "a]", "abcabd", "A\\"] {
        client.run_bytes(&[b"RL.BAN", key.as_bytes(), b"1h"]);
        client.run_bytes(&[b"RL.FIXED", key.as_bytes(), b"1", b"1h"]);
    }
    let patterns =
        r"* {acme}:* *:a a?c a\*c a[b*]c a[^b]c [a-b]* [b-a]bc *ab? *a*b*d a[\]] a[b ?\ **c nothing";
    for pattern in patterns.split(' ').map(str::as_bytes) {
        let mut listed = client.run_bytes(&[b"RL.TOP", b"MATCH", pattern]).0;
        listed.retain(|word| ![&b"["[..], b"]", b"1"].contains(&&word[..]));
        let mut expected = client.run_bytes(&[b"KEYS", pattern]).0;
        listed.sort();
        expected.sort();
        assert_eq!(listed, expected, "{}", pattern.escape_ascii());
    }
    client.script("RL.FIXED abc 1 1h => 0 ...\n RL.TOP COUNT 1 MATCH {bolt}* => [ {bolt}:a 1 ]");
}

#[test]
fn scan_finds_every_key_with_an_override_or_with_waiters() {
    let (server, mut client) = start();
    client.pipeline([
        "RL.FIXED plain 1 1h",
        "RL.OVERRIDE bare 5 1h",
        "RL.FIXED banned 1 1h",
        "RL.OVERRIDE banned 5 1h",
        "RL.BAN banned 1h",
        "RL.LOCK lock a 1h",
        "RL.OVERRIDE lock 5 1h",
    ]);
    let _waiters = ["RL.LOCK lock b 1h WAIT 1h", "RL.FIXED plain 1 1h WAIT 2h"]
        .map(|call| client.park(server.client(), call));
    assert_eq!(walk(&mut client, "RL.SCAN {} STATUS overridden"), "banned bare lock");
    assert_eq!(walk(&mut client, "RL.SCAN {} STATUS waited"), "lock plain");
    assert_eq!(walk(&mut client, "RL.SCAN {} STATUS WAITED KIND lock"), "lock");
}

#[test]
fn align_takes_utc_as_java_prints_it() {
    let (_server, mut client) = start();
    for zone in ["Z", "z", "GMT", "UT", "UTC"] {
        client.expect(&format!("RL.FIXED {zone} 1 1d ALIGN {zone}"), "1 ...");
        assert_eq!(client.run(&format!("PEXPIRETIME {zone}")).number(0) % 86_400_000, 0);
    }
}
