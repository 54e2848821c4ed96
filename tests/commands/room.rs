//! The room for queued calls.

use crate::inbox::{await_told, queue};
use crate::support::*;

fn number(client: &mut Client, field: &str) -> u64 {
    client.info(field).parse().unwrap()
}

#[test]
fn one_backlog_shuts_nobody_else_out() {
    let (_server, mut client) = start_with("rl.max-waiters 100");
    client.script("RL.FIXED k 1 1h => 1 ...\n RL.FIXED other 1 1h => 1 ...");
    let replies = client.pipeline((0..200).map(|tag| format!("RL.FIXED k 1 1h WAIT 2h INBOX flood {tag}")));
    assert_eq!(replies.iter().filter(|reply| reply.is("-WAITFULL this backlog")).count(), 150);
    for call in ["other 1 1h", "k 1 1h PRIORITY 1", "k 1 1h TENANT ann"] {
        queue(&mut client, &format!("RL.FIXED {call} WAIT 2h INBOX web {}", call.replace(' ', "-")));
    }
    assert_eq!(["rl_waiters", "rl_wait_full"].map(|field| number(&mut client, field)), [53, 150]);
}

#[test]
fn cancels_fill_nothing() {
    let (_server, mut client) = start_with("rl.max-waiters 10");
    client.expect("RL.FIXED k 1 1h", "1 ...");
    for tag in 0..100 {
        queue(&mut client, &format!("RL.FIXED k 1 1h WAIT 2h INBOX web {tag}"));
        client.script(&format!("RL.CANCEL k web {tag} => 0 ...\n RL.CANCEL k stranger {tag} => nil"));
    }
    assert_eq!(number(&mut client, "rl_wait_bytes"), 0);
}

#[test]
fn the_bytes_that_are_counted_are_near_the_memory_that_is_used() {
    for (rule_count, key_bytes, choice) in
        [(1, 8, ""), (3, 30, "TENANT"), (16, 30, "CHOICE"), (64, 4_000, "")]
    {
        let (_server, mut client) = start_with("maxmemory 64mb");
        let key = |rule: usize| format!("{rule:0key_bytes$}");
        client.pipeline((0..rule_count).map(|rule| format!("RL.FIXED {} 1 1h", key(rule))));
        let call = |tag: usize| {
            let label = |rule| match choice {
                "CHOICE" => format!("CHOICE {rule}"),
                "TENANT" if rule == 0 => "TENANT acme".into(),
                _ => String::new(),
            };
            let rules = (0..rule_count).map(|rule| format!("{} 'FIXED 1 1h {}' ", key(rule), label(rule)));
            format!("RL.RESERVE r{tag} 1h {} 'WAIT 2h INBOX web {tag}'", rules.collect::<String>())
        };
        let before = number(&mut client, "used_memory");
        assert!(
            (0..)
                .map(|tag| client.run(&call(tag)))
                .find(|reply| !reply.is("0 queued ..."))
                .unwrap()
                .is("-WAITFULL")
        );
        let (used, counted) =
            (number(&mut client, "used_memory") - before, number(&mut client, "rl_wait_bytes"));
        assert!((8 << 20..9 << 20).contains(&counted), "{counted}");
        assert!(
            (counted * 6 / 10..counted * 11 / 10).contains(&used),
            "{rule_count} rules: {used} of {counted}"
        );
    }
}

#[test]
fn a_collected_result_is_not_kept() {
    let (_server, mut client) = start();
    let call = "RL.IDEM k 1h OWNER bob WAIT 1h INBOX web t";
    client.expect("RL.IDEM k 1h OWNER ann", "1 ...");
    let inbox = queue(&mut client, call);
    client.run_bytes(&[b"RL.COMMIT", b"k", b"ann", b"RESULT", &[b'x'; 1 << 20]]).assert("1");
    await_told(&mut client, "k", &inbox, "t");
    assert!(number(&mut client, "rl_wait_bytes") > 1 << 20);
    client.script(&format!("{call} => 0 done ...\n {call} => 0 done ..."));
    assert_eq!(number(&mut client, "rl_wait_bytes"), 0);
    client.script(&format!("FLUSHALL => OK\n {call} => 1 new ..."));
}
