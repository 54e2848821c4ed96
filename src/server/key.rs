//! A key is opened, read and written here. No other code applies a change to a key.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::slice;

use redis_module::raw::{self, RedisModuleKey};

use super::api::OK;
use super::context::Context;
use super::neighbours::WITHOUT_EVENTS;
use super::replicate::Replica;
use super::string::Arg;
use crate::core::change::{Change, Stored, overwrite, patched_length};
use crate::core::error::{Error, Result};
use crate::core::time::{Now, UnixMs};

const READ: c_int = raw::REDISMODULE_READ as c_int;
const WRITE: c_int = raw::REDISMODULE_WRITE as c_int;
/// These modes keep a lookup from touching, counting, announcing or expiring a key. Redis 7.0 has only the first.
pub(super) const UNNOTICED: c_int =
    (raw::REDISMODULE_OPEN_KEY_NOTOUCH | raw::REDISMODULE_OPEN_KEY_NOSTATS) as c_int | WITHOUT_EVENTS;

/// The server doubles the room of a value that grows. A value up to this size keeps that room for its next
/// change.
const ROOMY_VALUE_BYTES: usize = 256;
/// Beyond this a value with a tail is made anew, since the server would keep up to a megabyte of room.
const RESIZED_VALUE_BYTES: usize = 500_000;
/// Up to here, replicating the whole value with its TTL costs less than a patch and a TTL do.
const SHORT_VALUE_BYTES: usize = 160;
/// Beyond this, copying a tail for replicas costs more than a second command does.
const LONG_TAIL_BYTES: usize = 4_096;

/// A keyspace notification announces each write, as it does for the server's own commands.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Set,
    Del,
    Expire,
}

impl Event {
    /// Sends the event. That runs other modules' code, so no key may be open.
    #[inline]
    pub(super) fn send(self, ctx: &Context, name: Arg) {
        let (class, event) = match self {
            Self::Set => (raw::REDISMODULE_NOTIFY_STRING, c"set"),
            Self::Del => (raw::REDISMODULE_NOTIFY_GENERIC, c"del"),
            Self::Expire => (raw::REDISMODULE_NOTIFY_GENERIC, c"expire"),
        };
        // SAFETY: the context and the name are live.
        unsafe { api!(RedisModule_NotifyKeyspaceEvent)(ctx.raw, class, event.as_ptr(), name.raw) };
    }
}

/// One key and a set of keys share this trait, so that a call with one key does not pay for a set.
pub trait OpenKeys<'a> {
    fn ctx(&self) -> &'a Context;

    /// Gives `read` the value of each key, in the order of the names.
    fn with_stored<'s, T>(&'s self, read: impl FnOnce(&[Option<Stored<'s>>]) -> T) -> T;

    /// Applies one change to each key. Keys beyond the last change stay as they are.
    fn apply_all(self, changes: &[Change]) -> Result<()>;
}

impl<'a> OpenKeys<'a> for Key<'a> {
    fn ctx(&self) -> &'a Context {
        self.ctx
    }

    #[inline(always)]
    fn with_stored<'s, T>(&'s self, read: impl FnOnce(&[Option<Stored<'s>>]) -> T) -> T {
        read(&[self.stored()])
    }

    #[inline(always)]
    fn apply_all(self, changes: &[Change]) -> Result<()> {
        let [change, ..] = changes else { return Ok(()) };
        self.apply(change)
    }
}

/// The key holds a string or nothing. Dropping it closes it.
pub struct Key<'a> {
    pub ctx: &'a Context,
    name: Arg<'a>,
    /// The handle is null for a missing key that was opened to read.
    raw: *mut RedisModuleKey,
    /// The value is here even if the key's time is up. It is not a reference, since a write changes its
    /// bytes.
    value: Option<NonNull<[u8]>>,
    expires_at: Option<UnixMs>,
    pub(super) now: UnixMs,
}

/// A key that was opened only to read. The server would give a write no bytes to write to.
pub struct ReadKey<'a>(Key<'a>);

impl<'a> ReadKey<'a> {
    pub fn ctx(&self) -> &'a Context {
        self.0.ctx
    }

    pub fn stored(&self) -> Option<Stored<'_>> {
        self.0.stored()
    }
}

impl Context {
    #[inline]
    pub fn open<'a>(&'a mut self, name: Arg<'a>, now: Now) -> Result<Key<'a>> {
        Key::open_to_write(self, name, now)
    }

    /// Opens a key only to read it, which works on a replica too.
    pub fn open_to_read<'a>(&'a mut self, name: Arg<'a>, now: Now) -> Result<ReadKey<'a>> {
        Key::open(self, name, READ, now).map(ReadKey)
    }

