//! A call with several keys opens and writes them in an order that keeps other modules from freeing them.
//!
//! A keyspace event runs other modules' code, which may write or delete any key. The server sends one
//! when a lookup finds a key expired and when a key is created, so no value may be held open across either.

use std::mem;

use smallvec::SmallVec;

use super::context::Context;
use super::key::{Event, Key, OpenKeys};
use super::neighbours;
use super::string::Arg;
use crate::core::USUAL_KEYS;
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Quoted, Result};
use crate::core::time::Now;

struct Member<'a> {
    name: Arg<'a>,
    name_bytes: &'a [u8],
    is_missing: bool,
    /// Only a key that exists is held open.
    key: Option<Key<'a>>,
    event: Option<Event>,
}

pub struct KeySet<'a> {
    ctx: &'a Context,
    members: SmallVec<[Member<'a>; USUAL_KEYS]>,
    now: Now,
}

impl Context {
    /// Opens all the named keys. The names must differ, because one of two handles on a key would dangle.
    #[inline(always)]
    pub fn open_all<'a>(&'a mut self, names: impl Iterator<Item = Arg<'a>>, now: Now) -> Result<KeySet<'a>> {
        let mut set = KeySet { ctx: self, members: SmallVec::new(), now };
        for name in names {
            let name_bytes = name.bytes();
            if set.members.iter().any(|member| {
                member.name_bytes.last() == name_bytes.last() && member.name_bytes == name_bytes
            }) {
                return Err(Error::invalid(format_args!("key {} is given twice", Quoted(name_bytes))));
            }
            set.members.push(Member { name, name_bytes, is_missing: false, key: None, event: None });
        }
        if neighbours::can_act_on_a_miss() {
            set.find_missing();
        }
        for member in set.members.iter_mut().filter(|member| !member.is_missing) {
            let key = Key::open_without_events(set.ctx, member.name, now)?;
            member.is_missing = !key.exists();
            if key.exists() {
                member.key = Some(key);
            }
        }
        Ok(set)
    }
}

impl KeySet<'_> {
    /// Judges by `now` from here on whose time is up.
    pub fn advance_to(&mut self, now: Now) {
        self.now = now;
        for member in &mut self.members {
            if let Some(key) = &mut member.key {
                key.now = now.ms;
            }
        }
    }

    /// Looks the keys up while none is open, until no lookup misses: each miss may have deleted others.
    #[cold]
    fn find_missing(&mut self) {
        let mut has_missed = true;
        while mem::take(&mut has_missed) {
            for member in self.members.iter_mut().filter(|member| !member.is_missing) {
                // SAFETY: the context and the name are live.
                member.is_missing =
                    unsafe { api!(RedisModule_KeyExists)(self.ctx.raw, member.name.raw) } == 0;
                has_missed |= member.is_missing;
            }
        }
    }
}

impl<'a> OpenKeys<'a> for KeySet<'a> {
    fn ctx(&self) -> &'a Context {
        self.ctx
    }

    #[inline]
    fn with_stored<'s, T>(&'s self, read: impl FnOnce(&[Option<Stored<'s>>]) -> T) -> T {
        let stored = self.members.iter().map(|member| member.key.as_ref().and_then(Key::stored));
        read(&stored.collect::<SmallVec<[_; USUAL_KEYS]>>())
    }

    /// Writes and closes the keys that exist, then creates the others, and only then sends the events.
    #[inline(always)]
    fn apply_all(mut self, changes: &[Change]) -> Result<()> {
        for (index, member) in self.members.iter_mut().enumerate() {
            if let Some(key) = member.key.take() {
                member.event = key.write_and_close(changes.get(index).unwrap_or(&Change::Keep), None)?;
            }
        }
        for (member, change) in self.members.iter_mut().zip(changes) {
            if member.is_missing && !matches!(change, Change::Keep) {
                member.event =
                    Key::open_to_write(self.ctx, member.name, self.now)?.write_and_close(change, None)?;
            }
        }
        for member in &self.members {
            if let Some(event) = member.event {
                event.send(self.ctx, member.name);
            }
        }
        Ok(())
    }
}
