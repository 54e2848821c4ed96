//! These tests hold the scheduler to its promises of order, for calls with several keys.

use super::node::{Answer, Node, Reply};
use crate::core::time::{Millis, Retry};
use crate::decide::claim::finish;
use crate::decide::tests::at;
use crate::wait::waiter::Place;

impl Node {
    fn all(&mut self, ms: u64, pairs: &[(&str, &str)]) -> Reply {
        self.combined(None, pairs, at(ms))
    }

    fn waiting_at(&self, key: &str) -> usize {
        self.scheduler.lock().unwrap().waiters_at(0, key.as_bytes(), 100).0
    }

    fn release(&mut self, ms: u64, key: &str, owner: &str) {
        let (_, change) =
            finish::release(self.named(key).get(at(ms)), owner.as_bytes(), None, at(ms)).unwrap();
        self.named(key).apply(change);
        self.wake(key, false, at(ms));
    }

    fn granted(&mut self) -> Vec<Place> {
        self.host.outbox.drain(..).filter(|(_, answer)| answer.grants()).map(|(place, _)| place).collect()
    }
}

fn retry_of(reply: Reply) -> Retry {
    let Reply::Now(Answer::Rules(answers)) = reply else { panic!("{reply:?}") };
    answers.iter().map(|answer| answer.verdict.retry).max().unwrap()
}

#[test]
fn a_call_waits_only_if_every_rule_that_holds_it_up_will_fit_within_its_wait() {
    for (other, waits) in [
        ("FIXED 1 100ms", false),
        ("FIXED 1 100ms WAIT 99ms", false),
        ("FIXED 1 100ms WAIT 100ms", true),
        ("FIXED 0 100ms WAIT 1h", false),
        ("FIXED 2 100ms", true),
    ] {
        let mut node = Node::default();
        assert!(node.all(0, &[("a", "FIXED 1 50ms"), ("b", "FIXED 1 100ms")]).grants());
        assert_eq!(
            matches!(node.all(0, &[("a", "FIXED 1 50ms WAIT 1s"), ("b", other)]), Reply::Parked(_)),
            waits,
            "{other}"
        );
    }
}

#[test]
fn a_waiter_stands_at_its_longest_wait_and_keeps_nobody_from_its_other_keys() {
    let mut node = Node::default();
    assert!(node.all(0, &[("a", "FIXED 1 50ms"), ("b", "FIXED 2 100ms")]).grants());
    let waiter = node.all(0, &[("a", "FIXED 1 50ms WAIT 1s"), ("b", "FIXED 2 100ms COST 2 WAIT 1s")]).place();
    assert_eq!((node.waiting_at("a"), node.waiting_at("b")), (0, 1));
    assert!(node.all(50, &[("a", "FIXED 1 50ms")]).grants());
    for held in ["FIXED 2 100ms", "FIXED 2 100ms PEEK", "FIXED 1 100ms BAN 1h"] {
        assert_eq!(retry_of(node.all(60, &[("b", held)])), Retry::After(Millis(40)), "{held}");
    }
    assert!(
        node.all(60, &[("b", "FIXED 2 100ms COST 0")]).grants()
            && node.all(60, &[("b", "FIXED 2 100ms FORCE")]).grants()
    );
    assert_eq!(node.next_answers(), (100, vec![(waiter, true)]));
}

#[test]
fn another_rule_refuses_a_waiter_only_once_its_own_key_has_room_and_only_then_starts_a_ban() {
    for (busy_until_ms, grants) in [(99, true), (101, false)] {
        let mut node = Node::default();
        assert!(node.all(0, &[("a", "FIXED 1 100ms")]).grants());
        let waiter = node.all(0, &[("a", "FIXED 1 100ms WAIT 1s"), ("b", "FIXED 1 1s BAN 1h")]).place();
        assert!(node.all(0, &[("b", &format!("FIXED 1 {busy_until_ms}ms"))]).grants());
        node.wake("a", false, at(50));
        assert_eq!(node.next_answers(), (100, vec![(waiter, grants)]));
        assert_eq!(node.named("b").ttl_ms(at(100)), if grants { 1_000 } else { 3_600_000 });
    }
}

#[test]
fn a_waiter_gives_a_counter_its_missing_ttl() {
    let mut node = Node::default();
    node.named("a").value = b"1".to_vec();
    let waiter = node.all(0, &[("a", "FIXED 1 100ms WAIT 1h")]).place();
    assert_eq!(node.next_answers(), (100, vec![(waiter, true)]));
}

#[test]
fn one_tenants_backlog_leaves_a_shared_limit_fully_usable() {
    const SHARED: (&str, &str) = ("shared", "BUCKET 100 1s BURST 1 WAIT 2h");
    for tenant in ["SLIDE 1 100ms WAIT 2h", "SLIDE 1 1h WAIT 2h"] {
        let mut node = Node::default();
        (0..101).for_each(|_| _ = node.all(0, &[("backlog", tenant), SHARED]));
        let mut grants = 0;
        for ms in 0..2_000 {
            node.fire_due_timers(at(ms));
            grants += node.granted().len()
                + usize::from(node.all(ms, &[("shared", "BUCKET 100 1s BURST 1")]).grants());
        }
        assert!(grants >= 195, "{tenant}: {grants} of 200");
    }
}

