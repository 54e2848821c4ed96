//! Bans and overrides: what they do to calls, and to the usage beneath them.

use crate::admission::LIMITERS;
use crate::support::*;

/// Runs `script` on an empty server for each limiter. `KIND` is its name, and `OWN` is its `kind` in `RL.INFO`.
#[track_caller]
pub fn for_each_limiter(script: &str) {
    let (_server, mut client) = start();
    for kind in LIMITERS {
        client.expect("FLUSHALL", "OK");
        client.script(&script.replace("KIND", kind).replace("OWN", &kind.to_lowercase()));
    }
}

#[test]
fn a_ban_refuses_every_call_and_keeps_the_usage() {
    for_each_limiter(
        "RL.KIND k 10 10d COST 4 => 1 10 6 ...
        RL.UNBAN k => 0
        RL.BAN k 1h => 3600000
        RL.BAN k 1m => ~3600000
        RL.KIND k 10 10d => 0 10 0 ~3600000 *
        RL.KIND k 10 10d COST 0 => 0 10 0 ~3600000 *
        RL.KIND k 10 10d PEEK => 0 10 0 ~3600000 *
        RL.KIND k 10 10d BAN 99d => 0 10 0 ~3600000 *
        RL.KIND k 10 10d COST 11 => 0 10 0 -1 *
        RL.KIND k 10 10d WAIT 1m => 0 10 0 ~3600000 *
        RL.ALL a 'FIXED 5 1h' k 'KIND 10 10d' => 0 10 0 ~3600000 ...
        RL.RESERVE r 1h a 'FIXED 5 1h' k 'KIND 10 10d' => 0 10 0 ~3600000 ...
        KEYS * => k
        RL.INFO k => kind ban ttl_ms * used 4 ...
        RL.BAN k 2h => 7200000
        RL.UNBAN k => 1
        RL.UNBAN k => 0
        RL.INFO k => kind OWN ttl_ms * used 4 ...
        RL.KIND k 10 10d => 1 10 5 0 *
        RL.UNBAN missing => 0
        RL.OVERRIDE missing OFF => 0
        KEYS * => k",
    );
}

#[test]
fn a_refusal_covers_both_the_ban_and_the_limit() {
    for_each_limiter(
        "RL.KIND k 1 1h => 1 ...
        RL.BAN k 1m => 60000
        RL.KIND k 1 1h => 0 1 0 ~3600000 ~3600000
        PTTL k => ~3600001
        RL.BAN k 1d => 86400000
        RL.KIND k 1 1h => 0 1 0 ~86400000 ~86400000
        PTTL k => ~86400000
        RL.UNBAN k => 1
        PTTL k => ~3600001",
    );
}

#[test]
fn forced_charges_and_settlements_are_recorded_beneath_controls() {
    for (control, lifting) in [
        ("RL.BAN k 1h", "RL.UNBAN k"),
        ("RL.OVERRIDE k 0 1h", "RL.OVERRIDE k OFF"),
        ("RL.OVERRIDE k 2 1h", "RL.OVERRIDE k off"),
    ] {
        for_each_limiter(&format!(
            "RL.RESERVE less 1h k 'KIND 20 20d COST 5' => 1 ...
            RL.RESERVE more 1h k 'KIND 20 20d COST 5' => 1 ...
            {control} => *
            RL.SETTLE less k 1 => 1
            RL.SETTLE more k 7 => 1
            RL.KIND k 20 20d COST 3 FORCE => 1 * 0 0 *
            RL.ALL k 'KIND 20 20d FORCE' => 1 * 0 0 ...
            RL.KIND k 20 20d => 0 * 0 ...
            {lifting} => 1
            RL.KIND k 20 20d => 1 20 7 0 *"
        ));
    }
}

#[test]
fn the_ban_of_the_option_drops_charges_until_it_is_lifted_or_joined() {
    for_each_limiter(
        "RL.RESERVE r 1h k 'KIND 10 10d COST 4' => 1 ...
        RL.KIND k 10 10d COST 7 BAN 20d => 0 10 0 1728000000 1728000000
        RL.KIND k 10 10d COST 2 FORCE => 1 ...
        RL.SETTLE r k 0 => 1
        RL.INFO k => kind ban ttl_ms ~1728000000 used 4 ...
        RL.BAN k 1h => ~1728000000
        RL.KIND k 10 10d FORCE => 1 ...
        RL.UNBAN k => 1
        RL.KIND k 10 10d => 1 10 4 0 *",
    );
}