    /// Opens a key to read without counting as a use of it.
    pub fn open_unnoticed<'a>(&'a mut self, name: Arg<'a>, now: Now) -> Result<ReadKey<'a>> {
        Key::open(self, name, READ | UNNOTICED, now).map(ReadKey)
    }
}

impl<'a> Key<'a> {
    #[inline]
    pub(super) fn open_to_write(ctx: &'a Context, name: Arg<'a>, now: Now) -> Result<Self> {
        Self::open(ctx, name, READ | WRITE, now)
    }

    #[inline]
    pub(super) fn open_without_events(ctx: &'a Context, name: Arg<'a>, now: Now) -> Result<Self> {
        Self::open(ctx, name, READ | WRITE | WITHOUT_EVENTS, now)
    }

    #[inline(always)]
    fn open(ctx: &'a Context, name: Arg<'a>, mode: c_int, now: Now) -> Result<Self> {
        // SAFETY: the context and the name outlive the handle, which `drop` closes.
        let raw = unsafe { api!(RedisModule_OpenKey)(ctx.raw, name.raw, mode) };
        let mut key = Self::unread(ctx, name, raw, now);
        key.read_value()?;
        Ok(key)
    }

    /// Takes over a handle that the server has just opened for `name`.
    #[inline]
    pub(super) fn unread(ctx: &'a Context, name: Arg<'a>, raw: *mut RedisModuleKey, now: Now) -> Self {
        Self { ctx, name, raw, value: None, expires_at: None, now: now.ms }
    }

    #[inline(always)]
    pub(super) fn read_value(&mut self) -> Result<()> {
        // SAFETY: it takes a null handle too.
        match unsafe { api!(RedisModule_KeyType)(self.raw) } as isize {
            raw::REDISMODULE_KEYTYPE_EMPTY => return Ok(()),
            raw::REDISMODULE_KEYTYPE_STRING => {}
            _ => return Err(Error::Foreign),
        }
        let mut length = 0;
        // SAFETY: the key holds a string, and these are its bytes.
        let value = unsafe {
            let start = api!(RedisModule_StringDMA)(self.raw, &mut length, READ);
            slice::from_raw_parts(start.cast(), length)
        };
        if Stored::needs_ttl(value) {
            // SAFETY: the handle is open.
            self.expires_at = unsafe { api!(RedisModule_GetAbsExpire)(self.raw) }.try_into().ok().map(UnixMs);
        }
        self.value = Some(value.into());
        Ok(())
    }

    pub(super) fn exists(&self) -> bool {
        self.value.is_some()
    }

