//! Each command is registered with the server here, and every call to it comes in through `enter`.

use std::ffi::{CStr, CString, c_int};
use std::sync::Mutex;
use std::{mem, ptr};

use redis_module::raw::{
    self, RedisModuleCommandArg, RedisModuleCommandKeySpec, RedisModuleCtx, RedisModuleString,
};

use super::api::OK;
use super::context::Context;
use super::panics::catch_panic;
use super::spec::{Effect, Keys, Param, Shape, Spec};
use super::string::Arg;
use crate::core::error::Result;
use crate::core::sync::exclusive;

const ACL_CATEGORY: &CStr = c"rl";
const WRITTEN_KEY: u32 =
    raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_ACCESS | raw::REDISMODULE_CMD_KEY_UPDATE;
const READ_KEY: u32 = raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS;

static REGISTERED: Mutex<Vec<&Spec>> = Mutex::new(Vec::new());

/// Gives the description of each command that the module has, in the order in which they were added.
pub fn registered_specs() -> Vec<&'static Spec> {
    exclusive(&REGISTERED).clone()
}

pub(super) fn forget_all() {
    *exclusive(&REGISTERED) = Vec::new();
}

/// A command describes itself, and runs a call.
pub trait Command {
    const SPEC: Spec;

    /// Either replies, blocks the client or gives an error. `args` are those after the command's name.
    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()>;
}

/// A registration is a command's description with the function that the server calls to run it.
#[derive(Clone, Copy)]
pub struct Registration {
    pub spec: &'static Spec,
    entry_point: raw::RedisModuleCmdFunc,
}

impl Registration {
    pub const fn of<C: Command>() -> Self {
        Self { spec: &C::SPEC, entry_point: Some(enter::<C>) }
    }
}

unsafe extern "C" fn enter<C: Command>(
    raw: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server passes a context and arguments that live until this returns.
    let (mut ctx, args) = unsafe { (Context::new(raw), Arg::all(argv, argc)) };
    let finished = catch_panic(const { name(&C::SPEC) }, || {
        if C::SPEC.keys == Keys::FirstThenEveryOther && declared_keys(&ctx, argc) {
            return;
        }
        C::run(&mut ctx, args.get(1..).unwrap_or_default()).unwrap_or_else(|error| ctx.reply_error(&error));
    });
    if finished.is_none() {
        ctx.reply_bug();
    }
    OK
}

const fn name(spec: &Spec) -> &'static str {
    match spec.name.to_str() {
        Ok(name) => name,
        Err(_) => "a command",
    }
}

/// A cluster routes by one range of keys, and asks the command itself where that is not enough.
fn declared_keys(ctx: &Context, argc: c_int) -> bool {
    // SAFETY: the context is live, and every position is below `argc`.
    unsafe {
        let asked = api!(RedisModule_IsKeysPositionRequest)(ctx.raw) != 0;
        for position in (1..argc).filter(|position| asked && (*position == 1 || position % 2 == 0)) {
            api!(RedisModule_KeyAtPosWithFlags)(ctx.raw, position, WRITTEN_KEY as c_int);
        }
        asked
    }
}

/// The registrar adds commands to the server while the module loads.
pub struct Registrar<'a> {
    ctx: &'a Context,
    has_own_category: bool,
}

impl<'a> Registrar<'a> {
    pub(super) fn new(ctx: &'a Context) -> Self {
        // SAFETY: the API table is not written after loading starts, and the server copies the name.
        // The call fails, harmlessly, when an earlier load has left the category behind.
        let added = unsafe { raw::RedisModule_AddACLCategory.map(|add| add(ctx.raw, ACL_CATEGORY.as_ptr())) };
        Self { ctx, has_own_category: added.is_some() }
    }

    pub fn add(&self, Registration { spec, entry_point }: Registration) -> std::result::Result<(), String> {
        if self.create(spec, entry_point) {
            exclusive(&REGISTERED).push(spec);
            Ok(())
        } else {
            Err(format!("the server refused the command {}; does another module have it?", name(spec)))
        }
    }

