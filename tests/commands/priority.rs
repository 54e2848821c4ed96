//! `PRIORITY`, and the options of a whole call.

use crate::admission::LIMITERS;
use crate::support::*;
use crate::waiting::queue_up;

#[test]
fn waiters_are_served_by_priority_and_then_by_arrival() {
    let (server, mut client) = start();
    client.expect("RL.LOCK k holder 1h", "1 ...");
    let mut waiters = queue_up(
        &server,
        [
            "RL.LOCK k d 1h WAIT 1h PRIORITY -100",
            "RL.LOCK k b 1h WAIT 1h",
            "RL.RESERVE a 1h k 'LOCK 1h' 'priority +100 wait 1h'",
            "RL.LOCK k c 1h PRIORITY -0 WAIT 1h",
        ],
    );
    assert_eq!(client.run("RL.INFO k").field("priority"), Some(100));
    for (holder, next) in [("holder", 2), ("a", 1), ("b", 3), ("c", 0)] {
        client.expect(&format!("RL.RELEASE k {holder}"), "1");
        waiters[next].receive().assert("1 ...");
    }
}

#[test]
fn batch_jobs_under_a_lower_limit_leave_the_rest_to_plain_calls() {
    let (server, mut client) = start();
    for kind in LIMITERS {
        client.script(&format!("FLUSHALL => OK\n RL.{kind} k 80 1h COST 80 => 1 ..."));
        let _batch = queue_up(&server, [&format!("RL.{kind} k 80 1h WAIT 2h PRIORITY -1")]);
        client.script(&format!(
            "RL.{kind} k 100 1h PRIORITY -1 => 0 100 20 ...
            RL.ALL k '{kind} 100 1h' 'PRIORITY -2' => 0 100 20 ...
            RL.{kind} k 100 1h PEEK => 1 100 20 ...
            RL.{kind} k 100 1h => 1 100 19 ..."
        ));
        drop(_batch);
        client.await_waiters(0);
    }
}

#[test]
fn the_wait_of_a_whole_call_is_that_of_each_rule_that_may_have_it_and_has_none() {
    let (_server, mut client) = start();
    client.script(
        "RL.FIXED full 1 1h => 1 ...
        RL.FIXED brief 1 30ms => 1 ...
        RL.RESERVE r 1h brief 'FIXED 1 30ms' a 'FIXED 0 1h FORCE' b 'FIXED 0 1h SHADOW' 'WAIT 1h' => 1 ...
        RL.RESERVE r 1h brief 'FIXED 1 30ms' a 'FIXED 0 1h FORCE' b 'FIXED 0 1h SHADOW' 'PRIORITY 3' => 1 ...
        GET a => 1
        RL.ALL full 'FIXED 1 1h WAIT 0' 'WAIT 2h' => 0 1 0 ~3600000 ...
        RL.ALL full 'FIXED 1 1h PEEK' 'WAIT 2h' => 0 1 0 ~3600000 ...
        RL.ALL full 'FIXED 1 1h BAN 90m' 'WAIT 2h' => 0 1 0 5400000 ...",
    );
}

#[test]
fn the_options_are_no_key() {
    let node = Cluster::lone_node();
    node.client().script(
        "COMMAND GETKEYS RL.ALL a x b y 'WAIT 1s' => a b
        COMMAND GETKEYS RL.ALL a x b y => a b
        COMMAND GETKEYS RL.RESERVE r 1h a x 'WAIT 1s' => r a
        ACL SETUSER api on nopass ~{t}* +@all => OK
        AUTH api any => OK
        RL.ALL {t}a 'FIXED 1 1h' 'WAIT 1s' => 1 ...
        RL.RESERVE {t}r 1h {t}b 'FIXED 1 1h' 'WAIT 1s INBOX n t' => 1 ...
        RL.ALL {t}a 'FIXED 1 1h' other 'FIXED 1 1h' => -NOPERM",
    );
}

#[test]
fn wrong_options_are_errors_that_name_the_cause() {
    let (_server, mut client) = start();
    let long = "n".repeat(129);
    client.script(&format!(
        "RL.FIXED k 1 1h PRIORITY 101 => -ERR PRIORITY must be a whole number from -100 to 100
        RL.SLIDE k 1 1h PRIORITY -101 => -ERR PRIORITY must be
        RL.BUCKET k 1 1h PRIORITY high => -ERR PRIORITY must be
        RL.LOCK k o 1h PRIORITY --1 => -ERR PRIORITY must be
        RL.IDEM k 1h OWNER o PRIORITY 1 => -ERR unknown option
        RL.ALL k 'FIXED 1 1h PRIORITY 1' => -ERR rule 1: PRIORITY is an option of the whole call
        RL.RESERVE r 1h k 'LOCK 1h INBOX n t' => -ERR rule 1: INBOX is an option of the whole call
        RL.ALL k 'FIXED 1 1h' 'WAIT soon' => -ERR options: WAIT must be
        RL.ALL k 'FIXED 1 1h' 'WAIT 1s COST 2' => -ERR options: unknown option 'COST'
        RL.ALL k 'FIXED 1 1h' 'INBOX n' => -ERR options: the INBOX tag needs a value
        RL.ALL k 'FIXED 1 1h' wait => -ERR each key must be followed by its rule
        RL.ALL k 'FIXED 1 1h' 'other key' => -ERR each key must be followed by its rule
        RL.FIXED k 1 1h WAIT 1s INBOX 'a b' t => -ERR the INBOX name must be 1 to 128 bytes
        RL.FIXED k 1 1h WAIT 1s INBOX n {long} => -ERR the INBOX tag must be 1 to 128 bytes
        RL.FIXED k 1 1h PEEK INBOX n t => -ERR INBOX and PEEK
        RL.LOCK k o 1h WAIT 1s INBOX n t => -ERR INBOX needs ID
        RL.IDEM k 1h INBOX n t => -ERR INBOX needs OWNER
        RL.INBOX k id 0 6s => -ERR timeout must be at most 5000ms
        RL.INBOX k id -1 0 => -ERR cursor must be
        RL.CANCEL k '' t => -ERR the INBOX name must be
        DBSIZE => 0"
    ));
}
