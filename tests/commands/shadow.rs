//! `SHADOW`: a rule that is judged and charged as if it were enforced, and never refuses.

use crate::admission::LIMITERS;
use crate::controls::for_each_limiter;
use crate::support::*;
use crate::waiting::queue_up;

#[test]
fn a_shadow_rule_would_refuse_exactly_what_the_enforced_rule_refuses() {
    let (_server, mut client) = start();
    let (mut random, mut counts) = (fastrand::Rng::with_seed(1), [0, 0]);
    for (kind, round) in LIMITERS.into_iter().flat_map(|kind| (0..10).map(move |round| (kind, round))) {
        for _ in 0..20 {
            let rule = format!("{kind} {} 30d COST {}", random.u8(10..30), random.u8(1..12));
            let call = |key: &str, option: &str| match round % 2 {
                0 => format!("RL.ALL {key} '{rule} {option}'"),
                _ => format!("RL.{} {option}", rule.replacen(' ', &format!(" {key} "), 1)),
            };
            let (enforced, shadow) = (client.run(&call("e", "")), client.run(&call("s", "SHADOW")));
            assert_eq!((shadow.number(0), &shadow.0[1..3]), (1, &enforced.0[1..3]), "{rule}");
            assert_eq!(shadow.number(3).signum(), enforced.number(3).signum(), "{rule}");
            assert!(shadow.number(3).abs_diff(enforced.number(3)) < 20_000, "{enforced} and {shadow}");
            counts[enforced.number(0) as usize] += 1;
        }
        client.expect("DEL e s", "2");
    }
    assert!(counts.iter().all(|count| *count > 50), "{counts:?}");
    assert_eq!(
        ["rl_shadow_refused", "rl_shadow_allowed"].map(|field| client.info(field)),
        counts.map(|n| n.to_string())
    );
    client.expect("RL.TOP", &format!("[ e {} ]", counts[0]));
    client.expect("RL.TOP SHADOW", &format!("[ s {} ]", counts[0]));
}

#[test]
fn a_shadow_rule_starts_no_ban_and_takes_a_ban_for_a_would_be_refusal() {
    for_each_limiter(
        "RL.KIND k 1 1h SHADOW PEEK => 1 1 1 0 0
        RL.KIND k 1 1h SHADOW => 1 1 0 0 3600000
        RL.KIND k 1 1h SHADOW PEEK => 1 1 0 ~3600000 ~3600000
        RL.KIND k 1 1h SHADOW COST 2 => 1 1 0 -1 ~3600000
        RL.KIND k 1 1h SHADOW BAN 1d => 1 1 0 ~3600000 *
        RL.INFO k => kind OWN ttl_ms ~3600000 used 1 ...
        RL.BAN k 1d => 86400000
        RL.KIND k 9 1h SHADOW => 1 9 0 ~86400000 *
        RL.UNBAN k => 1
        RL.OVERRIDE k 3 1d => 1
        RL.KIND k 1 1h SHADOW => 1 3 1 0 *",
    );
}

#[test]
fn a_shadow_rule_decides_a_call_only_among_shadow_rules() {
    for_each_limiter(
        "RL.ALL s 'KIND 1 1h SHADOW' e 'FIXED 2 1d' => 1 2 1 0 86400000 [ [ 1 1 0 0 3600000 ] [ 1 2 1 0 86400000 ] ]
        RL.ALL s 'KIND 1 1h SHADOW' e 'FIXED 2 1d' => 1 2 0 0 * [ [ 1 1 0 ~3600000 * ] [ 1 2 0 0 * ] ]
        RL.ALL t 'KIND 1 1d SHADOW' e 'FIXED 2 1d' => 0 2 0 ~86400000 ...
        EXISTS t => 0
        RL.ALL s 'KIND 1 1h SHADOW' t 'KIND 1 1d SHADOW' => 1 1 0 ~3600000 ...
        RL.ALL s 'KIND 1 1h SHADOW' t 'KIND 1 1d SHADOW' => 1 1 0 ~86400000 ...
        RL.ALL t 'KIND 1 1d SHADOW' u 'KIND 0 1h SHADOW' => 1 0 0 -1 ...
        RL.RESERVE r 1h s 'KIND 1 1h SHADOW' l 'LOCK 1m PERMITS 3' => 1 3 2 0 60000 ...",
    );
}

#[test]
fn a_resend_repeats_the_reply_and_a_settlement_skips_what_was_not_charged() {
    let (_server, mut client) = start();
    for kind in LIMITERS {
        client.expect("FLUSHALL", "OK");
        let call =
            |receipt| format!("RL.RESERVE {receipt} 1h s '{kind} 9 9d COST 5 SHADOW' e 'FIXED 99 1d COST 5'");
        client.expect(&call("charged"), "1 99 94 0 * [ [ 1 9 4 0 ...");
        for (receipt, real_cost) in [("less", 0), ("more", 8)] {
            let first = client.run(&call(receipt));
            assert!(first.number(0) == 1 && first.number(10) > 0, "{first}");
            assert_eq!(client.run(&call(receipt)), first);
            client.expect(&format!("RL.SETTLE {receipt} s {real_cost} e {real_cost}"), "1");
            client.expect("RL.INFO s", "kind * ttl_ms * used 5 ...");
        }
        client.script("GET e => 13\n RL.SETTLE charged s 2 => 1\n RL.INFO s => kind * ttl_ms * used 2 ...");
    }
    assert_eq!([client.info("rl_shadow_allowed"), client.info("rl_shadow_refused")], ["3", "12"]);
}

#[test]
fn a_shadow_rule_ignores_queues_and_is_counted_once_for_a_call_that_waited() {
    let (server, mut client) = start();
    client.expect("RL.FIXED k 5 1h", "1 ...");
    let [mut waiter] = queue_up(&server, ["RL.ALL k 'FIXED 5 1h COST 5 WAIT 2h' s 'FIXED 0 1h SHADOW'"]);
    client.script("RL.FIXED k 5 1h => 0 ...\n RL.FIXED k 5 1h SHADOW => 1 5 3 0 *\n DEL k => 1");
    waiter.receive().assert("1 5 0 0 3600000 [ [ 1 5 0 0 3600000 ] [ 1 0 0 -1 0 ] ]");
    client.expect("RL.TOP SHADOW", "[ s 1 ]");
}
