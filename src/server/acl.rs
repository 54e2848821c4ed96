//! The server's ACL decides which keys an inspection may show, and whether a waiter may still be granted.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use redis_module::raw;

use super::api::OK;
use super::context::Context;
use super::string::{Arg, OwnedArg};

/// The rights of a user are looked up for each question, because a key's event can delete that user.
pub struct Rights {
    /// There is none if another module has made the call, and then all is allowed.
    user_name: Option<OwnedArg>,
}

impl Rights {
    pub fn of_caller(ctx: &mut Context) -> Self {
        Self { user_name: ctx.user_name().map(|name| OwnedArg::new(ctx, &name)) }
    }

    pub fn of_user(ctx: &Context, name: &[u8]) -> Self {
        Self { user_name: Some(OwnedArg::new(ctx, name)) }
    }

    pub fn may_read(&self, key: Arg) -> bool {
        self.allow(key, raw::REDISMODULE_CMD_KEY_ACCESS) == Some(true)
    }

    /// Gives `None` for a user that is not in the ACL.
    pub fn may_write(&self, key: Arg) -> Option<bool> {
        self.allow(key, raw::REDISMODULE_CMD_KEY_ACCESS | raw::REDISMODULE_CMD_KEY_UPDATE)
    }

    pub fn is_in_acl(&self) -> bool {
        // Any key serves, since only whether there is an answer counts.
        self.user_name.as_ref().is_some_and(|name| self.may_write(name.arg()).is_some())
    }

    fn allow(&self, key: Arg, uses: u32) -> Option<bool> {
        let Some(name) = &self.user_name else { return Some(true) };
        // SAFETY: the name and the key are live, and nothing runs between getting the handle and freeing it.
        unsafe {
            let user = NonNull::new(api!(RedisModule_GetModuleUserFromUserName)(name.arg().raw))?.as_ptr();
            let status = api!(RedisModule_ACLCheckKeyPermissions)(user, key.raw, uses as c_int);
            api!(RedisModule_FreeModuleUser)(user);
            Some(status == OK)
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
