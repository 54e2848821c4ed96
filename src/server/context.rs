//! What the server knows about the call in progress.

use std::ffi::{CStr, CString, c_int};
use std::{ptr, slice};

use redis_module::raw::{self, RedisModuleCtx};

use super::string::{Arg, OwnedArg};
use crate::rule::error::{Error, Result};
use crate::rule::time::Now;

/// Without this option Valkey refuses `CLUSTER MIGRATESLOTS`. The crate has no name for it.
const HANDLES_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;
/// All state is in plain keys, so a replica may load new ones beside the old (`repl-diskless-load swapdb`).
const OPTIONS: u32 = HANDLES_ATOMIC_SLOT_MIGRATION | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;

/// Anything that can free a key's value takes `&mut self`, which an open key rules out.
pub struct Context {
    pub(super) raw: *mut RedisModuleCtx,
}

impl Context {
    /// # Safety
    /// `raw` must be the context of a call from the server that outlasts the result.
    pub(super) unsafe fn new(raw: *mut RedisModuleCtx) -> Self {
        Self { raw }
    }

    /// Read once a call. The API's own microsecond clock needs Redis 7.2.
    #[inline]
    pub fn now(&self) -> Now {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable. `SystemTime` takes 70 instructions more to give the same.
        unsafe { libc::clock_gettime(libc::CLOCK_REALTIME, &mut time) };
        let whole_us = u64::try_from(time.tv_sec).unwrap_or(0).saturating_mul(1_000_000);
        Now::from_unix_us(whole_us.saturating_add(time.tv_nsec as u64 / 1_000))
    }

    pub fn db(&self) -> i32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb)(self.raw) }
    }

    fn has_flag(&self, flag: u32) -> bool {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetContextFlags)(self.raw) as u32 & flag != 0 }
    }

    /// Whether closing a key that was opened to write breaks `WATCH` and invalidates tracking.
    ///
    /// It is on only while a changed key is closed. Signalling by name instead costs Redis 8 a lookup.
    #[inline]
    pub(super) fn signal_on_close(&self, signals: bool) {
        let silence = if signals { 0 } else { raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED };
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_SetModuleOptions)(self.raw, (silence | OPTIONS) as c_int) }
    }

    pub fn may_block(&self) -> bool {
        !self.has_flag(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LUA,
        )
    }

    /// Whether a script or a `MULTI` block is running.
    pub(super) fn is_in_transaction(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_MULTI | raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    pub fn is_primary(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_MASTER)
    }

    /// Replicating anything while this holds fails one of the server's assertions.
    pub fn writes_are_paused(&self) -> bool {
        // SAFETY: it takes no argument, and the context shows that we are on the main thread.
        unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
    }

    /// Whether a client could write `key` here now. The server checks that for commands, not timers.
    ///
    /// This sends a write that can change nothing through the checks that a script's writes get:
    /// the slot's owner, `min-replicas-to-write` and disk errors.
    pub fn check_writable(&mut self, key: Arg) -> Result<()> {
        match self.call(c"PEXPIREAT", &[key.bytes(), b"0", b"GT"], Checks::OfScripts) {
            Ok(_) => Ok(()),
            Err(text) if text.starts_with("NOREPLICAS") || text.starts_with("MISCONF") => {
                Err(Error::Unavailable(text.into()))
            }
            Err(_) => {
                Err(Error::Unavailable("TRYAGAIN this node no longer serves the key; ask again".into()))
            }
        }
    }

    /// Runs a command without replicating it. Gives an error's text, or else the reply in RESP.
    pub(super) fn call(
        &mut self,
        command: &CStr,
        args: &[&[u8]],
        checks: Checks,
    ) -> std::result::Result<String, String> {
        let format = if checks == Checks::OfScripts { c"SEv" } else { c"Ev" };
        let args: Vec<OwnedArg> = args.iter().map(|arg| OwnedArg::new(arg)).collect();
        // SAFETY: `OwnedArg` is a transparent pointer, so the arguments match the format. With `E` there
        // is always a reply, whose text is copied before it is freed.
        unsafe {
            let call = api!(RedisModule_Call);
            let reply = call(self.raw, command.as_ptr(), format.as_ptr(), args.as_ptr(), args.len());
            let mut length = 0;
            let failed = api!(RedisModule_CallReplyType)(reply) == raw::REDISMODULE_REPLY_ERROR as c_int;
            let read =
                if failed { api!(RedisModule_CallReplyStringPtr) } else { api!(RedisModule_CallReplyProto) };
            let start = read(reply, &mut length);
            let text = String::from_utf8_lossy(slice::from_raw_parts(start.cast(), length)).into_owned();
            api!(RedisModule_FreeCallReply)(reply);
            if failed { Err(text) } else { Ok(text) }
        }
    }

    pub(super) fn info_field(&self, section: &CStr, name: &CStr) -> Option<String> {
        // SAFETY: the context is live, and the field is copied, if there is one, before the report is freed.
        unsafe {
            let report = api!(RedisModule_GetServerInfo)(self.raw, section.as_ptr());
            let field = api!(RedisModule_ServerInfoGetFieldC)(report, name.as_ptr());
            let text = (!field.is_null()).then(|| CStr::from_ptr(field).to_string_lossy().into_owned());
            api!(RedisModule_FreeServerInfo)(self.raw, report);
            text
        }
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Checks {
    None,
    OfScripts,
}

/// Writes a line to the server's log.
pub fn warn(message: &str) {
    let line = CString::new(format!("redis-rl: {message}")).unwrap_or_default();
    // SAFETY: logging takes a null context, and the one argument matches the format.
    unsafe { api!(RedisModule_Log)(ptr::null_mut(), c"warning".as_ptr(), c"%s".as_ptr(), line.as_ptr()) }
}
