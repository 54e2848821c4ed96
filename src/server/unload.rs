//! Unloading frees the module's commands, so the module first makes sure that the server will not use them
//! again.

use super::call::{CallReply, Checks};
use super::context::Context;
use crate::core::error::Quoted;

/// Gets the server ready for the unload. An error means that the module must stay.
pub(super) fn prepare(ctx: &mut Context) -> Result<(), String> {
    check_acl(ctx)?;
    close_connections(ctx)
}

/// Redis aborts on a rule whose command has gone: at once, or on 7.0 when it next lists the rule.
fn check_acl(ctx: &mut Context) -> Result<(), String> {
    let is_ours = |command: &str| command.starts_with("rl.") || command.starts_with("cl.throttle");
    let CallReply::List(users) = ctx.call(c"ACL", &[b"LIST"], Checks::None)? else {
        return Err("ACL LIST gave no list".into());
    };
    let users = users.iter().map(CallReply::text).collect::<Vec<_>>().join(" ");
    match users.split_whitespace().find(|rule| rule.strip_prefix(['+', '-']).is_some_and(is_ours)) {
        Some(rule) => Err(format!("an ACL user has the rule {}; remove it first", Quoted(rule.as_bytes()))),
        None => Ok(()),
    }
}

/// Reads a line of `CLIENT LIST`. Names and the like hold no spaces, so they cannot pose as fields.
fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(' ').find_map(|field| field.strip_prefix(name))
}

/// The caller is in the middle of `MODULE UNLOAD`, or of the `EXEC` that holds it.
fn could_be_the_caller(line: &str) -> bool {
    let flags = field(line, "flags=").unwrap_or_default();
    let command = if flags.contains('x') { "exec" } else { "module|unload" };
    field(line, "cmd=") == Some(command) && !flags.contains('b') && field(line, "argv-mem=") != Some("0")
}

/// The server keeps a connection's last command, those queued in `MULTI` and those parsed ahead, and
/// would run or print them from freed memory. So every ordinary connection but the caller's is closed.
///
/// The server does not say which is the caller's. If two could be, the unload is refused.
fn close_connections(ctx: &mut Context) -> Result<(), String> {
    let mut list = ctx.call(c"CLIENT", &[b"LIST", b"TYPE", b"normal"], Checks::None)?.text();
    list += &ctx.call(c"CLIENT", &[b"LIST", b"TYPE", b"pubsub"], Checks::None)?.text();
    let (callers, others): (Vec<&str>, _) = list.lines().partition(|line| could_be_the_caller(line));
    if callers.len() != 1 {
        return Err(format!("{} connections could have sent this unload; send it again", callers.len()));
    }
    for id in others.into_iter().filter_map(|line| field(line, "id=")) {
        ctx.call(c"CLIENT", &[b"KILL", b"ID", id.as_bytes()], Checks::None)?;
    }
    Ok(())
}
