use super::super::lines::{Address, Alarm, Lines};
use super::super::queue::{Identity, Obstacle, Place, Queue, Terms, Waiter};
use super::super::turn::{Answer, Turn};
use super::node::{Node, Reply};
use crate::rule::change::Change;
use crate::rule::error::Error;
use crate::rule::tests::at;
use crate::rule::time::Millis;
use crate::rule::{idem, lock};

const WRITER: Terms = Terms::Lock(lock::Terms { lease: Millis(5_000), permits: 1 });
const READER: Terms = Terms::Lock(lock::Terms { lease: Millis(5_000), permits: lock::MAX_PERMITS });
const CLAIM: Terms = Terms::Idem(idem::Terms { ttl: Millis(99), lease: Millis(50), allows_takeover: true });

impl Node {
    fn held(terms: Terms) -> Self {
        let mut node = Self::default();
        assert!(
            matches!(node.ask(b"holder", b"", terms, Millis::ZERO, at(0)), Reply::Now(answer) if answer.grants())
        );
        node
    }

    fn park(&mut self, owner: &str, tag: &str, terms: Terms, wait_ms: u64, ms: u64) -> Place {
        match self.ask(owner.as_bytes(), tag.as_bytes(), terms, Millis(wait_ms), at(ms)) {
            Reply::Parked(place) => place,
            Reply::Now(answer) => panic!("{answer:?}"),
        }
    }

    /// Runs timers up to the next answers. Gives their time, and for each whether it grants.
    fn next_answers(&mut self) -> (u64, Vec<(Place, bool)>) {
        let mut ms = 0;
        for _ in 0..1_000 {
            if !self.outbox.is_empty() {
                return (ms, self.outbox.drain(..).map(|(place, answer)| (place, answer.grants())).collect());
            }
            ms = at(0).ms.until(self.timer.unwrap()).0;
            self.fire_due_timer(at(ms));
        }
        panic!("nobody is answered")
    }
}

#[test]
fn readers_wait_behind_a_writer_until_it_gives_up() {
    let mut node = Node::held(READER);
    let writer = node.park("w", "", WRITER, 33, 0);
    let readers = ["r1", "r2"].map(|owner| node.park(owner, "", READER, 9_000, 1));
    let last_writer = node.park("w2", "", WRITER, 9_000, 2);
    assert_eq!(node.next_answers(), (33, vec![(readers[0], true), (readers[1], true), (writer, false)]));
    assert_eq!(node.next_answers(), (5_033, vec![(last_writer, true)]));
    assert!(node.timer.is_none() && node.lines.len() == 0);
}

#[test]
fn a_time_out_says_what_is_in_the_way() {
    let busy = idem::Outcome { status: idem::Status::Busy { lease_left: Millis(43) }, attempt: 1 };
    let refused = lock::Outcome::Refused { retry_after: Millis(4_993) };
    for (terms, refusal) in [(WRITER, Answer::Lock(refused)), (CLAIM, Answer::Idem(busy, None))] {
        let mut node = Node::held(terms);
        node.park("first", "", terms, 9_000, 0);
        let second = node.park("second", "", terms, 7, 0);
        node.fire_due_timer(at(7));
        assert_eq!(node.outbox, [(second, refusal)]);
    }
}

#[test]
fn a_grant_wins_over_a_time_out_at_the_same_moment() {
    let mut node = Node::held(WRITER);
    let places = ["a", "b"].map(|owner| node.park(owner, "", WRITER, 5_000, 0));
    assert_eq!(node.next_answers(), (5_000, vec![(places[0], true), (places[1], false)]));
}

#[test]
fn a_waiter_that_comes_back_within_two_seconds_keeps_its_place_and_deadline() {
    for (back_at_ms, tag, keeps) in [(2_010, "id", true), (2_011, "id", false), (20, "other", false)] {
        let mut node = Node::held(WRITER);
        let gone = node.park("a", "id", WRITER, 5_500, 0);
        let second = node.park("b", "id", WRITER, 9_000, 0);
        node.disconnect(gone, at(10));
        node.fire_due_timer(at(back_at_ms - 1));
        let back = node.park("a", tag, WRITER, 9_000, back_at_ms);
        assert_eq!(node.next_answers().1, [(if keeps { back } else { second }, true)]);
    }
    let mut node = Node::held(WRITER);
    let gone = node.park("a", "id", WRITER, 100, 0);
    node.disconnect(gone, at(10));
    let back = node.park("a", "id", WRITER, 100, 50);
    assert_eq!(node.next_answers(), (100, vec![(back, false)]));
}

