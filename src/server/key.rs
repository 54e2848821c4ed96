//! Reading a key, and the one place where a change is applied to it.

use std::ffi::{CStr, c_int};
use std::slice;

use redis_module::raw::{self, RedisModuleKey};

use super::OK;
use super::context::Context;
use super::replicate::Replica;
use super::string::Arg;
use crate::rule::change::{Change, Stored};
use crate::rule::error::{Error, Quoted, Result};
use crate::rule::time::{Now, UnixMs};

const READ: c_int = raw::REDISMODULE_READ as c_int;
const WRITE: c_int = raw::REDISMODULE_WRITE as c_int;

/// Up to here a value is resized in place, which doubles its room. Longer ones are made anew.
const SHORT_VALUE_BYTES: usize = 128;
/// Beyond this, copying a tail for replicas costs more than a second command does.
const LONG_TAIL_BYTES: usize = 4_096;

pub struct Key<'a> {
    pub ctx: &'a Context,
    name: Arg<'a>,
    /// Null for a missing key that was opened to read.
    raw: *mut RedisModuleKey,
    /// Also of a key whose time is up. It is lent out for no longer than `&self`.
    found: Option<Stored<'a>>,
    now: UnixMs,
}

impl Context {
    #[inline]
    pub fn open<'a>(&'a mut self, name: Arg<'a>, now: Now) -> Result<Key<'a>> {
        Key::open(self, name, READ | WRITE, now)
    }

    /// Works on a replica too.
    pub fn open_to_read<'a>(&'a mut self, name: Arg<'a>, now: Now) -> Result<Key<'a>> {
        Key::open(self, name, READ, now)
    }

    /// Two handles on one key would dangle, so the names must differ.
    pub fn open_all<'a>(
        &'a mut self,
        names: impl Iterator<Item = Arg<'a>>,
        now: Now,
    ) -> Result<Vec<Key<'a>>> {
        let mut keys: Vec<Key> = Vec::with_capacity(names.size_hint().0);
        for name in names {
            let bytes = name.bytes();
            if keys.iter().any(|key| key.name.bytes() == bytes) {
                return Err(Error::invalid(format_args!("key {} is given twice", Quoted(bytes))));
            }
            keys.push(Key::open(self, name, READ | WRITE, now)?);
        }
        Ok(keys)
    }
}

impl<'a> Key<'a> {
    #[inline]
    fn open(ctx: &'a Context, name: Arg<'a>, mode: c_int, now: Now) -> Result<Self> {
        // SAFETY: the context and the name outlive the handle, which `drop` closes.
        let raw = unsafe { api!(RedisModule_OpenKey)(ctx.raw, name.raw, mode) };
        let mut key = Self { ctx, name, raw, found: None, now: now.ms };
        // SAFETY: it takes a null handle too.
        match unsafe { api!(RedisModule_KeyType)(raw) } as isize {
            raw::REDISMODULE_KEYTYPE_EMPTY => return Ok(key),
            raw::REDISMODULE_KEYTYPE_STRING => {}
            _ => return Err(Error::Foreign),
        }
        let mut length = 0;
        // SAFETY: the key holds a string, whose bytes stay put until `apply` consumes the only handle.
        key.found = Some(unsafe {
            let start = api!(RedisModule_StringDMA)(raw, &mut length, READ);
            Stored {
                value: slice::from_raw_parts(start.cast(), length),
                expires_at: api!(RedisModule_GetAbsExpire)(raw).try_into().ok().map(UnixMs),
            }
        });
        Ok(key)
    }

