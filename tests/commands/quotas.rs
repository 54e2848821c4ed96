use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::support::*;

const LIMITERS: [&str; 3] = ["FIXED", "SLIDE", "BUCKET"];

/// Runs `script` for each limiter, whose name stands where it says `LIMITER`.
fn for_each_limiter(script: &str) {
    let (_server, mut client) = start();
    for limiter in LIMITERS {
        client.script(&script.replace("LIMITER", limiter));
        client.expect("FLUSHALL", "OK");
    }
}

#[test]
fn a_refused_call_charges_no_rule_and_shows_which_refused() {
    let (_server, mut client) = start();
    let replies = client.pipeline(["RL.ALL tenant 'FIXED 10 1h' user 'SLIDE 1 1m'"; 20]);
    assert!(replies[0].is("1 1 0 0 60000 [ [ 1 10 9 0 3600000 ] [ 1 1 0 0 60000 ] ]"));
    let refusal = "0 1 0 ~60000 ~60000 [ [ 1 10 9 0 ~3600000 ] [ 0 1 0 ~60000 ~60000 ] ]";
    assert!(replies[1..].iter().all(|reply| reply.is(refusal)), "{replies:?}");
    client.expect("GET tenant", "1");
}

#[test]
fn when_tokens_are_short_the_request_is_not_charged_either() {
    for_each_limiter(
        "RL.LIMITER tokens 1000 300d COST 500 => 1 ...
        RL.ALL requests 'LIMITER 60 300d' tokens 'LIMITER 1000 300d COST 800' => 0 1000 500 ...
        EXISTS requests => 0
        RL.LIMITER tokens 1000 300d PEEK => 1 1000 500 ...",
    );
}

#[test]
fn a_reservation_is_charged_once_and_settled_once() {
    let (_server, mut client) = start();
    for limiter in LIMITERS {
        let reserve = format!("RL.RESERVE r{limiter} 1h {limiter} '{limiter} 1000 300d COST 800'");
        let first = client.expect(&reserve, "1 1000 200 ...");
        client.script(&format!(
            "{reserve} => {first}
            RL.RESERVE r{limiter} 1h {limiter} '{limiter} 1000 300d COST 799' => -ERR the receipt is for other
            RL.SETTLE r{limiter} stranger 300 => -ERR key 'stranger' is not on the receipt
            RL.SETTLE r{limiter} {limiter} 300 => 1
            RL.SETTLE r{limiter} {limiter} 300 => 1
            RL.SETTLE r{limiter} {limiter} 200 => -ERR the receipt was already settled
            RL.SETTLE missing {limiter} 0 => 0
            {reserve} => 0 1000 200 -1 ...
            RL.{limiter} {limiter} 1000 300d PEEK => 1 1000 700 ..."
        ));
    }
}

#[test]
fn settling_higher_charges_the_difference_even_past_the_limit() {
    for_each_limiter(
        "RL.RESERVE r 1h k 'LIMITER 1000 300d COST 800' => 1 ...
        RL.SETTLE r k 1200 => 1
        RL.SETTLE r k 1200 => 1
        RL.LIMITER k 2000 300d PEEK => 1 2000 800 ...
        RL.RESERVE refused 1h k 'LIMITER 1000 300d' => 0 1000 0 ...
        EXISTS refused => 0",
    );
}

#[test]
fn nothing_comes_back_from_a_charge_that_no_longer_counts() {
    let (_server, mut client) = start();
    for limiter in LIMITERS {
        client.expect(&format!("RL.RESERVE r{limiter} 1h {limiter} '{limiter} 1000 5ms COST 800'"), "1 ...");
        client.until(&format!("RL.{limiter} {limiter} 1000 300d COST 1000"), "1 ...");
        client.expect(&format!("RL.SETTLE r{limiter} {limiter} 300"), "1");
        client.expect(&format!("RL.{limiter} {limiter} 1000 300d"), "0 1000 0 ...");
    }
}

#[test]
fn what_was_used_stays_used_when_the_limit_changes() {
    for_each_limiter(
        "RL.LIMITER k 10 300d COST 8 => 1 10 2 ...
        RL.LIMITER k 5 300d => 0 5 0 ...
        RL.LIMITER k 20 300d COST 13 => 0 20 12 ...
        RL.LIMITER k 20 300d COST 12 => 1 20 0 ...
        RL.LIMITER k 20 300d => 0 20 0 ...
        RL.LIMITER drained 10 1h COST 10 => 1 10 0 ...
        RL.LIMITER drained 100 1h => 1 100 89 ...",
    );
}

#[test]
fn a_cost_that_can_never_fit_harms_nothing() {
    for_each_limiter(
        "RL.LIMITER k 10 1h COST 11 BAN 1h => 0 10 10 -1 0
        RL.LIMITER k 0 1h => 0 0 0 -1 0
        RL.LIMITER k 0 1h COST 0 => 1 0 0 0 0
        EXISTS k => 0
        RL.LIMITER k 10 1h => 1 10 9 ...
        RL.LIMITER k 10 1h COST 11 FORCE => 1 10 0 0 *",
    );
}

