use crate::support::*;

#[test]
fn it_is_absent_unless_switched_on() {
    start().1.expect("CL.THROTTLE k 1 1 1", "-ERR unknown command");
}

#[test]
fn it_answers_by_redis_cells_conventions() {
    let (_server, mut client) = start_with("rl.cl-throttle yes");
    let calls =
        ["0", "8", "", "4", "3", "2", "1"].map(|quantity| format!("CL.THROTTLE k 6 3 120 {quantity}"));
    let replies: Vec<String> = client.pipeline(calls).iter().map(Reply::to_string).collect();
    let expected = [
        "0 7 7 -1 0",
        "1 7 7 -1 0",
        "0 7 6 -1 40",
        "0 7 2 -1 200",
        "1 7 2 40 200",
        "0 7 0 -1 280",
        "1 7 0 40 280",
    ];
    assert_eq!(replies, expected);
}

#[test]
fn it_carries_on_from_a_key_of_redis_cell() {
    let (_server, mut client) = start_with("rl.cl-throttle yes");
    let full_at_ns = (client.now_ms() + 250_000) * 1_000_000 + 123;
    client.script(&format!(
        "SET k {full_at_ns} EX 251 => OK
        CL.THROTTLE k 4 1 100 => 0 5 1 -1 *
        GET k => {}
        RL.INFO k => kind bucket ...",
        full_at_ns + 100_000_000_000
    ));
}

#[test]
fn it_has_none_of_redis_cells_faults() {
    start_with("rl.cl-throttle yes").1.script(
        "SET k hello => OK
        CL.THROTTLE k 1 1 1 => -WRONGTYPE
        CL.THROTTLE j 9007199254740990 1 86400 => -ERR the bucket would take over 3650 days
        CL.THROTTLE j 1 1 1 9007199254740991 => 1 2 2 -1 0
        CL.THROTTLE j 1 0 1 => -ERR count must be
        CL.THROTTLE j -1 1 1 => 1 0 0 -1 0
        SET past 1600000000000000000 => OK
        CL.THROTTLE past 1 1 1 3 => 1 2 2 -1 0",
    );
}
