//! Another module, which acts on keyspace events as modules may.
//!
//! `MEDDLE event key command ...` runs that command once, inside the next such event of that key.

use std::sync::Mutex;

use redis_module::alloc::RedisAlloc;
use redis_module::{Context, NotifyEvent, RedisResult, RedisString, redis_module};

static PLANS: Mutex<Vec<Vec<String>>> = Mutex::new(Vec::new());

fn meddle(_: &Context, args: Vec<RedisString>) -> RedisResult {
    PLANS.lock().unwrap().push(args[1..].iter().map(RedisString::to_string_lossy).collect());
    Ok("OK".into())
}

fn plans_left(_: &Context, _: Vec<RedisString>) -> RedisResult {
    Ok(PLANS.lock().unwrap().len().into())
}

fn run(ctx: &Context, words: &[String]) -> RedisResult {
    ctx.call(&words[0], words[1..].iter().map(String::as_str).collect::<Vec<_>>().as_slice())
}

/// `MEDDLE.CALL command ...` runs a command at once, as a module does: with no connection and no user.
fn call(ctx: &Context, args: Vec<RedisString>) -> RedisResult {
    run(ctx, &args[1..].iter().map(RedisString::to_string_lossy).collect::<Vec<_>>())
}

fn on_event(ctx: &Context, _: NotifyEvent, event: &str, key: &[u8]) {
    let mut plans = PLANS.lock().unwrap();
    if let Some(index) = plans.iter().position(|plan| plan[0] == event && plan[1].as_bytes() == key) {
        let plan = plans.remove(index);
        drop(plans);
        run(ctx, &plan[2..]).unwrap();
    }
}

redis_module! {
    name: "meddler",
    version: 1,
    allocator: (RedisAlloc, RedisAlloc),
    data_types: [],
    commands: [
        ["meddle", meddle, "", 0, 0, 0, ""],
        ["meddle.left", plans_left, "", 0, 0, 0, ""],
        ["meddle.call", call, "", 0, 0, 0, ""],
    ],
    event_handlers: [[@STRING @GENERIC @EXPIRED @MISSED @NEW: on_event]],
}