/// Gives a node on which a large call has just come back to `a`, and so has room set aside.
fn with_set_aside() -> (Node, Place) {
    let mut node = Node::default();
    assert!(node.all(0, &[("a", "SLIDE 2 100ms")]).grants());
    let large =
        node.all(0, &[("a", "SLIDE 2 100ms COST 2 WAIT 1s"), ("b", "SLIDE 2 100ms COST 2 WAIT 1s")]).place();
    assert!(node.all(50, &[("b", "SLIDE 2 100ms")]).grants());
    node.fire_due_timers(at(100));
    assert!(node.waiting_at("b") == 1 && node.all(120, &[("a", "SLIDE 2 100ms")]).grants());
    node.fire_due_timers(at(150));
    assert_eq!(node.waiting_at("a"), 1);
    (node, large)
}

#[test]
fn a_waiter_that_comes_back_to_a_key_is_passed_only_by_calls_that_cannot_delay_it() {
    let (mut node, large) = with_set_aside();
    assert!(node.all(160, &[("b", "SLIDE 2 60ms")]).grants());
    for later in ["SLIDE 2 61ms", "SLIDE 2 61ms PEEK"] {
        assert_eq!(retry_of(node.all(160, &[("b", later)])), Retry::After(Millis(60)), "{later}");
    }
    let patient = node.all(160, &[("b", "SLIDE 9 100ms WAIT 1s")]).place();
    assert_eq!(node.next_answers(), (220, vec![(large, true), (patient, true)]));
    assert!(node.is_empty());
}

#[test]
fn those_whom_a_set_aside_held_up_go_on_when_its_waiter_leaves() {
    let (mut node, large) = with_set_aside();
    let later = node.all(160, &[("b", "SLIDE 2 100ms WAIT 1s")]).place();
    node.service(at(170)).disconnect(large);
    assert_eq!(node.next_answers(), (170, vec![(later, true)]));
}

#[test]
fn a_waiter_for_two_locks_loses_its_set_aside_after_its_lease() {
    let mut node = Node::default();
    let take =
        |node: &mut Node, ms, owner, key| node.combined(Some(owner), &[(key, "LOCK 1h WAIT 1h")], at(ms));
    assert!(take(&mut node, 0, "first", "a").grants());
    let both = node
        .combined(Some("both"), &[("a", "LOCK 500ms WAIT 1h"), ("b", "LOCK 900ms WAIT 1h")], at(0))
        .place();
    assert!(take(&mut node, 1, "second", "b").grants());
    node.release(2, "a", "first");
    assert!(take(&mut node, 3, "holder", "a").grants());
    node.release(4, "b", "second");
    let second_lock = take(&mut node, 5, "holder again", "b").place();
    assert_eq!(node.next_answers(), (504, vec![(second_lock, true)]));
    node.release(600, "b", "holder again");
    node.release(600, "a", "holder");
    assert_eq!(node.granted(), [both]);
}

#[test]
fn a_grant_reads_as_few_keys_with_a_long_backlog_as_with_a_short_one() {
    let reads_for_20_grants = |waiters_each: usize| {
        let mut node = Node::default();
        for tenant in ["t1", "t2", "t3"].repeat(waiters_each) {
            node.all(0, &[(tenant, "SLIDE 1 25ms WAIT 1h"), ("shared", "SLIDE 1 10ms WAIT 1h")]);
        }
        let before = node.host.reads;
        (0..20).for_each(|_| assert!(node.next_answers().1.iter().all(|(_, grants)| *grants)));
        node.host.reads - before
    };
    assert_eq!(reads_for_20_grants(1_000), reads_for_20_grants(20));
}

#[test]
fn a_window_that_ends_during_a_timer_is_not_followed_by_one_that_began_earlier() {
    let mut node = Node::default();
    assert!(node.all(0, &[("a", "FIXED 1 50ms"), ("b", "FIXED 2 60ms")]).grants());
    let waiter = node.all(0, &[("a", "FIXED 1 50ms WAIT 1s"), ("b", "FIXED 2 60ms")]).place();
    node.host.stalls_until = Some(at(70));
    assert_eq!(node.next_answers(), (70, vec![(waiter, true)]));
    assert_eq!(retry_of(node.all(70, &[("b", "FIXED 1 60ms")])), Retry::After(Millis(60)));
}

#[test]
fn new_terms_end_a_hopeless_wait_at_once_unless_writes_are_paused() {
    for (has_new_terms, is_paused, refused) in [(true, false, 2), (false, false, 0), (true, true, 0)] {
        let mut node = Node::default();
        assert!(node.all(0, &[("a", "BUCKET 1 100ms")]).grants());
        node.all(0, &[("a", "BUCKET 1 100ms WAIT 1s")]).place();
        node.all(0, &[("a", "BUCKET 1 100ms WAIT 2s")]).place();
        assert!(node.all(10, &[("a", "BUCKET 1 100ms COST 50 FORCE")]).grants());
        node.host.is_paused = is_paused;
        node.service(at(10)).wake(0, [&b"a"[..]].into_iter(), has_new_terms);
        assert_eq!(node.host.outbox.len(), refused, "{has_new_terms} {is_paused}");
        assert_eq!(node.granted(), []);
    }
}

#[test]
fn calls_that_wait_for_different_keys_without_taking_from_them_do_not_stand_behind_each_other() {
    let mut node = Node::default();
    let mut wait_for_ban = |key, ban| {
        assert!(node.all(0, &[(key, ban)]).grants() && !node.all(0, &[(key, ban)]).grants());
        node.all(0, &[("shared", "FIXED 9 1s"), (key, "FIXED 1 1s COST 0 WAIT 1s")]).place()
    };
    let long = wait_for_ban("a", "FIXED 1 50ms BAN 500ms");
    let short = wait_for_ban("b", "FIXED 1 50ms BAN 100ms");
    assert_eq!(node.next_answers(), (100, vec![(short, true)]));
    assert_eq!(node.next_answers(), (500, vec![(long, true)]));
}
