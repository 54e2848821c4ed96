//! These functions write replies. A caller's bytes always go out as a bulk string, so they cannot be taken
//! for part of the protocol.

use std::ffi::{CString, c_long};

use super::context::Context;
use crate::core::error::Error;

impl Context {
    #[inline]
    pub fn reply_array(&self, length: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithArray)(self.raw, length as c_long) };
    }

    /// Starts a map, which RESP2 sends as a flat array.
    pub fn reply_map(&self, pairs: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithMap)(self.raw, pairs as c_long) };
    }

    #[inline]
    pub fn reply_integer(&self, number: i64) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithLongLong)(self.raw, number) };
    }

    #[inline]
    pub fn reply_count(&self, count: u64) {
        self.reply_integer(count.try_into().unwrap_or(i64::MAX));
    }

    #[inline]
    pub fn reply_bytes(&self, bytes: &[u8]) {
        // SAFETY: the context is live, and the server copies `bytes`.
        unsafe { api!(RedisModule_ReplyWithStringBuffer)(self.raw, bytes.as_ptr().cast(), bytes.len()) };
    }

    /// Sends one of the module's own lines of text, which `redis-cli` shows without quotes.
    pub fn reply_line(&self, line: &str) {
        let line = CString::new(line).unwrap_or_default();
        // SAFETY: the context is live, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithSimpleString)(self.raw, line.as_ptr()) };
    }

    pub fn reply_nil(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithNull)(self.raw) };
    }

    #[cold]
    pub fn reply_error(&self, error: &Error) {
        let text = CString::new(error.to_string()).unwrap_or_else(|_| c"ERR".into());
        // SAFETY: the context is live, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithError)(self.raw, text.as_ptr()) };
    }

    #[cold]
    pub(super) fn reply_bug(&self) {
        self.reply_error(&Error::Bug("a panic"));
    }
}
