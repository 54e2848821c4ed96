//! `RL.TOP`: which refusals it counts, and how well.

use crate::support::*;
use crate::waiting::queue_up;

#[test]
fn it_counts_the_refusals_of_limiters_pages_and_locks_in_one_database() {
    let (server, mut client) = start();
    client.script("RL.LOCK lock a 1h => 1 ...\n RL.IDEM idem 1h => 1 ...");
    assert!(client.run("RL.TOP").0.is_empty());
    for (call, times) in [
        ("RL.FIXED fixed 0 1h", 7),
        ("RL.SLIDE slide 0 1h", 6),
        ("RL.BUCKET bucket 0 1h", 5),
        ("RL.PAGE page 10 5 1h", 4),
        ("RL.LOCK lock b 1h", 1),
        ("RL.LOCK lock b 1h WAIT 1ms", 1),
        ("RL.RESERVE r 1h free 'FIXED 9 1h' lock 'LOCK 1h' rule 'FIXED 0 1h'", 1),
        ("RL.ALL free 'FIXED 9 1h' rule 'FIXED 0 1h'", 1),
        ("RL.FIXED peek 0 1h PEEK", 1),
        ("RL.ALL peek 'FIXED 0 1h PEEK'", 1),
        ("RL.PAGE peek 10 5 1h PEEK", 1),
        ("RL.IDEM idem 1h", 1),
    ] {
        (0..times).for_each(|_| _ = client.expect(call, "0 ..."));
    }
    let [mut granted] = queue_up(&server, ["RL.LOCK lock c 1h WAIT 1h"]);
    client.expect("RL.RELEASE lock a", "1");
    granted.receive().assert("1 ...");
    client.script(
        "RL.FIXED shadow 0 1h SHADOW => 1 ...
        RL.FIXED shadow 0 1h SHADOW PEEK => 1 ...
        RL.TOP => [ fixed 7 ] [ slide 6 ] [ bucket 5 ] [ page 4 ] [ lock 3 ] [ rule 2 ]
        RL.TOP count 2 => [ fixed 7 ] [ slide 6 ]
        RL.TOP SHADOW COUNT 100 => [ shadow 1 ]
        SELECT 1 => OK
        RL.FIXED fixed 0 1h => 0 ...
        RL.TOP => [ fixed 1 ]",
    );
}

#[test]
fn it_lists_ten_keys_by_default_and_leaves_out_very_long_ones() {
    let (_server, mut client) = start();
    let longest = [b"\xff\r\n\0".as_slice(), &[b'x'; 1_020]].concat();
    for key in [&longest, &longest, &[b'y'; 1_025].to_vec()] {
        client.run_bytes(&[b"RL.FIXED", key, b"0", b"1h"]).assert("0 ...");
    }
    assert_eq!(client.run("RL.TOP").0, [b"[", &longest[..], b"2", b"]"]);
    client.pipeline((0..110).map(|key| format!("RL.FIXED {key} 0 1h")));
    assert_eq!(["RL.TOP", "RL.TOP COUNT 100"].map(|call| client.run(call).0.len() / 4), [10, 100]);
}

/// `RL_REFUSED_KEYS` is how many keys are refused once each.
#[test]
fn it_finds_three_hot_keys_among_many_in_bounded_memory() {
    let (_server, mut client) = start();
    let refuse = "for n = ARGV[1], ARGV[1] + ARGV[2] - 1 do
        redis.call(\"RL.FIXED\", ARGV[3] .. n, 0, 1, unpack(ARGV, 4))
        for hot = 1, 3 do
            if n % (20 * hot) == 0 then redis.call(\"RL.FIXED\", \"hot\" .. hot, 0, 1, unpack(ARGV, 4)) end
        end
    end";
    let (keys, prefix) = (scale("RL_REFUSED_KEYS", 12_000), "x".repeat(1_000));
    let memory = |client: &mut Client| client.info("used_memory").parse::<i64>().unwrap();
    client.script(&format!(
        "EVAL '{}' 0 0 0 x => nil\n RL.FIXED k 1 1 PEEK => 1 ...",
        refuse.replace('\n', " ")
    ));
    client.pipeline(["INFO everything", "RL.TOP"]);
    let bytes_before = memory(&mut client);
    for option in ["", "SHADOW"] {
        for first in (0..keys).step_by(1_000) {
            client.expect(&format!("EVAL '{refuse}' 0 {first} 1000 {prefix} {option}"), "nil");
        }
        let top = client.expect(&format!("RL.TOP COUNT 3 {option}"), "[ hot1 * ] [ hot2 * ] [ hot3 * ]");
        let real = [20, 40, 60].map(|every| keys.div_ceil(every) as i64);
        let error = (keys as i64 + real.iter().sum::<i64>()) / 100;
        println!("{top} for {real:?}, which may be short by {error}");
        for (index, real) in real.into_iter().enumerate() {
            assert!((real - error..=real).contains(&top.number(4 * index + 2)), "{top}");
        }
    }
    let grown_bytes = memory(&mut client) - bytes_before;
    println!("the server grew by {grown_bytes} bytes");
    assert!(grown_bytes < 1_000_000, "{grown_bytes}");
}

#[test]
fn the_runbooks_line_asks_every_primary_of_a_cluster() {
    let cluster = Cluster::start(false);
    let keys = ["api:a", "api:b", "api:c", "api:d", "api:e"];
    for key in keys {
        cluster.nodes[cluster.home_of(key)].client().expect(&format!("RL.FIXED {key} 0 1h"), "0 ...");
    }
    let line =
        include_str!("../../docs/runbook.md").lines().find(|line| line.starts_with("redis-cli --cluster"));
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", line.unwrap()]).env("NODE", format!("127.0.0.1:{}", cluster.nodes[0].port));
    let output = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    assert!(keys.iter().all(|key| output.contains(&format!("{key}\n1"))), "{output}");
}
