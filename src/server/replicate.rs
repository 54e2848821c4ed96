//! Replicas and the AOF get each change as plain writes, with absolute times.

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

use itoa::Buffer;
use redis_module::raw::RedisModuleString;

use super::context::Context;
use super::string::{Arg, OwnedArg};
use crate::core::time::UnixMs;

const COMMANDS: [&CStr; 7] = [c"SET", c"SETRANGE", c"APPEND", c"INCR", c"INCRBY", c"PEXPIREAT", c"DEL"];

/// Names a command that replication needs and `rename-command` has taken away. The server would drop such a
/// write in silence.
pub fn renamed_command(ctx: &Context) -> Option<&'static CStr> {
    COMMANDS.into_iter().find(|command| {
        let name = OwnedArg::new(ctx, command.to_bytes());
        let mut argv = [name.arg().raw];
        let mut keys = 0;
        // SAFETY: `argv` holds one live string. That is too few for any key, so nothing is allocated.
        unsafe { api!(RedisModule_GetCommandKeys)(ctx.raw, argv.as_mut_ptr(), 1, &mut keys) };
        std::io::Error::last_os_error().kind() == std::io::ErrorKind::NotFound
    })
}

/// Many writes use the same server string, which saves each an allocation. Only the main thread uses it.
struct SharedString(AtomicPtr<RedisModuleString>);

static PXAT: SharedString = SharedString::new();
static KEEPTTL: SharedString = SharedString::new();
/// On a busy server, leases of one length that start in the same millisecond follow each other.
static LAST_EXPIRY: SharedString = SharedString::new();
static LAST_EXPIRY_MS: AtomicU64 = AtomicU64::new(0);

impl SharedString {
    const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Gives the string, and creates it if need be. It stays live until the next `clear`.
    #[inline]
    fn get_or(&self, create: impl FnOnce() -> OwnedArg) -> *mut RedisModuleString {
        if self.0.load(Relaxed).is_null() {
            self.0.store(create().into_raw(), Relaxed);
        }
        self.0.load(Relaxed)
    }

    fn clear(&self) {
        let string = self.0.load(Relaxed);
        self.0.store(ptr::null_mut(), Relaxed);
        if !string.is_null() {
            // SAFETY: this is our one reference. A write that is yet to be sent holds its own.
            unsafe { api!(RedisModule_FreeString)(ptr::null_mut(), string) }
        }
    }
}

#[inline]
fn expiry(ctx: &Context, expires_at: UnixMs) -> *mut RedisModuleString {
    if LAST_EXPIRY_MS.load(Relaxed) != expires_at.0 {
        LAST_EXPIRY_MS.store(expires_at.0, Relaxed);
        LAST_EXPIRY.clear();
    }
    LAST_EXPIRY.get_or(|| OwnedArg::new(ctx, Buffer::new().format(expires_at.0).as_bytes()))
}

pub(super) fn forget_all() {
    PXAT.clear();
    KEEPTTL.clear();
    LAST_EXPIRY.clear();
}

/// Sends `command key` and more: `s` in the format is a server string, `b` a pointer and a length.
macro_rules! send {
    ($replica:expr, $command:literal, $format:literal $(, $arg:expr)*) => {
        api!(RedisModule_Replicate)($replica.ctx.raw, $command.as_ptr(), $format.as_ptr(), $replica.key.raw $(, $arg)*)
    };
}

/// Despite the name, the writes go to the AOF as well as to all replicas.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    ctx: &'a Context,
    key: Arg<'a>,
}

impl<'a> Replica<'a> {
    pub fn of(ctx: &'a Context, key: Arg<'a>) -> Self {
        Self { ctx, key }
    }

    /// Sends the whole value. Without `expires_at` the TTL stays.
    #[inline]
    pub fn set(self, value: &[u8], expires_at: Option<UnixMs>) {
        let start = value.as_ptr();
        let length = value.len();
        // SAFETY: the arguments are live and match the format.
        unsafe {
            match expires_at {
                Some(at) => send!(
                    self,
                    c"SET",
                    c"sbss",
                    start,
                    length,
                    PXAT.get_or(|| OwnedArg::new(self.ctx, b"PXAT")),
                    expiry(self.ctx, at)
                ),
                None => {
                    send!(
                        self,
                        c"SET",
                        c"sbs",
                        start,
                        length,
                        KEEPTTL.get_or(|| OwnedArg::new(self.ctx, b"KEEPTTL"))
                    )
                }
            }
        };
    }

    pub fn set_without_ttl(self, value: &[u8]) {
        // SAFETY: the arguments are live and match the format.
        unsafe { send!(self, c"SET", c"sb", value.as_ptr(), value.len()) };
    }

    pub fn set_range(self, offset: usize, bytes: &[u8]) {
        let mut buffer = Buffer::new();
        let offset = buffer.format(offset);
        // SAFETY: the arguments are live and match the format.
        unsafe {
            send!(self, c"SETRANGE", c"sbb", offset.as_ptr(), offset.len(), bytes.as_ptr(), bytes.len())
        };
    }

    /// Shares `tail` with the server instead of copying it.
    pub fn append(self, tail: Arg) {
        // SAFETY: the arguments are live and match the format.
        unsafe { send!(self, c"APPEND", c"ss", tail.raw) };
    }

    #[inline]
    pub fn increment(self, by: i64) {
        // SAFETY: the arguments are live and match the format, in which `l` is a 64-bit integer.
        unsafe { if by == 1 { send!(self, c"INCR", c"s") } else { send!(self, c"INCRBY", c"sl", by) } };
    }

    pub fn expire(self, expires_at: UnixMs) {
        // SAFETY: the arguments are live and match the format.
        unsafe { send!(self, c"PEXPIREAT", c"ss", expiry(self.ctx, expires_at)) };
    }

    /// Sends a write that changes nothing: no TTL ends before 1970.
    pub fn confirm(self) {
        // SAFETY: the arguments are live and match the format, in which `c` is a C string.
        unsafe { send!(self, c"PEXPIREAT", c"scc", c"0".as_ptr(), c"GT".as_ptr()) };
    }

    pub fn delete(self) {
        // SAFETY: the key is live and matches the format.
        unsafe { send!(self, c"DEL", c"s") };
    }
}
