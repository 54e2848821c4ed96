//! What the server knows about the call in progress.

use std::ffi::{CString, c_int};
use std::time::SystemTime;
use std::{ptr, slice};

use redis_module::raw::{self, RedisModuleCtx};

use super::string::Arg;
use crate::rule::error::{Error, Result};
use crate::rule::time::Now;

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
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now::from_unix_us(since_epoch.as_micros() as u64)
    }

    pub fn db(&self) -> i32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb)(self.raw) }
    }

    fn has_flag(&self, flag: u32) -> bool {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetContextFlags)(self.raw) as u32 & flag != 0 }
    }

    pub fn may_block(&self) -> bool {
        !self.has_flag(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LUA,
        )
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
        // SAFETY: the arguments match the format, and a reply's text is copied before it is freed.
        let refusal = unsafe {
            let call = api!(RedisModule_Call);
            let reply = call(
                self.raw,
                c"PEXPIREAT".as_ptr(),
                c"SEscc".as_ptr(),
                key.raw,
                c"0".as_ptr(),
                c"GT".as_ptr(),
            );
            let mut refusal = None;
            if api!(RedisModule_CallReplyType)(reply) != raw::REDISMODULE_REPLY_INTEGER as c_int {
                let mut length = 0;
                let text = api!(RedisModule_CallReplyStringPtr)(reply, &mut length);
                refusal = Some(slice::from_raw_parts(text.cast::<u8>(), length).escape_ascii().to_string());
            }
            api!(RedisModule_FreeCallReply)(reply);
            refusal
        };
        match refusal {
            None => Ok(()),
            Some(text) if text.starts_with("NOREPLICAS") || text.starts_with("MISCONF") => {
                Err(Error::Unavailable(text.into()))
            }
            Some(_) => {
                Err(Error::Unavailable("TRYAGAIN this node no longer serves the key; ask again".into()))
            }
        }
    }
}

/// Writes a line to the server's log.
pub fn warn(message: &str) {
    let line = CString::new(format!("redis-rl: {message}")).unwrap_or_default();
    // SAFETY: logging takes a null context, and the one argument matches the format.
    unsafe { api!(RedisModule_Log)(ptr::null_mut(), c"warning".as_ptr(), c"%s".as_ptr(), line.as_ptr()) }
}
