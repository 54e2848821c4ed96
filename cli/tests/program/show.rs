//! `show`.

use serde_json::json;

use crate::run::{start, start_at};
use crate::support::{self, Cluster};
use crate::top::views;

/// Gives each line's cells, which stand at least two spaces apart.
fn rows(table: &str) -> Vec<Vec<&str>> {
    table
        .lines()
        .map(|line| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect())
        .collect()
}

#[test]
fn the_table_says_why_a_tenant_is_refused_and_leaves_out_its_receipts() {
    let (server, mut client) = support::start();
    client
        .pipeline((0..2_500).map(|n| format!("RL.RESERVE {{acme}}:r{n} 1h {{acme}}:day \"FIXED 2500 30d\"")));
    client.pipeline([
        "RL.FIXED {acme}:day 2500 30d",
        "RL.FIXED {acme}:day 2500 30d",
        "RL.SLIDE {acme}:minute 9 1h COST 4",
        "RL.BAN {acme}:minute 2h",
        "RL.FIXED {acme}:none 0 1h",
        "RL.LOCK {acme}:running ann 1h PERMITS 2 COST 2",
        "RL.OVERRIDE {acme}:running 3 1h",
        "RL.FIXED other 1 1h",
    ]);
    let _waiter = client.park(server.client(), "RL.LOCK {acme}:running bob 1h PERMITS 2 COST 2 WAIT 1h");

    let table = start(&server, "show {acme}:*").exits(0);
    let [headings, day, minute, none, running] = &rows(&table)[..] else { panic!("{table}") };
    assert_eq!(headings.join("|"), "KIND|USED|RESET IN|BAN|OVERRIDE|HOLDERS|WAITERS|REFUSALS|KEY");
    assert_eq!([&day[..2], &day[3..]].concat().join("|"), "fixed|2500|-|-|-|-|2|{acme}:day");
    assert!(day[2] == "30d" || day[2].starts_with("29d 23h 59m"), "{table}");
    assert!(minute[..2] == ["ban", "4"] && (minute[3] == "2h" || minute[3].starts_with("1h 59m")), "{table}");
    assert_eq!(none.join("|"), "-|-|-|-|-|-|-|1|{acme}:none");
    assert!(
        running[0] == "lock" && running[4].starts_with("3 for ") && running[5..7] == ["1", "1"],
        "{table}"
    );

    let keys = |filter: &str| {
        let table = start(&server, &format!("show * {filter}")).exits(0);
        rows(&table).iter().skip(1).map(|row| row[8].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(keys("--kind FIXED"), ["other", "{acme}:day"]);
    assert_eq!(keys("--status waited"), ["{acme}:running"]);
    assert_eq!(keys("--kind receipt").len(), 2_500);
}

#[test]
fn json_has_the_fields_of_rl_info_and_no_name_can_control_the_terminal() {
    let (server, mut client) = support::start();
    let name = b"\x1b[2J\n\xff";
    client.run_bytes(&[b"RL.LOCK", name, name, b"1h", b"PERMITS", b"2"]).assert("1 ...");
    client.run_bytes(&[b"RL.OVERRIDE", name, b"5", b"1h"]).assert("1");
    let shown = r"\x1b[2J\n\xff";
    assert!(start(&server, "show *").exits(0).ends_with(&format!("  {shown}\n")));
    let mut run = start(&server, "show * --json");
    run.exits(0);
    let [lock] = &views(&run)[..] else { panic!("{}", run.out()) };
    let fields = [&lock["key"], &lock["holders"][0]["owner"], &lock["override"]["limit"], &lock["waiters"]];
    assert_eq!(fields, [&json!(shown), &json!(shown), &json!(5), &json!([])]);
}

#[test]
fn a_mistake_or_a_denial_is_named() {
    let (server, mut client) = support::start();
    start(&server, "show acme").fails(0, "no key of the module matches 'acme'; try '*acme*'");
    start(&server, "show * --kind lokc").fails(2, "lokc");
    client.expect("ACL SETUSER ops on >secret ~acme* +rl.top", "OK");
    let url = format!("redis://ops:secret@127.0.0.1:{}/0", server.port);
    start_at(&url, "show *").fails(69, "NOPERM");
    client.pipeline(["ACL SETUSER ops +rl.scan", "RL.FIXED acme 1 1h", "RL.FIXED hidden 1 1h"]);
    assert_eq!(rows(&start_at(&url, "show *").exits(0)).len(), 2);
}

#[test]
fn it_walks_all_primaries_and_names_one_that_is_down() {
    let mut cluster = Cluster::start(false);
    for key in ["a", "b", "c"] {
        cluster.nodes[cluster.home_of(key)].client().expect(&format!("RL.FIXED {key} 1 1h"), "1 ...");
    }
    assert_eq!(rows(&start(&cluster.nodes[0], "show ?").exits(0)).len(), 4);
    cluster.nodes[2].kill();
    let mut run = start(&cluster.nodes[0], "show ?");
    assert_eq!(rows(&run.fails(69, "keys may be missing: cannot reach").out()).len(), 3);
}
