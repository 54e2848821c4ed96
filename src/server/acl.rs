//! The server's ACL decides which keys `RL.SCAN` and `RL.TOP` may show to their caller.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use redis_module::raw::{self, RedisModuleUser};

use super::api::OK;
use super::context::Context;
use super::string::{Arg, OwnedArg};

/// `Rights` says which keys the user of the running command may read.
pub enum Rights {
    /// Another module has made the call, with no user.
    Unrestricted,
    /// The user is null if it is not one of the ACL's, and then no key may be read.
    OfUser(*mut RedisModuleUser),
}

impl Rights {
    pub fn of_caller(ctx: &mut Context) -> Self {
        ctx.user_name().map_or(Self::Unrestricted, |name| Self::of_user(&name))
    }

    pub fn of_user(name: &[u8]) -> Self {
        // SAFETY: the name is live, and the handle is ours to free.
        Self::OfUser(unsafe { api!(RedisModule_GetModuleUserFromUserName)(OwnedArg::new(name).arg().raw) })
    }

    /// A user that another module has made is not in the ACL.
    pub fn are_unknown(&self) -> bool {
        matches!(self, Self::OfUser(user) if user.is_null())
    }

    pub fn may_read(&self, key: Arg) -> bool {
        self.allow(key, raw::REDISMODULE_CMD_KEY_ACCESS)
    }

    pub fn may_read_and_write(&self, key: Arg) -> bool {
        self.allow(key, raw::REDISMODULE_CMD_KEY_ACCESS | raw::REDISMODULE_CMD_KEY_UPDATE)
    }

    fn allow(&self, key: Arg, uses: u32) -> bool {
        let Self::OfUser(user) = *self else { return true };
        // SAFETY: the handle and the key are live.
        !user.is_null()
            && unsafe { api!(RedisModule_ACLCheckKeyPermissions)(user, key.raw, uses as c_int) } == OK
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
    /// Gives the name of the running command's user. A call by another module has none.
    pub fn user_name(&mut self) -> Option<Vec<u8>> {
        // SAFETY: the context's client has a user. The name is copied, and is ours to free.
        self.has_user().then(|| unsafe {
            let name = NonNull::new(api!(RedisModule_GetCurrentUserName)(self.raw))?.as_ptr();
            let bytes = Arg::of(name).bytes().to_vec();
            api!(RedisModule_FreeString)(self.raw, name);
            Some(bytes)
        })?
    }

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