    /// Gives what the key holds, unless its time is up. The server judges expiry by an earlier clock reading
    /// than ours, so it can miss a key that has just ended.
    #[inline]
    pub fn stored(&self) -> Option<Stored<'_>> {
        let value = self.value?;
        if self.expires_at.is_some_and(|expires_at| expires_at <= self.now) {
            return None;
        }
        // SAFETY: the bytes stay put until a write consumes the only handle, which ends this borrow.
        Some(Stored { value: unsafe { value.as_ref() }, expires_at: self.expires_at })
    }

    #[inline(always)]
    pub fn apply(self, change: &Change) -> Result<()> {
        self.apply_appending(change, None)
    }

    /// Writes, sets the TTL, replicates and notifies. `tail` is appended to a value that is put.
    #[inline(always)]
    pub fn apply_appending(self, change: &Change, tail: Option<Arg>) -> Result<()> {
        let ctx = self.ctx;
        let name = self.name;
        if let Some(event) = self.write_and_close(change, tail)? {
            event.send(ctx, name);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn write_and_close(mut self, change: &Change, tail: Option<Arg>) -> Result<Option<Event>> {
        let event = self.write(change, tail)?;
        if event.is_some() {
            let ctx = self.ctx;
            ctx.signal_on_close(true);
            drop(self);
            ctx.signal_on_close(false);
        }
        Ok(event)
    }

    #[inline(always)]
    fn write(&mut self, change: &Change, tail: Option<Arg>) -> Result<Option<Event>> {
        let replica = Replica::of(self.ctx, self.name);
        let old_length = self.value.take().map_or(0, NonNull::len);
        match *change {
            Change::Keep => return Ok(None),
            Change::Confirm => {
                replica.confirm();
                return Ok(None);
            }
            Change::Delete => {
                self.delete();
                replica.delete();
                return Ok(Some(Event::Del));
            }
            Change::Expire(expires_at) => {
                self.expire(expires_at);
                replica.expire(expires_at);
                return Ok(Some(Event::Expire));
            }
            Change::Put { ref value, expires_at } => self.put(value, tail, expires_at, old_length)?,
            Change::PutWithoutTtl { ref value } => {
                self.resize(value.len(), old_length, false)?.copy_from_slice(value);
                // SAFETY: the handle is open, and nothing refers to the value, which this may move.
                unsafe { api!(RedisModule_SetAbsExpire)(self.raw, raw::REDISMODULE_NO_EXPIRE.into()) };
                replica.set_without_ttl(value);
            }
            Change::Replace { ref value } => {
                self.resize(value.len(), old_length, value.len() > ROOMY_VALUE_BYTES)?.copy_from_slice(value);
                replica.set(value, None);
            }
            Change::Patch { offset, ref bytes, expires_at } => {
                let value = self.value_mut();
                overwrite(value, offset, bytes).ok_or(Error::Damaged)?;
                if expires_at.is_some() && old_length <= SHORT_VALUE_BYTES {
                    replica.set(value, expires_at);
                } else {
                    replica.set_range(offset, bytes);
                    if let Some(expires_at) = expires_at {
                        replica.expire(expires_at);
                    }
                }
                if let Some(expires_at) = expires_at {
                    self.expire(expires_at);
                }
            }
            Change::Patches { ref patches, expires_at } => self.patch(patches, expires_at, old_length)?,
            Change::Count { from, to } => {
                let mut buffer = itoa::Buffer::new();
                let digits = buffer.format(to).as_bytes();
                self.resize(digits.len(), old_length, false)?.copy_from_slice(digits);
                replica.increment((to as i64).saturating_sub_unsigned(from));
            }
        }
        Ok(Some(Event::Set))
    }

    #[inline]
    fn put(
        &mut self,
        head: &[u8],
        tail: Option<Arg>,
        expires_at: UnixMs,
        mut old_length: usize,
    ) -> Result<()> {
        let replica = Replica::of(self.ctx, self.name);
        let tail_bytes = tail.map_or(&[][..], Arg::bytes);
        let length = head.len().saturating_add(tail_bytes.len());
        if tail.is_some() && length > RESIZED_VALUE_BYTES {
            self.delete();
            old_length = 0;
        }
        // A value with a tail is never changed again.
        let value = self.resize(length, old_length, tail.is_some() || length > ROOMY_VALUE_BYTES)?;
        let (start, rest) = value.split_at_mut(head.len());
        start.copy_from_slice(head);
        rest.copy_from_slice(tail_bytes);
        match tail {
            Some(tail) if length > LONG_TAIL_BYTES => {
                replica.set(head, Some(expires_at));
                replica.append(tail);
            }
            _ => replica.set(value, Some(expires_at)),
        }
        self.expire(expires_at);
        Ok(())
    }

    #[inline(never)]
    fn patch(
        &mut self,
        patches: &[(usize, Vec<u8>)],
        expires_at: Option<UnixMs>,
        old_length: usize,
    ) -> Result<()> {
        let replica = Replica::of(self.ctx, self.name);
        let value = self.resize(patched_length(old_length, patches), old_length, false)?;
        for (offset, bytes) in patches {
            overwrite(value, *offset, bytes).ok_or(Error::Damaged)?;
            replica.set_range(*offset, bytes);
        }
        if let Some(expires_at) = expires_at {
            self.expire(expires_at);
            replica.expire(expires_at);
        }
        Ok(())
    }

    /// Creates the value or resizes it to `length`, and gives its bytes. The TTL stays.
    #[inline(always)]
    fn resize(&mut self, length: usize, old_length: usize, leaves_no_room: bool) -> Result<&mut [u8]> {
        if leaves_no_room && (1..length).contains(&old_length) {
            // The server gives room back when a value is cut to under half of it.
            self.truncate(length.saturating_add(1))?;
        }
        if length != old_length {
            self.truncate(length)?;
        }
        Ok(self.value_mut())
    }

    #[inline]
    fn truncate(&mut self, length: usize) -> Result<()> {
        // SAFETY: the handle is open, and nothing refers to the old value any more.
        match unsafe { api!(RedisModule_StringTruncate)(self.raw, length) } {
            OK => Ok(()),
            _ => Err(Error::invalid("the server refused to store the value")),
        }
    }

    #[inline]
    fn value_mut(&mut self) -> &mut [u8] {
        let mut length = 0;
        // SAFETY: the key is a string or missing (no bytes), and a write view is not shared.
        unsafe {
            let start = api!(RedisModule_StringDMA)(self.raw, &mut length, WRITE);
            slice::from_raw_parts_mut(start.cast(), length)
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
