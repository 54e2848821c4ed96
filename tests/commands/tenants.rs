//! Tenants that share a key.

use crate::inbox::{await_told, queue};
use crate::support::*;

#[test]
fn every_call_that_can_name_a_tenant_lets_a_newcomer_pass_a_backlog() {
    for (fill, call) in [
        ("RL.FIXED k 1 1h", "RL.FIXED k 1 1h WAIT 9h TENANT {tenant} INBOX web {tag}"),
        ("RL.SLIDE k 1 1h", "RL.SLIDE k 1 1h WAIT 9h tenant {tenant} INBOX web {tag}"),
        ("RL.BUCKET k 1 1h", "RL.BUCKET k 1 1h WAIT 9h WEIGHT 1 TENANT {tenant} INBOX web {tag}"),
        ("RL.LOCK k ann 1h", "RL.LOCK k {tag} 1h ID 1 WAIT 9h TENANT {tenant} INBOX web {tag}"),
        ("RL.FIXED k 1 1h", "RL.ALL k 'FIXED 1 1h' b 'FIXED 9 1h TENANT {tenant}' 'WAIT 9h INBOX web {tag}'"),
        ("RL.LOCK k ann 1h", "RL.RESERVE {tag} 1h k 'LOCK 1h TENANT {tenant}' 'WAIT 9h INBOX web {tag}'"),
    ] {
        let (_server, mut client) = start();
        client.expect(fill, "1 ...");
        let call = |tag: &str| call.replace("{tenant}", &tag[..1]).replace("{tag}", tag);
        let [inbox, ..] = ["a1", "a2", "a3", "b1"].map(|tag| queue(&mut client, &call(tag)));
        for tag in ["a1", "b1", "a2", "a3"] {
            client.expect("DEL k", "1");
            await_told(&mut client, "k", &inbox, tag);
            client.expect(&call(tag), "1 ...");
        }
        assert_eq!(client.info("rl_wait_queues"), "0");
    }
}

#[test]
fn blocked_calls_share_by_cost_and_weight() {
    let (server, mut client) = start();
    client.expect("RL.LOCK k holder 1h PERMITS 6 COST 6", "1 ...");
    let calls = [("a1", 6, 1), ("a2", 6, 1), ("b1", 4, 1), ("b2", 4, 1), ("c1", 5, 2), ("c2", 5, 2)];
    let mut waiters = calls.map(|(owner, cost, weight)| {
        let options = format!("PERMITS 6 COST {cost} WAIT 1h TENANT {} WEIGHT {weight}", &owner[..1]);
        (owner, client.park(server.client(), &format!("RL.LOCK k {owner} 1h {options}")))
    });
    let mut holder = "holder";
    for next in ["c1", "b1", "c2", "a1", "b2", "a2"] {
        client.expect(&format!("RL.RELEASE k {holder}"), "1");
        waiters.iter_mut().find(|(owner, _)| *owner == next).unwrap().1.receive().assert("1 ...");
        holder = next;
    }
}

#[test]
fn info_names_the_tenants_that_wait_most() {
    let (_server, mut client) = start();
    client.expect("RL.FIXED k 1 1h", "1 ...");
    let call =
        |(tag, tenant): (usize, usize)| format!("RL.FIXED k 1 1h WAIT 2h TENANT t{tenant} INBOX web {tag}");
    client.pipeline((0..120).chain([119, 119, 7]).enumerate().map(call));
    let info = client
        .expect("RL.INFO k", "kind fixed ttl_ms * used 1 waiting 123 waiters [ [ owner nil ...")
        .to_string();
    let (waiters, tenants) = info.split_once(" tenants ").unwrap();
    assert!(waiters.contains("inbox web tenant t0 ]"), "{waiters}");
    assert!(
        tenants.starts_with("[ [ name t119 waiting 3 ] [ name t7 waiting 2 ] [ name t0 waiting 1 ]"),
        "{tenants}"
    );
    assert_eq!(tenants.matches("name").count(), 100);
}

#[test]
fn a_tenant_does_not_matter_to_a_call_that_cannot_wait() {
    let (_server, mut client) = start();
    client.script(
        "RL.FIXED k 9 1h COST 5 => 1 ...
        RL.FIXED k 9 1h COST 5 WAIT 2h TENANT a INBOX web t => 0 queued ...
        RL.FIXED k 9 1h TENANT b => 0 ...
        RL.FIXED k 9 1h TENANT b PEEK => 0 ...
        MULTI => OK
        RL.FIXED k 9 1h TENANT b WAIT 1h => QUEUED
        EXEC => [ 0 ...
        RL.FIXED k 9 1h TENANT b WAIT 1h => 1 9 3 ...",
    );
}

#[test]
fn mistakes_are_named() {
    let (_server, mut client) = start();
    client.script(&format!(
        "RL.FIXED k 1 1h WEIGHT 2 => -ERR WEIGHT needs TENANT
        RL.LOCK k ann 1h TENANT a WEIGHT 0 => -ERR WEIGHT must be a whole number from 1 to 1000
        RL.SLIDE k 1 1h TENANT a WEIGHT 1001 => -ERR WEIGHT must be
        RL.FIXED k 1 1h TENANT 'Acme Inc' => -ERR TENANT must be 1 to 64 bytes without white space
        RL.FIXED k 1 1h TENANT '' => -ERR TENANT must be
        RL.FIXED k 1 1h TENANT {0}x => -ERR TENANT must be
        RL.ALL a 'FIXED 1 1h TENANT a' b 'FIXED 1 1h TENANT a' => -ERR rule 2: only one rule may have TENANT
        RL.ALL a 'FIXED 1 1h' 'WAIT 1s TENANT a' => -ERR options: TENANT belongs in the rule
        RL.IDEM k 1h TENANT a => -ERR unknown option
        DBSIZE => 0
        RL.FIXED k 1 1h TENANT {0} WEIGHT 1000 => 1 ...
        RL.FIXED k 1 1h WAIT 2h TENANT a INBOX web t => 0 queued ...
        RL.FIXED k 1 1h WAIT 2h TENANT b INBOX web t => -ERR the INBOX tag is in use
        RL.FIXED k 1 1h WAIT 2h TENANT a WEIGHT 2 INBOX web t => -ERR the INBOX tag is in use",
        "x".repeat(64)
    ));
}