    fn create(&self, spec: &Spec, entry_point: raw::RedisModuleCmdFunc) -> bool {
        let (flags, categories) = match spec.effect {
            Effect::Reads => ("readonly fast", "read fast"),
            Effect::Grants => ("write deny-oom fast", "write fast"),
            Effect::GrantsOrWaits => ("write deny-oom fast blocking", "write fast blocking"),
            Effect::Finishes => ("write fast", "write fast"),
            Effect::Administers => ("write fast", "admin dangerous"),
            Effect::Inspects => ("readonly", "admin dangerous"),
            Effect::Explains => ("fast allow-loading allow-stale", "fast"),
            Effect::AddressesNode => ("fast", "fast"),
            Effect::Listens => ("blocking", "blocking"),
        };
        let (key_flag, first_key, last_key, key_step) = match spec.keys {
            Keys::None => ("", 0, 0, 0),
            Keys::First => ("", 1, 1, 1),
            Keys::EveryOther => ("", 1, -2, 2),
            Keys::FirstThenEveryOther => (" getkeys-api", 1, 1, 1),
        };
        let own_category =
            if self.has_own_category && !matches!(spec.effect, Effect::Administers | Effect::Inspects) {
                " rl"
            } else {
                ""
            };
        let flags = CString::new([flags, key_flag].concat()).unwrap_or_default();
        let categories = CString::new([categories, own_category].concat()).unwrap_or_default();

        let mut key_specs = key_specs(spec);
        let mut param_lists = Vec::new();
        let info = raw::RedisModuleCommandInfo {
            version: &INFO_VERSION,
            summary: spec.summary.as_ptr(),
            complexity: spec.complexity.as_ptr(),
            since: spec.since.text().as_ptr(),
            history: ptr::null_mut(),
            tips: ptr::null(),
            arity: spec.arity,
            key_specs: key_specs.as_mut_ptr(),
            args: raw_params(spec.params, &mut param_lists),
        };
        // SAFETY: the module is loading, and all that `info` points at lives until the server has copied it.
        unsafe {
            let (ctx, name) = (self.ctx.raw, spec.name.as_ptr());
            if api!(RedisModule_CreateCommand)(
                ctx,
                name,
                entry_point,
                flags.as_ptr(),
                first_key,
                last_key,
                key_step,
            ) != OK
            {
                return false;
            }
            let command = api!(RedisModule_GetCommand)(ctx, name);
            // Categories came with Redis 7.2.
            let categorised =
                raw::RedisModule_SetCommandACLCategories.map(|set| set(command, categories.as_ptr()));
            api!(RedisModule_SetCommandInfo)(command, &info) == OK
                && categorised.is_none_or(|status| status == OK)
        }
    }
}

static INFO_VERSION: raw::RedisModuleCommandInfoVersion = raw::RedisModuleCommandInfoVersion {
    version: 1,
    sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
    sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
    sizeof_arg: size_of::<RedisModuleCommandArg>(),
};

fn key_specs(spec: &Spec) -> Vec<RedisModuleCommandKeySpec> {
    // SAFETY: a C struct of integers and pointers. All zeros is what ends a list of them.
    let end: RedisModuleCommandKeySpec = unsafe { mem::zeroed() };
    let range = |first, last, step| {
        let mut range = end;
        range.flags = match spec.effect {
            Effect::Reads => READ_KEY,
            Effect::AddressesNode | Effect::Listens => raw::REDISMODULE_CMD_KEY_RO,
            _ => WRITTEN_KEY,
        }
        .into();
        range.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        range.bs.index.pos = first;
        range.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
        range.fk.range.lastkey = last;
        range.fk.range.keystep = step;
        range
    };
    match spec.keys {
        Keys::None => vec![end],
        Keys::First => vec![range(1, 0, 1), end],
        Keys::EveryOther => vec![range(1, -2, 2), end],
        Keys::FirstThenEveryOther => vec![range(1, 0, 1), range(2, -1, 2), end],
    }
}

/// The result points into `lists`.
fn raw_params(params: &[Param], lists: &mut Vec<Vec<RedisModuleCommandArg>>) -> *mut RedisModuleCommandArg {
    // SAFETY: a C struct of integers and pointers. All zeros is what ends a list of them.
    let end: RedisModuleCommandArg = unsafe { mem::zeroed() };
    let mut list = Vec::new();
    for param in params {
        let (type_, key_spec_index, inner) = match param.shape {
            Shape::Key(index) => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY, index, None),
            Shape::Text => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING, -1, None),
            Shape::Integer => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER, -1, None),
            Shape::Flag => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN, -1, None),
            Shape::OneOf(inner) => {
                (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF, -1, Some(inner))
            }
            Shape::Block(inner) => {
                (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK, -1, Some(inner))
            }
        };
        let optional = if param.optional { raw::REDISMODULE_CMD_ARG_OPTIONAL } else { 0 };
        let repeats = if param.repeats { raw::REDISMODULE_CMD_ARG_MULTIPLE } else { 0 };
        list.push(RedisModuleCommandArg {
            name: param.name.as_ptr(),
            type_,
            key_spec_index,
            token: param.keyword.map_or(ptr::null(), CStr::as_ptr),
            since: param.since.map_or(ptr::null(), |since| since.text().as_ptr()),
            flags: (optional | repeats) as c_int,
            subargs: inner.map_or(ptr::null_mut(), |inner| raw_params(inner, lists)),
            ..end
        });
    }
    list.push(end);
    let start = list.as_mut_ptr();
    lists.push(list);
    start
}
