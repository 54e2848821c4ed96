//! The keys of a call that has several, opened and written so that other modules cannot free them.
//!
//! A keyspace event runs other modules' code, which may write or delete any key. The server sends one
//! when a lookup misses and when a key is created, so no value may be held open across either.

use smallvec::SmallVec;

use super::context::Context;
use super::key::{Event, Key, OpenKeys};
use super::string::Arg;
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Quoted, Result};
use crate::core::time::Now;

struct Member<'a> {
    name: Arg<'a>,
    is_missing: bool,
    /// Only a key that exists is held open.
    key: Option<Key<'a>>,
    event: Option<Event>,
}

pub struct KeySet<'a> {
    ctx: &'a Context,
    members: Vec<Member<'a>>,
    now: Now,
}

impl Context {
    /// Two handles on one key would dangle, so the names must differ.
    #[inline(always)]
    pub fn open_all<'a>(&'a mut self, names: impl Iterator<Item = Arg<'a>>, now: Now) -> Result<KeySet<'a>> {
        let mut members: Vec<Member> = Vec::with_capacity(names.size_hint().0);
        for name in names {
            let bytes = name.bytes();
            if members.iter().any(|member| member.name.bytes() == bytes) {
                return Err(Error::invalid(format_args!("key {} is given twice", Quoted(bytes))));
            }
            members.push(Member { name, is_missing: false, key: None, event: None });
        }
        let mut set = KeySet { ctx: self, members, now };
        while !set.try_to_open()? {}
        Ok(set)
    }
}

impl<'a> KeySet<'a> {
    /// False, with no key open, if a key has turned out to be missing: its event may have deleted others.
    #[inline(always)]
    fn try_to_open(&mut self) -> Result<bool> {
        let (ctx, mut all_exist) = (self.ctx, true);
        // The first needs no probe, since nothing is open while it is looked up.
        for member in self.members.iter_mut().filter(|member| !member.is_missing).skip(1) {
            // SAFETY: the context and the name are live.
            member.is_missing = unsafe { api!(RedisModule_KeyExists)(ctx.raw, member.name.raw) } == 0;
            all_exist &= !member.is_missing;
        }
        if !all_exist {
            return Ok(false);
        }
        for (earlier, member) in self.members.iter_mut().filter(|member| !member.is_missing).enumerate() {
            member.key = Some(Key::open_to_write(ctx, member.name, self.now)?).filter(Key::exists);
            member.is_missing = member.key.is_none();
            if member.is_missing && earlier == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl<'a> OpenKeys<'a> for KeySet<'a> {
    fn ctx(&self) -> &'a Context {
        self.ctx
    }

    #[inline(always)]
    fn with_stored<'s, T>(&'s self, read: impl FnOnce(&[Option<Stored<'s>>]) -> T) -> T {
        let stored = self.members.iter().map(|member| member.key.as_ref().and_then(Key::stored));
        read(&stored.collect::<SmallVec<[_; 4]>>())
    }

    /// Writes and closes the keys that exist, then creates the others, and only then sends the events.
    #[inline(always)]
    fn apply_all(mut self, changes: &[Change]) -> Result<()> {
        for (index, member) in self.members.iter_mut().enumerate() {
            if let (Some(key), Some(change)) = (member.key.take(), changes.get(index)) {
                member.event = key.write_and_close(change, None)?;
            }
        }
        for (member, change) in self.members.iter_mut().zip(changes) {
            if member.is_missing && !matches!(change, Change::Keep) {
                member.event =
                    Key::open_to_write(self.ctx, member.name, self.now)?.write_and_close(change, None)?;
            }
        }
        for member in &self.members {
            member.event.inspect(|event| event.send(self.ctx, member.name));
        }
        Ok(())
    }
}
