//! `lock` and `top` on a cluster.

use serde_json::json;

use crate::run::{HOLD, start, start_at};
use crate::support::{Cluster, eventually, free_port};
use crate::top::views;

#[test]
fn locks_work_through_any_node_and_follow_their_slot() {
    let cluster = Cluster::start(false);
    let home = cluster.home_of("job");
    let elsewhere = &cluster.nodes[(home + 2) % 3];
    let long_key = format!("{{job}}{}", "k".repeat(300));
    for key in ["job", "{job}:lock", "a{job}b}", &long_key] {
        start(elsewhere, &format!("lock {key} --limit {{job}}:runs 'FIXED 9 1h' -- true")).exits(0);
    }
    cluster.nodes[home].client().expect("GET {job}:runs", "4");
    start(elsewhere, "lock job --limit other 'FIXED 9 1h' -- true").fails(2, "same hash tag");

    let mut holder = start(elsewhere, &format!("lock job --lease 3s -- {HOLD}"));
    holder.printed_pid();
    let mut waiter = start(elsewhere, "lock job --wait 1h -- echo ran");
    cluster.nodes[home].client().await_waiters(1);
    cluster.move_slot("job", false);
    let mut new_home = cluster.nodes[cluster.home_of("job")].client();
    eventually("the lease is renewed there", || new_home.info("cmdstat_rl.extend").starts_with("calls=1"));
    assert_eq!(waiter.out(), "");
    holder.finish().exits(0);
    assert_eq!(waiter.exits(0), "ran\n");
}

#[test]
fn a_lock_follows_a_failover_after_its_node_has_died() {
    let mut cluster = Cluster::start(true);
    let home = cluster.home_of("job");
    let mut run = start(&cluster.nodes[home], &format!("lock job --lease 9s -- {HOLD}"));
    run.printed_pid();
    cluster.nodes[home].await_replica(&cluster.nodes[home + 3]);
    cluster.nodes[home].kill();
    let mut heir = cluster.nodes[home + 3].client();
    // Until the failover, every node sends the program back to the dead one.
    let mut bystander = cluster.nodes[(home + 1) % 3].client();
    eventually("another node has been asked twice", || {
        let calls = bystander.info("cmdstat_rl.extend");
        calls.split(',').any(|field| field.strip_prefix("rejected_calls=").is_some_and(|count| count != "1"))
    });
    heir.expect("CLUSTER FAILOVER TAKEOVER", "OK");
    eventually("the lease is renewed there", || heir.info("cmdstat_rl.extend").starts_with("calls=1"));
    run.finish().exits(0);
    heir.expect("EXISTS job", "0");
}

#[test]
fn top_adds_up_all_primaries_and_names_one_that_is_down() {
    let mut cluster = Cluster::start(false);
    for (key, refusals) in [("a", 3), ("b", 2), ("c", 1)] {
        let line = format!("RL.FIXED {key} 0 1m");
        cluster.nodes[cluster.home_of(key)].client().pipeline(vec![line; refusals]);
    }
    let mut run = start(&cluster.nodes[0], "top --once --json --interval 100ms");
    run.exits(0);
    let keys = json!([{"key": "a", "refusals": 3}, {"key": "b", "refusals": 2}, {"key": "c", "refusals": 1}]);
    assert_eq!(
        (&views(&run)[0]["refused_keys"], views(&run)[0]["nodes"].as_array().unwrap().len()),
        (&keys, 3)
    );

    cluster.nodes[2].kill();
    let text = start(&cluster.nodes[0], "top --once --interval 100ms").exits(69);
    assert!(
        text.contains(&format!("Not counted: cannot reach 127.0.0.1:{}", cluster.nodes[2].port)),
        "{text}"
    );
}

#[test]
fn a_password_and_tls_reach_every_node() {
    let certificates = crate::connecting::Certificates::new();
    let cluster = Cluster::start_with(false, &certificates.config());
    let tls_ports = [(); 3].map(|()| free_port());
    for (node, tls_port) in cluster.nodes.iter().zip(tls_ports) {
        node.client()
            .expect(&format!("CONFIG SET tls-port {tls_port} cluster-announce-port {tls_port}"), "OK");
    }
    let mut first = cluster.nodes[0].client();
    eventually("the new ports are known", || {
        let slots = first.run("CLUSTER SLOTS").to_string();
        tls_ports.iter().all(|port| slots.contains(&format!(" {port} ")))
    });
    for node in &cluster.nodes {
        node.client().expect("CONFIG SET requirepass secret", "OK");
    }
    let (url, options) = (format!("rediss://:secret@127.0.0.1:{}", tls_ports[0]), certificates.options());
    for key in ["a", "b", "c"] {
        start_at(&url, &format!("{options} lock {key} -- true")).exits(0);
    }
    assert!(
        start_at(&url, &format!("{options} top --once --interval 100ms")).exits(0).contains("3 primaries")
    );
}
