//! `RL.SCAN` walks the keys of a database with these functions, which do not count as a use of any key.

use std::ffi::c_int;

use redis_module::raw;

use super::api::OK;
use super::call::{CallReply, Checks};
use super::context::Context;
use super::key::{Key, UNNOTICED};
use super::string::{Arg, OwnedArg};
use crate::core::change::Stored;
use crate::core::codec::LEAST_SEALED_BYTES;
use crate::core::error::{Error, Result};
use crate::core::time::Now;

impl Context {
    /// Runs one `SCAN`, and gives the next cursor with the keys that may be strings.
    ///
    /// The module API's own cursor cannot be made from a number, so it could not go to a client and back.
    pub fn scan(&mut self, cursor: &[u8], pattern: &[u8], count: u64) -> Result<(Vec<u8>, Vec<OwnedArg>)> {
        let count = count.to_string();
        let mut args = vec![cursor, b"MATCH", pattern, b"COUNT", count.as_bytes()];
        // For `TYPE`, Redis 7.4 looks each key up, and leaves out those that the caller cannot reach.
        if !self.may_be_tied_to_a_slot() {
            args.extend([&b"TYPE"[..], b"string"]);
        }
        let reply = self
            .call(c"SCAN", &args, Checks::None)
            .map_err(|text| Error::invalid(format_args!("SCAN failed: {}", text.escape_default())))?;
        let name = |key: &CallReply| {
            if let CallReply::Bytes(name) = key { Some(OwnedArg::new(self, name)) } else { None }
        };
        match if let CallReply::List(parts) = &reply { &parts[..] } else { &[] } {
            [CallReply::Bytes(next), CallReply::List(keys)] => {
                let names: Vec<OwnedArg> = keys.iter().filter_map(name).collect();
                for name in &names {
                    self.check_reach(name.arg())?;
                }
                Ok((next.clone(), names))
            }
            _ => Err(Error::invalid("SCAN gave a reply of an unknown form")),
        }
    }

    /// A transaction or a script that has keys is tied to their slot, and the server looks for any key there.
    fn may_be_tied_to_a_slot(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_CLUSTER) && self.is_in_transaction()
    }

    fn check_reach(&self, name: Arg) -> Result<()> {
        // SAFETY: the context and the name are live.
        if self.may_be_tied_to_a_slot() && unsafe { api!(RedisModule_KeyExists)(self.raw, name.raw) } == 0 {
            return Err(Error::invalid(
                "in a cluster, RL.SCAN cannot run in a transaction or a script that has keys",
            ));
        }
        Ok(())
    }

    /// Gives `read` a key that could be the module's. An integer without a TTL is taken to be a user's own.
    pub fn inspect<T>(&mut self, name: Arg, now: Now, read: impl FnOnce(Stored) -> T) -> Option<T> {
        // SAFETY: the context and the name outlive the handle, which the key closes.
        let key = unsafe {
            api!(RedisModule_OpenKey)(self.raw, name.raw, raw::REDISMODULE_READ as c_int | UNNOTICED)
        };
        let mut unread = Key::unread(self, name, key, now);
        let mut idle_ms = -1;
        // SAFETY: each of these takes a null handle or a missing key too.
        unsafe {
            let is_too_short = api!(RedisModule_ValueLength)(key) < LEAST_SEALED_BYTES;
            if api!(RedisModule_KeyType)(key) as isize != raw::REDISMODULE_KEYTYPE_STRING
                || (is_too_short && api!(RedisModule_GetAbsExpire)(key) < 0)
                || api!(RedisModule_GetLRU)(key, &mut idle_ms) != OK
            {
                return None;
            }
        }
        // To lend out a short string's bytes the server makes the value anew. Redis 7.0 counts that as a use.
        unread.read_value().ok()?;
        // SAFETY: the handle is open, and neither call moves the value.
        unsafe {
            let mut idle_now_ms = idle_ms;
            if api!(RedisModule_GetLRU)(key, &mut idle_now_ms) == OK && idle_now_ms < idle_ms {
                api!(RedisModule_SetLRU)(key, idle_ms);
            }
        }
        unread.stored().map(read)
    }
}