#[test]
fn an_override_replaces_the_limit_in_commands_and_rules() {
    for_each_limiter(
        "RL.KIND k 5 100d COST 5 => 1 5 0 ...
        RL.OVERRIDE k 10 1h => 1
        RL.KIND k 5 100d => 1 10 4 0 *
        RL.KIND k 500 100d PEEK => 1 10 4 0 *
        RL.ALL k 'KIND 5 100d' => 1 10 3 0 * [ [ 1 10 3 0 * ] ]
        RL.RESERVE r 1h k 'KIND 5 100d COST 3' => 1 10 0 0 ...
        RL.KIND k 5 100d => 0 10 0 ...
        RL.SETTLE r k 0 => 1
        RL.KIND k 5 100d COST 0 => 1 10 3 0 *
        RL.OVERRIDE k 7 1m => 1
        RL.KIND k 50 100d => 0 7 0 ~60000 *
        RL.OVERRIDE k 0 1h => 1
        RL.KIND k 50 100d => 0 0 0 -1 *
        RL.OVERRIDE k OFF => 1
        RL.OVERRIDE k OFF => 0
        RL.KIND k 50 100d => 1 50 42 0 *",
    );
}

#[test]
fn after_an_override_that_ends_first_a_refusal_counts_on_the_calls_own_limit() {
    start().1.script(
        "RL.OVERRIDE k 2 1m => 1
        RL.SLIDE k 1 1h => 1 2 1 ...
        RL.SLIDE k 1 1d => 1 2 0 ...
        RL.SLIDE k 1 1h => 0 2 0 ~86400000 *
        RL.SLIDE k 9 1h => 0 2 0 ~60000 *
        RL.OVERRIDE k 2 2h => 1
        RL.SLIDE k 1 1h => 0 2 0 ~3600000 *",
    );
}

#[test]
fn only_off_and_del_remove_an_override() {
    for_each_limiter(
        "RL.OVERRIDE k 3 1d => 1
        RL.INFO k => kind override ttl_ms ~86400000 override [ limit 3 ttl_ms ~86400000 ] waiting 0 waiters [ ]
        RL.BAN k 1h => 3600000
        RL.KIND k 1 1h => 0 3 0 ~3600000 ~3600000
        RL.INFO k => kind ban ttl_ms ~86400000 banned_ms ~3600000 override [ limit 3 ttl_ms * ] waiting 0 waiters [ ]
        RL.UNBAN k => 1
        RL.RESERVE r 1h k 'KIND 1 1h COST 3' => 1 3 0 ...
        RL.SETTLE r k 0 => 1
        RL.BAN k 1h => 3600000
        RL.KIND k 1 1h => 0 3 0 ~3600000 ~3600000
        RL.OVERRIDE k 4 1d => 1
        RL.KIND k 1 1h => 0 4 0 ~3600000 ~3600000
        RL.UNBAN k => 1
        RL.KIND k 1 1h COST 4 => 1 4 0 0 ~3600000
        RL.KIND k 1 1h BAN 2h => 0 4 0 7200000 7200000
        RL.UNBAN k => 1
        RL.KIND k 9 1h => 0 4 0 ...
        RL.BAN k 1h => 3600000
        RL.OVERRIDE k OFF => 1
        RL.KIND k 9 1h => 0 9 0 ~3600000 *
        RL.OVERRIDE k 4 1d => 1
        DEL k => 1
        RL.KIND k 1 1h => 1 1 0 0 3600000",
    );
}

#[test]
fn an_override_sets_a_buckets_refill_and_its_capacity_unless_there_is_a_burst() {
    let (_server, mut client) = start();
    client.script(
        "RL.OVERRIDE a 10 1d => 1
        RL.BUCKET a 1 1h BURST 3 => 1 3 2 0 360000
        RL.OVERRIDE slow 1 1h => 1
        RL.BUCKET slow 1000 1d BURST 5000 => 0 * 0 -1 *
        RL.BUCKET slow 1000 1d BURST 5000 COST 2 FORCE => 1 ...
        RL.OVERRIDE slow OFF => 1
        RL.BUCKET slow 1000 1d BURST 5000 PEEK => 1 5000 4998 ...
        RL.OVERRIDE zero 0 1h => 1
        RL.BUCKET zero 5 1h BURST 5 => 0 * 0 -1 *
        RL.BUCKET zero 5 1h BURST 5 MAXDELAY 1d => 0 * 0 -1 *
        RL.BUCKET zero 5 1h COST 0 => 1 ...
        RL.BAN paced 1m => 60000
        RL.BUCKET paced 5 1h MAXDELAY 1d => 0 5 0 ~60000 *",
    );
    // Five tokens return in the override's half hour, and the other five take an hour each.
    client.expect("RL.OVERRIDE b 10 30m", "1");
    let full_in_ms = client.run("RL.BUCKET b 1 1h COST 10").number(4);
    assert!((19_800_000..20_000_000).contains(&full_in_ms), "{full_in_ms}");
}

