//! `top`.

use serde_json::{Value, json};

use crate::run::{Run, start};
use crate::support::{self, eventually};

pub fn views(run: &Run) -> Vec<Value> {
    let out = run.out();
    let whole_lines = out.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn once_shows_keys_shadow_refusals_and_waiters() {
    let (server, mut client) = support::start();
    client.pipeline(["RL.FIXED eve 0 1m"; 3]);
    client
        .script("RL.SLIDE bob 0 1m => 0 ...\nRL.FIXED trial 0 1m SHADOW => 1 ...\nRL.LOCK job a 1h => 1 ...");
    let _waiter = client.park(server.client(), "RL.LOCK job b 1h WAIT 1h");

    let view: Value = start(&server, "top --once --json --interval 100ms").exits(0).parse().unwrap();
    assert_eq!(view["refused_keys"], json!([{"key": "eve", "refusals": 3}, {"key": "bob", "refusals": 1}]));
    assert_eq!(view["shadow_keys"], json!([{"key": "trial", "refusals": 1}]));
    assert_eq!((&view["waiters"], &view["wait_queues"]), (&json!(1), &json!(1)));
    assert_eq!(view["commands"]["fixed"], json!({"calls_per_s": 0.0, "refused_per_s": 0.0}));

    let text = start(&server, "top --once --count 1 --interval 100ms").exits(0);
    assert!(["waiters: 1", "3  eve\n", "1  trial\n"].iter().all(|part| text.contains(part)), "{text}");
    assert!(!text.contains("bob"), "{text}");
}

#[test]
fn rates_are_calls_and_refusals_a_second() {
    let (server, mut client) = support::start();
    let (json, text) =
        (start(&server, "top --json --interval 500ms"), start(&server, "top --interval 500ms"));
    eventually("both have begun", || !views(&json).is_empty() && !text.out().is_empty());
    let calls = "for i = 1, 1000 do redis.call('RL.SLIDE', 'a', 750, '1h'); \
        redis.call('RL.FIXED', 'b', 500, '1h', 'SHADOW') end";
    client.expect(&format!("EVAL \"{calls}\" 0"), "nil");
    let busy = || views(&json).into_iter().find(|view| view["shadow"]["calls_per_s"] != 0.0);
    eventually("the calls are shown", || busy().is_some() && text.out().contains("shadow rules"));

    let view = busy().unwrap();
    let rates = |of: &Value| ["calls_per_s", "refused_per_s"].map(|name| of[name].as_f64().unwrap());
    let ([calls, refused], [_, shadow_refused]) = (rates(&view["commands"]["slide"]), rates(&view["shadow"]));
    // The interval is at least 500 ms, and longer on a busy machine.
    assert!((100.0..=2_000.0).contains(&calls), "{view}");
    assert!((refused - calls / 4.0).abs() < 0.1 && (shadow_refused - calls / 2.0).abs() < 0.1, "{view}");
    assert!(text.out().lines().any(|line| line.starts_with("RL.SLIDE") && line.ends_with(" 25%")));
}

#[test]
fn no_key_can_control_the_terminal() {
    let (server, mut client) = support::start();
    let key = ["é \x1b[2J\r\n\x7f\u{9b}\u{202e}\\".as_bytes(), b"\xff"].concat();
    client.run_bytes(&[b"RL.FIXED", &key, b"0", b"1m"]).assert("0 ...");
    let shown = r"é \x1b[2J\r\n\x7f\u{9b}\u{202e}\\\xff";
    assert!(start(&server, "top --once --interval 100ms").exits(0).ends_with(&format!("1  {shown}\n")));
    let view: Value = start(&server, "top --once --json --interval 100ms").exits(0).parse().unwrap();
    assert_eq!(view["refused_keys"][0]["key"], shown);
    client.run_bytes(&[b"RL.LOCK", b"\x1b[2J", b"ann", b"1h"]).assert("1 ...");
    start(&server, "lock \x1b[2J -- true").fails(75, r"'\x1b[2J'");
}

#[test]
fn the_live_view_outlasts_a_restart() {
    let (mut server, mut client) = support::start();
    client.expect("RL.FIXED before 0 1m", "0 ...");
    let run = start(&server, "top --json --interval 100ms");
    eventually("it has begun", || !views(&run).is_empty());
    server.kill();
    eventually("it names the problem", || views(&run).iter().any(|view| view["problems"] != json!([])));
    server.start();
    server.client().expect("RL.FIXED after 0 1m", "0 ...");
    eventually("it counts again", || {
        views(&run).iter().any(|view| view["refused_keys"][0]["key"] == "after")
    });
}
