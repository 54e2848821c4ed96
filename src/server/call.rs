//! The module runs some of the server's own commands. Nothing that they do is replicated.

use std::ffi::{CStr, c_int};
use std::slice;

use redis_module::raw::{self, RedisModuleCallReply};

use super::context::Context;
use super::string::OwnedArg;
use crate::core::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Checks {
    None,
    /// A script's writes get these: `min-replicas-to-write`, disk errors and the node's role.
    OfScripts,
}

/// The reply is copied, so that the server's own can be freed at once.
pub(super) enum CallReply {
    Bytes(Vec<u8>),
    List(Vec<CallReply>),
    Other,
}

impl CallReply {
    pub(super) fn text(&self) -> String {
        if let Self::Bytes(bytes) = self { String::from_utf8_lossy(bytes).into() } else { String::new() }
    }

    /// # Safety
    /// `reply` must be a live reply.
    unsafe fn copy(reply: *mut RedisModuleCallReply) -> Self {
        // SAFETY: the caller's condition. Each function is used on the type of reply that it is for.
        unsafe {
            match api!(RedisModule_CallReplyType)(reply) as isize {
                raw::REDISMODULE_REPLY_STRING | raw::REDISMODULE_REPLY_ERROR => {
                    let mut length = 0;
                    let start = api!(RedisModule_CallReplyStringPtr)(reply, &mut length);
                    Self::Bytes(slice::from_raw_parts(start.cast(), length).to_vec())
                }
                raw::REDISMODULE_REPLY_ARRAY => {
                    let element = |index| Self::copy(api!(RedisModule_CallReplyArrayElement)(reply, index));
                    Self::List((0..api!(RedisModule_CallReplyLength)(reply)).map(element).collect())
                }
                _ => Self::Other,
            }
        }
    }
}

impl Context {
    /// Gives the command's reply, or the text of its error.
    pub(super) fn call(
        &mut self,
        command: &CStr,
        args: &[&[u8]],
        checks: Checks,
    ) -> std::result::Result<CallReply, String> {
        let format = match checks {
            Checks::None => c"Ev",
            Checks::OfScripts => c"SEv",
        };
        let args: Vec<OwnedArg> = args.iter().map(|arg| OwnedArg::new(self, arg)).collect();
        // SAFETY: `OwnedArg` is a transparent pointer, so the arguments match the format. With `E` there
        // is always a reply, which is copied before it is freed.
        unsafe {
            let reply = api!(RedisModule_Call)(
                self.raw,
                command.as_ptr(),
                format.as_ptr(),
                args.as_ptr(),
                args.len(),
            );
            let failed = api!(RedisModule_CallReplyType)(reply) == raw::REDISMODULE_REPLY_ERROR as c_int;
            let value = CallReply::copy(reply);
            api!(RedisModule_FreeCallReply)(reply);
            if failed { Err(value.text()) } else { Ok(value) }
        }
    }

    /// Checks that a client could write `keys` here now. Every write made for a waiter asks this first,
    /// because the server checks only the keys of the running command, and nothing for a timer.
    ///
    /// It sends a write that can change nothing through the server's checks. In a cluster a call is refused
    /// once one of its keys is missing from a slot that is moving, so each key is tried.
    pub fn check_writable(&mut self, keys: &[&[u8]]) -> Result<()> {
        if !self.has_flag(raw::REDISMODULE_CTX_FLAGS_MASTER) {
            return Err(Error::Unavailable("READONLY this node is no longer the primary".into()));
        }
        let tried = if self.has_flag(raw::REDISMODULE_CTX_FLAGS_CLUSTER) { keys.len() } else { 1 };
        for key in keys.iter().take(tried) {
            if let Err(text) = self.call(c"PEXPIREAT", &[key, b"0", b"GT"], Checks::OfScripts) {
                let is_passed_on = text.starts_with("NOREPLICAS") || text.starts_with("MISCONF");
                let message = if is_passed_on {
                    &text
                } else {
                    "TRYAGAIN this node no longer serves the key; ask again"
                };
                return Err(Error::Unavailable(message.into()));
            }
        }
        Ok(())
    }
}