#[test]
fn a_large_cost_takes_no_more_room() {
    let (_server, mut client) = start();
    for limiter in ["SLIDE", "BUCKET"] {
        client.pipeline([
            "FLUSHALL",
            &format!("RL.{limiter} a 1000000 300d"),
            &format!("RL.{limiter} b 1000000 300d COST 100000"),
        ]);
        assert_eq!(client.run("MEMORY USAGE a"), client.run("MEMORY USAGE b"));
    }
}

#[test]
fn buckets_of_extreme_rates_answer_sanely() {
    let (_server, mut client) = start();
    for (limit, window) in [(6_000, "1s"), (2_000_000, "1s"), (1, "365d"), ((1i64 << 53) - 1, "1d")] {
        let calls =
            (0..200).map(|call| format!("RL.BUCKET {limit} {limit} {window} COST {}", [limit, 1][call % 2]));
        for reply in client.pipeline(calls) {
            assert!(
                (0..=limit).contains(&reply.number(2)) && (reply.number(0) == 1) == (reply.number(3) == 0),
                "{reply}"
            );
        }
    }
}

#[test]
fn a_ban_keeps_its_end_under_traffic_and_del_lifts_it() {
    let (_server, mut client) = start();
    for limiter in LIMITERS {
        let login = format!("RL.{limiter} k 5 10m BAN 15m");
        assert!(client.pipeline([&login; 5]).iter().all(|reply| reply.is("1 ...")));
        client.script(&format!("{login} PEEK => 0 ...\n {login} => 0 5 0 900000 900000"));
        let banned = client.dump();
        client.script(&format!(
            "{login} => 0 5 0 ~900000 ~900000
            RL.SLIDE k 500 1s BAN 1d => 0 500 0 ~900000 ~900000
            {login} FORCE => 1 5 0 0 ~900000
            RL.INFO k => kind ban ttl_ms ~900000 used 5 ..."
        ));
        assert_eq!(client.dump(), banned);
        client.script(&format!("DEL k => 1\n {login} => 1 5 4 ...\n DEL k => 1"));
    }
}

#[test]
fn aligned_windows_end_at_local_midnight() {
    let (_server, mut client) = start();
    for (align, zone) in [
        ("Asia/Shanghai", "Asia/Shanghai"),
        ("+08:00", "Asia/Shanghai"),
        ("europe/berlin", "Europe/Berlin"),
        ("utc", "UTC"),
    ] {
        for window in ["1d", "1w", "1mo"] {
            let call = format!("RL.FIXED {align}{window} 5 {window} ALIGN {align}");
            let reset_ms = client.expect(&call, "1 5 4 0 *").number(4);
            let end_ms = client.run(&format!("PEXPIRETIME {align}{window}")).number(0);
            let end = jiff::Timestamp::from_millisecond(end_ms).unwrap().in_tz(zone).unwrap();
            assert_eq!(end, end.start_of_day().unwrap());
            match window {
                "1d" => assert!(reset_ms <= 25 * 3_600_000),
                "1w" => assert_eq!(end.weekday(), jiff::civil::Weekday::Monday),
                _ => assert_eq!(end.day(), 1),
            }
        }
    }
}

#[test]
fn paced_callers_are_given_slots_100_ms_apart() {
    let (_server, mut client) = start();
    let pace = ["RL.BUCKET k 10 1s BURST 1 MAXDELAY 1s", "PEXPIRETIME k"];
    let replies = client.pipeline(pace.repeat(10));
    for (caller, pair) in (0..).zip(replies.chunks(2)) {
        assert_eq!(pair[1].number(0) - replies[1].number(0), caller * 100);
        assert!(pair[0].is("1 1 0 ...") && pair[0].number(3) == pair[0].number(4) - 100, "{pair:?}");
    }
}

#[test]
fn a_wrong_type_on_the_last_key_leaves_the_first_uncharged() {
    start().1.script(
        "RL.RESERVE r 1h a 'FIXED 9 1h COST 5' b 'SLIDE 9 1h COST 5' => 1 ...
        SET b hello => OK
        RL.ALL a 'FIXED 9 1h' b 'SLIDE 9 1h' => -WRONGTYPE
        RL.RESERVE r2 1h a 'FIXED 9 1h' b 'SLIDE 9 1h' => -WRONGTYPE
        RL.SETTLE r a 1 b 1 => -WRONGTYPE
        GET a => 5
        EXISTS r2 => 0
        RL.SETTLE r a 2 => 1",
    );
}

#[test]
fn a_combined_charge_reaches_replicas_as_one_transaction() {
    let (server, mut client) = start();
    let mut link = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    link.set_read_timeout(Some(patience())).unwrap();
    link.write_all(b"SYNC\r\n").unwrap();
    eventually("the link is online", || client.info("slave0").contains("online"));
    client.script("RL.ALL a 'FIXED 9 1h' b 'FIXED 9 1h' => 1 ...\n RL.ALL a 'FIXED 9 1h' b 'FIXED 9 1h' => 1 ...\n SET end end => OK");
    let words = BufReader::new(link)
        .split(b'\n')
        .map(|line| String::from_utf8_lossy(&line.unwrap()).trim().to_uppercase());
    let commands = words
        .take_while(|word| word != "END")
        .filter(|word| ["MULTI", "EXEC", "SET", "INCR"].contains(&&**word));
    assert_eq!(commands.collect::<Vec<_>>().join(" "), "MULTI SET SET EXEC MULTI INCR INCR EXEC SET");
}
