//! Changes as the plain writes that replicas and the AOF get. Times are absolute.

use std::ffi::CStr;

use itoa::Buffer;

use super::context::Context;
use super::string::{Arg, OwnedArg};
use crate::rule::time::UnixMs;

const COMMANDS: [&CStr; 7] = [c"SET", c"SETRANGE", c"APPEND", c"INCR", c"INCRBY", c"PEXPIREAT", c"DEL"];

/// The server drops, in silence, a write whose name `rename-command` has taken away.
pub fn renamed_command(ctx: &Context) -> Option<&'static CStr> {
    COMMANDS.into_iter().find(|command| {
        let name = OwnedArg::new(command.to_bytes());
        let (mut argv, mut keys) = ([name.arg().raw], 0);
        // SAFETY: `argv` holds one live string. That is too few for any key, so nothing is allocated.
        unsafe { api!(RedisModule_GetCommandKeys)(ctx.raw, argv.as_mut_ptr(), 1, &mut keys) };
        std::io::Error::last_os_error().kind() == std::io::ErrorKind::NotFound
    })
}

/// One key, as replicas see it.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    ctx: &'a Context,
    key: Arg<'a>,
}

impl<'a> Replica<'a> {
    pub fn of(ctx: &'a Context, key: Arg<'a>) -> Self {
        Self { ctx, key }
    }

    /// Sends `command key` and up to three more arguments.
    #[inline]
    fn send<const N: usize>(self, command: &CStr, args: [&[u8]; N]) {
        let format = match N {
            0 => c"s",
            1 => c"sb",
            2 => c"sbb",
            _ => c"sbbb",
        };
        let [a, b, c] = std::array::from_fn(|index| args.get(index).copied().unwrap_or_default());
        // SAFETY: the format reads the key and the first N pairs of pointer and length, and copies them.
        unsafe {
            api!(RedisModule_Replicate)(
                self.ctx.raw,
                command.as_ptr(),
                format.as_ptr(),
                self.key.raw,
                a.as_ptr(),
                a.len(),
                b.as_ptr(),
                b.len(),
                c.as_ptr(),
                c.len(),
            )
        };
    }

    pub fn set(self, value: &[u8], expires_at: UnixMs) {
        self.send(c"SET", [value, b"PXAT", Buffer::new().format(expires_at.0).as_bytes()]);
    }

    pub fn set_range(self, offset: usize, bytes: &[u8]) {
        self.send(c"SETRANGE", [Buffer::new().format(offset).as_bytes(), bytes]);
    }

    /// Shares `tail` with the server instead of copying it.
    pub fn append(self, tail: Arg) {
        // SAFETY: the two live strings match the format.
        unsafe {
            api!(RedisModule_Replicate)(
                self.ctx.raw,
                c"APPEND".as_ptr(),
                c"ss".as_ptr(),
                self.key.raw,
                tail.raw,
            )
        };
    }

    pub fn increment(self, by: i64) {
        match by {
            1 => self.send(c"INCR", []),
            _ => self.send(c"INCRBY", [Buffer::new().format(by).as_bytes()]),
        }
    }

    pub fn expire(self, expires_at: UnixMs) {
        self.send(c"PEXPIREAT", [Buffer::new().format(expires_at.0).as_bytes()]);
    }

    pub fn delete(self) {
        self.send(c"DEL", []);
    }
}
