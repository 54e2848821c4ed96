//! The server's strings are read here as bytes.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::{ptr, slice};

use redis_module::raw::RedisModuleString;

use super::context::Context;

/// The server keeps this string alive and unchanged for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Arg<'a> {
    pub(super) raw: *mut RedisModuleString,
    lifetime: PhantomData<&'a [u8]>,
}

impl<'a> Arg<'a> {
    /// # Safety
    /// Unless `argc` is 0, `argv` must point at `argc` strings that live for `'a`.
    pub(super) unsafe fn all(argv: *mut *mut RedisModuleString, argc: i32) -> &'a [Self] {
        match usize::try_from(argc) {
            // SAFETY: the caller's condition, and `Arg` is a transparent pointer.
            Ok(count @ 1..) => unsafe { slice::from_raw_parts(argv.cast(), count) },
            _ => &[],
        }
    }

    /// # Safety
    /// `raw` must be a string that lives for `'a`.
    pub(super) unsafe fn of(raw: *mut RedisModuleString) -> Self {
        Self { raw, lifetime: PhantomData }
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let mut length = 0;
        // SAFETY: the string lives for 'a, and the server gives a non-null pointer to `length` bytes.
        unsafe {
            let start = api!(RedisModule_StringPtrLen)(self.raw, &mut length);
            slice::from_raw_parts(start.cast(), length)
        }
    }
}

impl AsRef<[u8]> for Arg<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// The module has created this server string, so dropping it frees it.
#[repr(transparent)]
pub struct OwnedArg(*mut RedisModuleString);

impl OwnedArg {
    /// The context shows that the module is loaded, and that this is the server's own thread.
    pub fn new(_: &Context, bytes: &[u8]) -> Self {
        // SAFETY: we are inside a call from the server, which copies `bytes`. The string is ours to free.
        Self(unsafe { api!(RedisModule_CreateString)(ptr::null_mut(), bytes.as_ptr().cast(), bytes.len()) })
    }

    pub(super) fn into_raw(self) -> *mut RedisModuleString {
        ManuallyDrop::new(self).0
    }

    pub fn arg(&self) -> Arg<'_> {
        Arg { raw: self.0, lifetime: PhantomData }
    }
}

impl Drop for OwnedArg {
    fn drop(&mut self) {
        // SAFETY: this drops our one reference, and every `Arg` of it has ended.
        unsafe { api!(RedisModule_FreeString)(ptr::null_mut(), self.0) }
    }
}
