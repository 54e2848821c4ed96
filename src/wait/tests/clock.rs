//! These tests step the wall clock, and count how long calls have waited.

use super::node::Node;
use crate::core::time::Now;
use crate::decide::tests::at;
use crate::wait::clock::{ClockReading, SteadyClock, SteadyMs};

#[test]
fn only_a_difference_that_the_readings_cannot_explain_is_a_step() {
    let mut clock = SteadyClock::default();
    let mut read = |wall_us, monotonic_before_us, monotonic_after_us| {
        let wall = Now::from_unix_us(wall_us);
        (clock.advance(ClockReading { wall, monotonic_before_us, monotonic_after_us }), clock.now())
    };
    assert_eq!(read(9_007_000, 7_000, 7_000), (true, SteadyMs(7)));
    assert_eq!(read(9_050_000, 8_000, 90_000), (false, SteadyMs(50)));
    assert_eq!(read(9_100_999, 100_000, 100_000), (false, SteadyMs(100)));
    assert_eq!(read(9_099_001, 100_000, 100_000), (false, SteadyMs(100)));
    assert_eq!(read(9_102_000, 101_000, 101_000), (true, SteadyMs(101)));
    assert_eq!(read(4_102_000, 102_000, 102_000), (true, SteadyMs(102)));
}

#[test]
fn a_step_neither_stretches_nor_shortens_a_wait() {
    for step_ms in [-5_000, 5_000] {
        let mut node = Node::default();
        assert!(node.combined(Some("holder"), &[("k", "LOCK 1h")], at(9_000)).grants());
        let id = node.combined(Some("r"), &[("k", "LOCK 1h WAIT 500ms")], at(9_000)).id();
        let stepped = |ms: u64| ms.wrapping_add_signed(step_ms);
        node.follow_steps(step_ms, at(stepped(9_100)));
        assert_eq!(node.next_answers(), (stepped(9_500), vec![(id, false)]));
    }
}

#[test]
fn after_a_step_every_queue_is_judged_anew_over_several_turns() {
    let mut node = Node::default();
    for key in (0..3_000).map(|key| key.to_string()) {
        assert!(node.all(0, &[(&key, "SLIDE 1 24s")]).grants());
        node.all(0, &[(&key, "SLIDE 1 24s WAIT 1m")]).id();
    }
    node.follow_steps(23_900, at(23_901));
    let reads = node.host.reads;
    assert!(node.settle(at(23_901)) > 3 && node.host.reads == reads + 3_000);
    let (ms, answers) = node.next_answers();
    assert_eq!((ms, answers.len(), node.count("wait_ms_sum")), (24_000, 3_000, 3_000 * 100));
}

#[test]
fn the_waits_that_end_in_a_grant_are_counted_by_length() {
    let mut node = Node::default();
    for ms in [10, 11, 1_000, 10_001, 60_001] {
        let key = ms.to_string();
        assert!(node.all(0, &[(&key, &format!("FIXED 1 {ms}ms"))]).grants());
        node.all(0, &[(&key, "FIXED 1 1ms WAIT 1h")]).id();
    }
    assert!(node.combined(Some("holder"), &[("k", "LOCK 1h")], at(0)).grants());
    node.combined(Some("r"), &[("k", "LOCK 1h WAIT 5ms")], at(0)).id();
    (0..6).for_each(|_| _ = node.next_answers());
    let fields = ["le_10ms", "le_100ms", "le_1s", "le_10s", "le_1m", "grants", "timeouts", "ms_sum"];
    assert_eq!(fields.map(|field| node.count(&format!("wait_{field}"))), [1, 2, 3, 3, 4, 5, 1, 71_023]);
}
