//! These must hold between any two events. The simulation checks them after every one.
//!
//! On a server, a broken link between the collections is an `Error::Bug`, which is logged and counted.

use std::collections::BTreeSet;

use super::agenda::Chore;
use super::scheduler::Scheduler;
use super::slip::State;

impl Scheduler {
    pub fn check(&self) {
        self.check_lines();
        self.check_queues();
        self.check_agenda();
        self.check_names();
        self.check_inboxes();
    }

    fn check_lines(&self) {
        let lines = self.lines.all();
        for (place, waiter) in &self.waiters {
            assert_eq!(*place, waiter.ticket.place);
            let line = &lines[&waiter.line];
            assert!(line.members.contains(place), "each waiter is in its line");
            let taken: Vec<_> = waiter.taken_keys().collect();
            assert!(line.common_keys.iter().all(|key| taken.contains(&key)), "it takes each common key");
            assert!(
                waiter.set_aside.is_none() || line.front() == Some(*place),
                "only a front has a set-aside"
            );
        }
        let member_count: usize = lines.values().map(|line| line.members.len()).sum();
        assert_eq!(member_count, self.waiters.len(), "a line has no other members");
        for (id, line) in lines {
            assert_eq!(self.lines.on(&line.route), Some(*id), "each line is found by its route");
            let queue = &self.queues.all()[&line.queue];
            assert!(
                queue.fronts.contains(&line.front().expect("no line is empty")),
                "its front is in its queue"
            );
            assert!(line.route.keys().contains(&queue.key), "it stands on its route");
            assert!(
                line.route.keys().len() == 1 || line.could_take(&line.route),
                "all members need its route"
            );
        }
    }

    fn check_queues(&self) {
        let due: BTreeSet<_> = self.queues.by_due_time().iter().map(|(_, id)| *id).collect();
        for (id, queue) in self.queues.all() {
            assert!(!queue.is_unused(), "an unused queue is closed");
            assert_eq!(
                due.contains(id),
                !queue.fronts.is_empty(),
                "a queue with waiters has a time to be served"
            );
            let lines: Vec<_> = self.lines.all().values().filter(|line| line.queue == *id).collect();
            assert_eq!(queue.fronts.len(), lines.len(), "only fronts stand in a queue");
            assert_eq!(queue.waiter_count, lines.iter().map(|line| line.members.len()).sum::<usize>());
            let kept_tickets = self.originals.all_kept().filter(|kept| kept.queue == *id).count();
            assert_eq!(queue.kept_tickets, kept_tickets);
        }
        assert!(self.originals.all_kept().all(|kept| self.queues.try_get(kept.queue).is_some()));

        let on_queues: BTreeSet<_> = (self.queues.all().values())
            .flat_map(|queue| queue.set_asides.iter().map(|place| (*place, queue.db, &queue.key)))
            .collect();
        let on_waiters: BTreeSet<_> = (self.waiters.iter().filter(|(_, waiter)| waiter.set_aside.is_some()))
            .flat_map(|(place, waiter)| waiter.taken_keys().map(|key| (*place, waiter.call.db, key)))
            .collect();
        assert_eq!(
            on_queues, on_waiters,
            "a set-aside is on each key that its waiter takes, and on no other"
        );
    }

    fn check_agenda(&self) {
        let alarms = self.waiters.iter().map(|(place, waiter)| (waiter.alarm_at, *place));
        assert_eq!(self.agenda.deadlines, alarms.collect(), "each waiter has one alarm");
        let lapses = self
            .waiters
            .iter()
            .filter_map(|(place, waiter)| Some((waiter.set_aside?.lapses_at?, Chore::EndSetAside(*place))));
        let mut chores: BTreeSet<_> = lapses.collect();
        chores.extend(self.agenda.repeating.iter().map(|(chore, due_at)| (*due_at, *chore)));
        for (id, inbox) in &self.inboxes.by_id {
            chores.insert((inbox.review_at, Chore::ReviewInbox(*id)));
            chores.extend(
                inbox.readers.iter().map(|(reader, ends_at)| (*ends_at, Chore::EndRead(*id, *reader))),
            );
        }
        assert_eq!(self.agenda.chores, chores);
        let repeats = |chore| self.agenda.repeating.contains_key(&chore);
        assert_eq!(
            repeats(Chore::Watch),
            self.queues.len() > 0,
            "the keys are watched while there are queues"
        );
        assert_eq!(repeats(Chore::DropEndedSlips), self.slips.first_to_end().is_some());
    }

    fn check_inboxes(&self) {
        let mut waiting = BTreeSet::new();
        let mut told_count = 0;
        for slip in self.slips.all() {
            match slip.state {
                State::Waiting { place, inbox } => {
                    assert_eq!(self.waiters[&place].call.address.as_ref(), Some(&slip.address));
                    waiting.insert((inbox, place));
                }
                State::Told { inbox, cursor, .. } if self.inboxes.is_open(inbox) => {
                    assert_eq!(self.inboxes.by_id[&inbox].told[&cursor], slip.address, "an answer is told");
                    told_count += 1;
                }
                _ => {}
            }
        }
        let queued_count = self.waiters.values().filter(|waiter| waiter.call.address.is_some()).count();
        assert_eq!(queued_count, waiting.len(), "each queued call has one slip");
        let inboxes = &self.inboxes.by_id;
        let members = inboxes.iter().flat_map(|(id, inbox)| inbox.waiters.iter().map(|place| (*id, *place)));
        assert_eq!(waiting, members.collect(), "an inbox lists its waiters, and no others");
        let open = || inboxes.iter().filter(|(_, inbox)| inbox.is_open);
        assert_eq!(told_count, open().map(|(_, inbox)| inbox.told.len()).sum::<usize>());
        assert_eq!(BTreeSet::from_iter(self.inboxes.by_owner.values()), open().map(|(id, _)| id).collect());
        assert!(inboxes.values().all(|inbox| inbox.is_open || inbox.readers.is_empty()), "closing wakes all");
    }

    fn check_names(&self) {
        let identities =
            self.waiters.iter().filter_map(|(place, waiter)| Some((waiter.call.identity()?, *place)));
        assert_eq!(
            self.originals.waiting,
            identities.collect(),
            "a resend finds each waiter that has a name"
        );
        let owners = (self.waiters.iter()).flat_map(|(place, waiter)| {
            waiter.call.owner_on_each_key().into_iter().map(|owner| (owner, *place))
        });
        assert_eq!(self.owners, owners.collect(), "an owner's grant finds each of its waiters");
    }
}