    /// The server judges expiry by an earlier clock reading than ours, so it can miss an ended key.
    #[inline]
    pub fn stored(&self) -> Option<Stored<'_>> {
        self.found.filter(|found| found.expires_at.is_none_or(|expires_at| expires_at > self.now))
    }

    #[inline]
    pub fn apply(self, change: Change) -> Result<()> {
        self.apply_appending(change, None)
    }

    /// Writes, sets the TTL, replicates and notifies. `tail` is appended to a value that is put.
    #[inline]
    pub fn apply_appending(mut self, change: Change, tail: Option<Arg>) -> Result<()> {
        if matches!(change, Change::Keep) {
            return Ok(());
        }
        let (class, event) = self.write(&change, tail)?;
        let (ctx, name) = (self.ctx, self.name);
        // Other modules hear of the change, and may touch the key.
        drop(self);
        // SAFETY: the context and the name are live.
        unsafe {
            api!(RedisModule_SignalModifiedKey)(ctx.raw, name.raw);
            api!(RedisModule_NotifyKeyspaceEvent)(ctx.raw, class, event.as_ptr(), name.raw);
        }
        Ok(())
    }

    /// Gives the class and the name of the keyspace event.
    fn write(&mut self, change: &Change, tail: Option<Arg>) -> Result<(c_int, &'static CStr)> {
        let replica = Replica::of(self.ctx, self.name);
        let (old_length, old_expiry) =
            self.found.take().map_or((0, None), |found| (found.value.len(), found.expires_at));
        match *change {
            Change::Keep | Change::Delete => {
                self.delete();
                replica.delete();
                Ok((raw::REDISMODULE_NOTIFY_GENERIC, c"del"))
            }
            Change::Expire(expires_at) => {
                self.expire(expires_at);
                replica.expire(expires_at);
                Ok((raw::REDISMODULE_NOTIFY_GENERIC, c"expire"))
            }
            Change::Put { ref value, expires_at } => {
                let tail_bytes = tail.map_or(&[][..], Arg::bytes);
                let length = value.len().saturating_add(tail_bytes.len());
                let in_place = length == old_length || length.max(old_length) <= SHORT_VALUE_BYTES;
                if !in_place {
                    self.delete();
                }
                let (head, rest) = self.value_mut(length, old_length)?.split_at_mut(value.len());
                head.copy_from_slice(value);
                rest.copy_from_slice(tail_bytes);
                if !in_place || old_expiry != Some(expires_at) {
                    self.expire(expires_at);
                }
                match tail {
                    Some(tail) if length > LONG_TAIL_BYTES => {
                        replica.set(value, expires_at);
                        replica.append(tail);
                    }
                    Some(_) => replica.set(self.value_mut(length, length)?, expires_at),
                    None => replica.set(value, expires_at),
                }
                Ok((raw::REDISMODULE_NOTIFY_STRING, c"set"))
            }
            Change::Patch { offset, ref bytes, expires_at } => {
                let value = self.value_mut(old_length, old_length)?;
                let place = value.get_mut(offset..).and_then(|rest| rest.get_mut(..bytes.len()));
                place.ok_or(Error::Damaged)?.copy_from_slice(bytes);
                let moved = old_expiry != Some(expires_at);
                if moved && old_length <= SHORT_VALUE_BYTES {
                    // One command costs less than two.
                    replica.set(value, expires_at);
                } else {
                    replica.set_range(offset, bytes);
                    if moved {
                        replica.expire(expires_at);
                    }
                }
                if moved {
                    self.expire(expires_at);
                }
                Ok((raw::REDISMODULE_NOTIFY_STRING, c"set"))
            }
            Change::Count { from, to } => {
                let mut buffer = itoa::Buffer::new();
                let digits = buffer.format(to).as_bytes();
                self.value_mut(digits.len(), old_length)?.copy_from_slice(digits);
                replica.increment((to as i64).saturating_sub_unsigned(from));
                Ok((raw::REDISMODULE_NOTIFY_STRING, c"set"))
            }
        }
    }

    /// The value, created or resized to `length`. The TTL stays.
    #[inline]
    fn value_mut(&mut self, length: usize, old_length: usize) -> Result<&mut [u8]> {
        // SAFETY: the handle is open, and nothing refers to the old value any more.
        if length != old_length && unsafe { api!(RedisModule_StringTruncate)(self.raw, length) } != OK {
            return Err(Error::invalid("the server refused to store the value"));
        }
        let mut length = 0;
        // SAFETY: the key is a string or missing (no bytes), and a write view is not shared.
        unsafe {
            let start = api!(RedisModule_StringDMA)(self.raw, &mut length, WRITE);
            Ok(slice::from_raw_parts_mut(start.cast(), length))
        }
    }

    fn delete(&mut self) {
        // SAFETY: the handle is open, and nothing refers to the old value any more.
        unsafe { api!(RedisModule_DeleteKey)(self.raw) };
    }

    fn expire(&mut self, expires_at: UnixMs) {
        // SAFETY: the handle is open, and nothing refers to the value, which this may move.
        unsafe { api!(RedisModule_SetAbsExpire)(self.raw, expires_at.0 as i64) };
    }
}

impl Drop for Key<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is closed once, and closing takes a null one too.
        unsafe { api!(RedisModule_CloseKey)(self.raw) }
    }
}
