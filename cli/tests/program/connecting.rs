//! Addresses, passwords and TLS.

use std::fs;

use tempfile::TempDir;

use crate::run::{start, start_at, url};
use crate::support::{self, Server, free_port};

const BOTH: [&str; 2] = ["lock job -- true", "top --once --interval 100ms"];

/// One self-signed certificate for 127.0.0.1, which both sides show and trust.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let (dir, pair) =
            (TempDir::new().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        fs::write(dir.path().join("cert"), pair.cert.pem()).unwrap();
        fs::write(dir.path().join("key"), pair.signing_key.serialize_pem()).unwrap();
        Self(dir)
    }

    fn path(&self, name: &str) -> String {
        format!("\"{}\"", self.0.path().join(name).display())
    }

    pub fn config(&self) -> String {
        let (cert, key) = (self.path("cert"), self.path("key"));
        format!("tls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {cert}")
    }

    pub fn options(&self) -> String {
        format!("--cacert {0} --cert {0} --key {1}", self.path("cert"), self.path("key"))
    }
}

#[test]
fn a_wrong_address_gives_one_line() {
    let mut stopped = Server::without_module("");
    stopped.kill();
    for line in BOTH {
        start(&stopped, line)
            .fails(69, &format!("cannot reach 127.0.0.1:{}: Connection refused", stopped.port));
        assert!(!start_at("http://:secret@127.0.0.1", line).fails(2, "redis://").err().contains("secret"));
    }
}

#[test]
fn a_server_without_the_module_gives_one_line() {
    let server = Server::without_module("");
    for line in BOTH {
        start(&server, line).fails(69, "does not have the redis-rl module");
    }
}

#[test]
fn a_replica_gives_one_line_instead_of_a_long_wait() {
    let primary = Server::with_module("");
    let replica = primary.replica(Server::with_module);
    start(&replica, "lock job --wait 1h -- true").fails(69, "is a replica");
}

#[test]
fn a_password_is_used_and_never_shown() {
    let server = Server::with_module(
        "requirepass s3cret/1\nuser cron on >pw ~jobs:* +rl.reserve +rl.replicas +rl.extend +rl.release",
    );
    let with = |credentials: &str| format!("redis://{credentials}@127.0.0.1:{}", server.port);
    for line in BOTH {
        start_at(&with(":s3cret%2F1"), line).exits(0);
        start(&server, line).fails(69, "needs a password");
        assert!(!start_at(&with(":guess"), line).fails(69, "did not accept").err().contains("guess"));
    }
    assert!(!start_at(&with(":guess"), "lock --help").exits(0).contains("guess"));
    start_at(&with("cron:pw"), "lock jobs:a --limit jobs:b 'FIXED 1 1h' -- true").exits(0);
    start_at(&with("cron:pw"), "top --once").fails(69, "NOPERM");
}

#[test]
fn the_option_wins_over_the_variable_and_names_a_database() {
    let (server, mut client) = support::start();
    client.script("SELECT 3 => OK\nRL.LOCK job ann 1h => 1 ...");
    start_at(&url(&server), &format!("lock job --url {}/3 -- true", url(&server))).fails(75, "held");
}

#[test]
fn a_unix_socket_works() {
    let server = Server::with_module("unixsocket socket");
    for line in BOTH {
        start_at(&format!("unix://{}", server.path("socket").display()), line).exits(0);
    }
}

#[test]
fn tls_checks_both_sides() {
    let (certificates, strangers, tls_port) = (Certificates::new(), Certificates::new(), free_port());
    let server = Server::with_module(&format!("tls-port {tls_port}\n{}", certificates.config()));
    let (tls_url, options) = (format!("rediss://127.0.0.1:{tls_port}"), certificates.options());
    for line in BOTH {
        start_at(&tls_url, &format!("{options} {line}")).exits(0);
        start_at(&tls_url, &format!("{} {line}", strangers.options())).fails(69, "certificate");
        start_at(&tls_url, &format!("--cacert {} {line}", certificates.path("cert"))).fails(69, "127.0.0.1");
        start_at(&format!("redis://127.0.0.1:{tls_port}"), line).fails(69, "TLS");
        start_at(&tls_url, &format!("--cacert /dev/null {line}")).fails(2, "not a PEM file");
        start(&server, &format!("{options} {line}")).fails(2, "rediss://");
    }
}

#[test]
fn a_sentinel_is_named_as_one() {
    let mut sentinel = Server::stopped(&support::server_program());
    sentinel.configure("");
    assert!(sentinel.try_start(&["--sentinel"]));
    for line in BOTH {
        for database in ["", "/2"] {
            start_at(&format!("{}{database}", url(&sentinel)), line).fails(69, "is a Sentinel");
        }
    }
}
