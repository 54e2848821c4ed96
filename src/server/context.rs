//! The context tells the module about the call in progress and about the state of the server.

use std::ffi::{CString, c_int};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx};

use crate::core::time::Now;

/// Without this option Valkey refuses `CLUSTER MIGRATESLOTS`. The crate has no name for it.
const HANDLES_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;
/// All state is in plain keys, so a replica may load new ones beside the old (`repl-diskless-load swapdb`).
const OPTIONS: u32 = HANDLES_ATOMIC_SLOT_MIGRATION | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;

/// On Valkey this option makes `RedisModule_Replicate` skip looking the command up. Redis may use the bit otherwise.
const VALKEY_SKIPS_VALIDATION: u32 = 1 << 4;

static OPTIONS_OF_THIS_SERVER: AtomicU32 = AtomicU32::new(OPTIONS);

/// A context is the module's access to the server during one command, timer or callback. Anything that can
/// free a key's value takes `&mut self`, which an open key rules out.
pub struct Context {
    pub(super) raw: *mut RedisModuleCtx,
}

impl Context {
    /// # Safety
    /// `raw` must be the context of a call from the server that outlasts the result.
    pub(super) unsafe fn new(raw: *mut RedisModuleCtx) -> Self {
        Self { raw }
    }

    /// Gives our form of a context that `redis-module` has passed to an event handler.
    pub(super) fn of(ctx: &redis_module::Context) -> Self {
        Self { raw: ctx.ctx }
    }

    pub(super) fn for_the_crate(&self) -> redis_module::Context {
        redis_module::Context::new(self.raw)
    }

    /// Reads the wall clock, which a decision does only once. The API's own microsecond clock needs Redis 7.2.
    #[inline]
    pub fn now(&self) -> Now {
        Now::from_unix_us(read_clock_us(libc::CLOCK_REALTIME))
    }

    /// Reads a clock that nobody can set.
    pub fn monotonic_us(&self) -> u64 {
        read_clock_us(libc::CLOCK_MONOTONIC)
    }

    pub fn db(&self) -> i32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb)(self.raw) }
    }

    /// Selects a database. A command may select only its own, since its client would move to any other.
    pub fn select_db(&mut self, db: i32) {
        // SAFETY: the context is live, and the server checks the number.
        unsafe { api!(RedisModule_SelectDb)(self.raw, db) };
    }

    pub fn client_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId)(self.raw) }
    }

    pub(super) fn has_flag(&self, flag: u32) -> bool {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetContextFlags)(self.raw) as u32 & flag != 0 }
    }

    /// Tells the server what the module can handle. Loading has checked the commands that it replicates.
    pub(super) fn set_options(&self) {
        let is_valkey = self.info_field("server", "valkey_version").is_some();
        OPTIONS_OF_THIS_SERVER
            .store(if is_valkey { OPTIONS | VALKEY_SKIPS_VALIDATION } else { OPTIONS }, Relaxed);
        self.signal_on_close(false);
    }

    /// Sets whether closing a key that was opened to write breaks `WATCH` and invalidates tracking.
    ///
    /// It is on only while a changed key is closed. Signalling by name instead costs Redis 8 a lookup.
    #[inline]
    pub(super) fn signal_on_close(&self, signals: bool) {
        let silence = if signals { 0 } else { raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED };
        // SAFETY: the context is live.
        unsafe {
            api!(RedisModule_SetModuleOptions)(
                self.raw,
                (silence | OPTIONS_OF_THIS_SERVER.load(Relaxed)) as c_int,
            )
        }
    }

    pub fn may_block(&self) -> bool {
        !self.has_flag(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LUA,
        )
    }

    /// Says whether a script or a `MULTI` block is running.
    pub(super) fn is_in_transaction(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_MULTI | raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    /// Says whether writes are paused. Replicating anything then fails one of the server's assertions.
    pub fn writes_are_paused(&self) -> bool {
        // SAFETY: it takes no argument, and the context shows that we are on the main thread.
        unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
    }

    /// A replica that is still loading its first copy can confirm nothing, so it does not count.
    pub fn online_replicas(&self) -> u64 {
        let info = self.for_the_crate().server_info("replication");
        let replicas = (0..u32::MAX).map_while(|number| info.field(&format!("slave{number}")));
        replicas.filter(|replica| replica.to_string_lossy().contains("state=online")).count() as u64
    }

    pub(super) fn info_field(&self, section: &str, name: &str) -> Option<String> {
        Some(self.for_the_crate().server_info(section).field(name)?.to_string_lossy())
    }
}

#[inline]
fn read_clock_us(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable. `SystemTime` takes 70 instructions more to give the same.
    unsafe { libc::clock_gettime(clock, &mut time) };
    let whole_us = u64::try_from(time.tv_sec).unwrap_or(0).saturating_mul(1_000_000);
    whole_us.saturating_add(time.tv_nsec as u64 / 1_000)
}

/// Writes a line to the server's log.
pub fn warn(message: &str) {
    let line = CString::new(format!("redis-rl: {message}")).unwrap_or_default();
    // SAFETY: every server has this function. It takes a null context, and the argument matches the format.
    unsafe { api!(RedisModule_Log)(ptr::null_mut(), c"warning".as_ptr(), c"%s".as_ptr(), line.as_ptr()) }
}
