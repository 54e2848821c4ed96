//! Sentinel groups.

use crate::connecting::Certificates;
use crate::run::{HOLD, start_at};
use crate::support::{self, Server, eventually, free_port};
use crate::top::views;

/// It knows the server at `port` as `main`.
fn sentinel_of(port: u16, config: &str) -> Server {
    let mut sentinel = Server::stopped(&support::server_program());
    sentinel.configure(&format!("sentinel monitor main 127.0.0.1 {port} 1\n{config}"));
    assert!(sentinel.try_start(&["--sentinel"]), "{}", sentinel.log());
    sentinel
}

fn url_of(ports: &[u16]) -> String {
    let hosts: Vec<String> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("redis+sentinel://{}/main", hosts.join(","))
}

fn fail_over(sentinel: &Server) {
    sentinel.client().until("SENTINEL FAILOVER main", "OK");
}

/// The leases are so long that only the switch itself can cause a renewal.
#[test]
fn a_switch_is_followed_at_once_although_the_old_primary_still_answers() {
    let primary = Server::with_module("");
    let replica = primary.replica(Server::with_module);
    let sentinel = sentinel_of(primary.port, "");
    let url = url_of(&[free_port(), sentinel.port]);
    let mut holder = start_at(&url, &format!("lock job --lease 1h -- {HOLD}"));
    holder.printed_pid();
    let mut waiter = start_at(&url, "lock job --wait 1h -- echo ran");
    let top = start_at(&url, "top --json --interval 100ms");
    primary.client().await_waiters(1);
    primary.await_replica(&replica);

    fail_over(&sentinel);
    // Sentinel closes the clients of a server in the same step in which it promotes it.
    eventually("the replica is promoted", || replica.log().contains("MASTER MODE enabled"));
    let mut heir = replica.client();
    eventually("the lease is renewed there", || heir.info("cmdstat_rl.extend").starts_with("calls=1"));
    heir.await_waiters(1);
    let heirs_address = format!("127.0.0.1:{}", replica.port);
    eventually("top follows", || views(&top).iter().any(|view| view["nodes"][0] == heirs_address));
    assert!(start_at(&url, "show job").exits(0).contains("lock"));
    holder.finish().exits(0);
    assert_eq!(waiter.exits(0), "ran\n");
}

#[test]
fn a_job_stops_when_the_new_primary_lacks_its_lock_whatever_a_stale_sentinel_says() {
    let primary = Server::with_module("user blind on >x -@all");
    let replica = primary.replica(Server::with_module);
    let sentinel = sentinel_of(primary.port, "");
    // Its user may do nothing, so it finds no other Sentinel and never hears of the switch.
    let stale = sentinel_of(primary.port, "sentinel auth-user main blind\nsentinel auth-pass main x");
    let mut run = start_at(&url_of(&[sentinel.port, stale.port]), &format!("lock job --lease 1h -- {HOLD}"));
    run.printed_pid();
    primary.await_replica(&replica);
    replica.client().script("CONFIG SET replica-read-only no => OK\nDEL job => 1");
    fail_over(&sentinel);
    run.fails(76, "the lock 'job' was lost");
    assert!(
        stale
            .client()
            .run("SENTINEL GET-MASTER-ADDR-BY-NAME main")
            .to_string()
            .contains(&primary.port.to_string())
    );
}

#[test]
fn logins_a_database_and_tls_reach_their_servers() {
    let certificates = Certificates::new();
    let [primary_port, sentinel_port] = [(); 2].map(|()| free_port());
    let tls = |port| format!("{}\ntls-port {port}\n", certificates.config());
    let primary = Server::with_module(&(tls(primary_port) + "user app on >p@ss ~* +@all"));
    let _sentinel = sentinel_of(primary_port, &(tls(sentinel_port) + "tls-replication yes\nrequirepass a&b"));
    let url = format!("rediss+sentinel://app:p%40ss@127.0.0.1:{sentinel_port}/main/2");
    let line = format!("{} lock job --limit runs 'FIXED 9 1h' -- true", certificates.options());
    start_at(&url, &line).fails(69, "add ?sentinel_password=");
    start_at(&format!("{url}?sentinel_password=a%26b"), &line).exits(0);
    primary.client().script("SELECT 2 => OK\nGET runs => 1");
}

#[test]
fn a_wrong_url_or_name_is_explained() {
    let primary = Server::with_module("");
    let sentinel = sentinel_of(primary.port, "");
    let fails = |url: &str, status, words| {
        assert!(!start_at(url, "lock job -- true").fails(status, words).err().contains("secret"));
    };
    fails(&url_of(&[sentinel.port]).replace("main", "other"), 69, "knows no primary named 'other'");
    fails(&url_of(&[primary.port]), 69, "is not a Sentinel");
    fails(&url_of(&[free_port()]), 69, "cannot reach");
    for rest in ["127.0.0.1:1", "127.0.0.1:1/", "127.0.0.1:x/main", "127.0.0.1:1,/main", "127.0.0.1:1/a?b=c"]
    {
        fails(&format!("redis+sentinel://:secret@{rest}"), 2, "a Sentinel URL must look like");
    }
}
