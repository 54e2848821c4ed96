//! The server's ACL decides which keys `RL.SCAN` and `RL.TOP` may show to their caller.

use std::ffi::c_int;
use std::ptr;

use redis_module::raw::{self, RedisModuleUser};

use super::api::OK;
use super::context::Context;
use super::string::Arg;

/// `Rights` says which keys the user of the running command may read.
pub enum Rights {
    /// Another module has made the call, with no user.
    Unrestricted,
    /// The user is null if it is not one of the ACL's, and then no key may be read.
    OfUser(*mut RedisModuleUser),
}

impl Rights {
    pub fn of_caller(ctx: &mut Context) -> Self {
        if !ctx.has_user() {
            return Self::Unrestricted;
        }
        // SAFETY: the context's client has a user. The name is ours to free, and so is the handle.
        unsafe {
            let name = api!(RedisModule_GetCurrentUserName)(ctx.raw);
            if name.is_null() {
                return Self::Unrestricted;
            }
            let user = api!(RedisModule_GetModuleUserFromUserName)(name);
            api!(RedisModule_FreeString)(ctx.raw, name);
            Self::OfUser(user)
        }
    }

    pub fn may_read(&self, key: Arg) -> bool {
        let Self::OfUser(user) = *self else { return true };
        let reading = raw::REDISMODULE_CMD_KEY_ACCESS as c_int;
        // SAFETY: the handle and the key are live.
        !user.is_null() && unsafe { api!(RedisModule_ACLCheckKeyPermissions)(user, key.raw, reading) } == OK
    }
}

impl Drop for Rights {
    fn drop(&mut self) {
        if let Self::OfUser(user) = *self
            && !user.is_null()
        {
            // SAFETY: this frees our handle, and not the ACL's user.
            unsafe { api!(RedisModule_FreeModuleUser)(user) };
        }
    }
}

impl Context {
    /// Asking for the name of a user that is not there crashes older servers.
    fn has_user(&mut self) -> bool {
        // SAFETY: without a place to write to, it only says whether the id is that of a connection.
        if unsafe { api!(RedisModule_GetClientInfoById)(ptr::null_mut(), self.client_id()) } == OK {
            return true;
        }
        // A script or another module is calling. Only a call without a user fails with this `errno`.
        // SAFETY: the format has no arguments, and a reply is freed once.
        unsafe {
            let reply = api!(RedisModule_Call)(self.raw, c"PING".as_ptr(), c"C".as_ptr());
            if reply.is_null() {
                return std::io::Error::last_os_error().raw_os_error() != Some(libc::ENOTSUP);
            }
            api!(RedisModule_FreeCallReply)(reply);
        }
        true
    }
}