#[test]
fn a_resend_that_overtakes_its_own_disconnection_keeps_its_place() {
    let mut node = Node::held(WRITER);
    let old = node.park("a", "id", WRITER, 9_000, 0);
    let second = node.park("b", "id", WRITER, 20, 0);
    let resent = node.park("a", "id", WRITER, 9_000, 1);
    node.disconnect(old, at(1));
    assert!(resent < second);
    node.key.apply(Change::Delete);
    assert_eq!(node.next_answers(), (1, vec![(resent, true)]));
    node.next_answers();
    assert_eq!(node.timer, None);
}

#[test]
fn an_owners_other_calls_get_in_with_its_first() {
    let mut node = Node::held(WRITER);
    let places =
        [("a", "2"), ("b", "1"), ("a", "1")].map(|(owner, id)| node.park(owner, id, WRITER, 9_000, 0));
    assert_eq!(node.next_answers().1, [(places[0], true), (places[2], true)]);
}

#[test]
fn a_deleted_key_is_noticed_and_a_waiter_of_another_kind_is_told() {
    let mut node = Node::held(WRITER);
    let waiter = node.park("a", "", WRITER, 9_000, 0);
    node.key.apply(Change::Delete);
    assert_eq!(node.next_answers(), (20, vec![(waiter, true)]));

    let waiter = node.park("b", "", WRITER, 9_000, 20);
    node.key = Node::held(CLAIM).key;
    node.fire_due_timer(at(40));
    assert_eq!(node.outbox, [(waiter, Answer::Failed(Error::Foreign))]);
}

#[test]
fn a_crowd_of_readers_gets_in_over_several_turns() {
    let mut node = Node::held(WRITER);
    (0..300).for_each(|reader| _ = node.park(&reader.to_string(), "", READER, 9_000, 0));
    let turns = [(); 2].map(|()| node.next_answers()).map(|(ms, answers)| (ms, answers.len()));
    assert_eq!(turns, [(5_000, 257), (5_000, 43)]);
}

#[test]
fn each_waiting_call_of_an_owner_adds_one_hold() {
    let mut node = Node::held(WRITER);
    (0..2).for_each(|_| _ = node.park("a", "", WRITER, 9_000, 0));
    assert_eq!(node.next_answers().1.len(), 2);
    let Reply::Now(Answer::Lock(third)) = node.ask(b"a", b"", WRITER, Millis::ZERO, at(5_000)) else {
        panic!("it is not answered")
    };
    assert!(matches!(third, lock::Outcome::Granted { holds: 3, .. }), "{third:?}");
}

#[test]
fn a_kept_place_goes_by_itself() {
    let mut node = Node::held(WRITER);
    let gone = node.park("a", "", WRITER, 9_000, 0);
    node.disconnect(gone, at(0));
    node.fire_due_timer(at(2_000));
    assert_eq!((node.timer, node.lines.len()), (Some(at(2_001).ms), 1));
    node.fire_due_timer(at(2_001));
    assert_eq!((node.timer, node.lines.len()), (None, 0));
}

fn join(queue: &mut Queue, token: usize) -> (Identity, Place) {
    let identity = Identity { owner: token.to_be_bytes().into(), tag: [].into() };
    let waiter = Waiter { identity: identity.clone(), terms: WRITER, deadline: at(9_000).ms };
    (identity, queue.join(token, waiter, None, Obstacle { ends_at: at(5_000 + token as u64).ms, attempt: 0 }))
}

#[test]
fn while_writes_are_paused_time_outs_still_come() {
    let mut queue = Queue::default();
    let places = [1, 2].map(|token| join(&mut queue, token).1);
    assert_eq!((queue.len(), queue.held_up_for(at(1).ms)), (2, Some(Millis(5_000))));
    let refusal = Answer::Lock(lock::Outcome::Refused { retry_after: Millis(1) });
    assert_eq!(Turn::idle().conclude(&mut queue, at(9_000).ms), places.map(|place| (place, refusal.clone())));
}

#[test]
fn kept_places_are_bounded() {
    let mut queue = Queue::default();
    let waiters: Vec<_> = (1..=10_001).map(|token| join(&mut queue, token)).collect();
    waiters.iter().for_each(|(_, place)| queue.disconnect(*place, at(0).ms));
    assert!(
        queue.reclaim(&waiters[9_999].0, at(0).ms).is_some()
            && queue.reclaim(&waiters[10_000].0, at(0).ms).is_none()
    );
}

#[test]
fn many_queues_are_looked_at_less_often() {
    let (mut lines, mut token) = (Lines::default(), 0);
    for db in 0..500 {
        let (opened, line) = lines.find_or_open(Address { db, key: [].into() });
        join(&mut line.queue, 1);
        token = opened;
    }
    assert!(matches!(lines.schedule(token, at(0).ms, None), Alarm::SetAfter(Millis(50))));
    assert!(matches!(lines.schedule(token, at(0).ms, None), Alarm::Keep));
}
