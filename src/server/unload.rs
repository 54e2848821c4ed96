//! Unloading frees the module's commands. This deals with what the server would go on using them for.

use super::context::{Checks, Context};
use crate::rule::error::Quoted;

/// An error means that the module must stay.
pub(super) fn prepare(ctx: &mut Context) -> Result<(), String> {
    check_acl(ctx)?;
    close_connections(ctx)
}

fn is_ours(command: &str) -> bool {
    command.starts_with("rl.") || command.starts_with("cl.throttle")
}

/// Redis aborts on a rule whose command has gone: at once, or on 7.0 when it next lists the rule.
fn check_acl(ctx: &mut Context) -> Result<(), String> {
    let users = ctx.call(c"ACL", &[b"LIST"], Checks::None)?;
    match users.split_whitespace().find(|rule| rule.strip_prefix(['+', '-']).is_some_and(is_ours)) {
        Some(rule) => Err(format!("an ACL user has the rule {}; remove it first", Quoted(rule.as_bytes()))),
        None => Ok(()),
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Closing {
    Now,
    /// It may be the connection whose command is running.
    AfterThisCommand,
}

/// Judges a line of `CLIENT LIST`. Names and the like hold no spaces, so they cannot pose as fields.
fn closing(line: &str, threads_parse_ahead: bool) -> Option<(u64, Closing)> {
    let field = |name| line.split(' ').find_map(|field| field.strip_prefix(name));
    let (id, flags, command) = (field("id=")?.parse().ok()?, field("flags=")?, field("cmd=")?);
    if is_ours(command) {
        return Some((id, Closing::Now));
    }
    let in_multi = field("multi=") != Some("-1");
    let is_unloading = !flags.contains('b') && command == if in_multi { "exec" } else { "module|unload" };
    let is_replication = flags.contains(['S', 'M']);
    let has_commands_pending = in_multi || threads_parse_ahead || field("argv-mem=") != Some("0");
    (has_commands_pending && !is_unloading && !is_replication).then_some((id, Closing::AfterThisCommand))
}

/// The server keeps a connection's last command, those queued in `MULTI` and those parsed ahead. It
/// would run or print them from freed memory.
fn close_connections(ctx: &mut Context) -> Result<(), String> {
    let threads_parse_ahead = ctx.info_field(c"server", c"io_threads_active").is_some_and(|on| on != "0");
    let list = ctx.call(c"CLIENT", &[b"LIST"], Checks::None)?;
    for (id, closing) in list.lines().filter_map(|line| closing(line, threads_parse_ahead)) {
        match closing {
            Closing::Now => {
                drop(ctx.call(c"CLIENT", &[b"KILL", b"ID", id.to_string().as_bytes()], Checks::None)?)
            }
            // SAFETY: the context is live, and the server looks the id up.
            Closing::AfterThisCommand => unsafe {
                api!(RedisModule_DeauthenticateAndCloseClient)(ctx.raw, id);
            },
        }
    }
    Ok(())
}