#[test]
fn usage_and_controls_each_end_in_their_own_time_and_then_the_key_goes() {
    let (_server, mut client) = start();
    for kind in LIMITERS {
        client.script(&format!(
            "FLUSHALL => OK\n RL.OVERRIDE k 2 1h => 1\n RL.{kind} k 9 20ms COST 2 => 1 2 0 ..."
        ));
        client.until("RL.INFO k", "kind override ...");
        client.expect(&format!("RL.{kind} k 9 9d COST 2"), "1 2 0 0 *");
        client.script("RL.OVERRIDE k 1 20ms => 1\n RL.BAN k 30ms => 30");
        client.until(&format!("RL.{kind} k 9 9d PEEK"), "1 9 7 0 *");
        client.expect("RL.INFO k", &format!("kind {} ttl_ms * used 2 ...", kind.to_lowercase()));
        client.expect(&format!("RL.{kind} k 9 9d"), "1 9 6 0 *");
        if kind == "FIXED" {
            client.script("GET k => 3\n PTTL k => ~777600000");
        }
        for [usage, ban, limit] in [[60, 20, 40], [20, 60, 40], [20, 40, 60]] {
            client.script(&format!(
                "RL.{kind} brief 1 {usage}ms => 1 ...\n RL.BAN brief {ban}ms => {ban}\n RL.OVERRIDE brief 1 {limit}ms => 1"
            ));
            client.until("EXISTS brief", "0");
        }
        client.script(
            "RL.BAN b 1h => 3600000\n RL.UNBAN b => 1\n RL.OVERRIDE o 1 1h => 1\n RL.OVERRIDE o OFF => 1",
        );
        client.expect("KEYS *", "k");
    }
}

#[test]
fn a_long_log_goes_on_beneath_an_override() {
    let (primary, mut client) = start();
    let replica = primary.replica(Server::without_module);
    client.expect("RL.OVERRIDE k 300 1d", "1");
    for hit in 1..=300 {
        client.expect(&format!("RL.SLIDE k 1 {}", 3_600 + hit), &format!("1 300 {} 0 *", 300 - hit));
    }
    client.script("RL.SLIDE k 1 1h => 0 300 0 ~3601000 ~3900000\n PTTL k => ~86400000");
    primary.assert_copied_to(&replica);
    client
        .script("RL.OVERRIDE k OFF => 1\n RL.INFO k => kind slide ttl_ms ~3900000 used 300 entries 300 ...");
}

#[test]
fn info_shows_the_controls_and_the_usage_beneath_them() {
    start().1.script(
        "RL.FIXED k 9 1h COST 3 => 1 ...
        RL.OVERRIDE k 20 1d => 1
        RL.INFO k => kind fixed ttl_ms ~86400000 used 3 reset_after_ms ~3600000 override [ limit 20 ttl_ms ~86400000 ] ...
        RL.BAN k 1m => 60000
        RL.INFO k => kind ban ttl_ms ~86400000 used 3 reset_after_ms ~3600000 banned_ms ~60000 override [ limit 20 ...
        RL.SLIDE k 9 1h => -WRONGTYPE
        SET bare 4 => OK
        RL.BAN bare 1h => 3600000
        RL.INFO bare => kind ban ttl_ms ~3600000 used 4 reset_after_ms -1 ...
        PTTL bare => ~3600000",
    );
}

#[test]
fn controls_work_in_multi_and_scripts_and_a_refusal_under_them_writes_nothing() {
    let (_server, mut client) = start_with("rl.cl-throttle yes");
    let calls = ["MULTI", "RL.OVERRIDE k 3 1h", "RL.BAN k 1h", "RL.UNBAN k", "RL.FIXED k 1 1h", "EXEC"];
    client.pipeline(calls).remove(5).assert("1 3600000 1 [ 1 3 2 0 3600000 ]");
    for (call, reply) in [("RL.OVERRIDE k OFF", "1"), ("RL.UNBAN k", "0"), ("RL.BAN k 1h", "3600000")] {
        client.expect(&format!("EVAL 'return redis.call(unpack(ARGV))' 0 {call}"), reply);
    }
    let changes = client.info("rdb_changes_since_last_save");
    client.script(
        "RL.FIXED k 9 1h => 0 ...
        RL.FIXED k 9 1h BAN 1d => 0 ...
        RL.OVERRIDE k OFF => 0
        CL.THROTTLE k 1 1 1 => -WRONGTYPE
        EVAL_RO 'return redis.call(unpack(ARGV))' 0 RL.UNBAN k => -ERR",
    );
    assert_eq!(client.info("rdb_changes_since_last_save"), changes);
}
