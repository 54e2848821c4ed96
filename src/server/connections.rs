//! Closes the connections that would outlive the module's commands with a pointer to one.
//!
//! Unloading frees the commands, but the server keeps a connection's last command, those queued in
//! `MULTI` and those parsed ahead. It then runs or prints freed memory, and crashes.

use super::context::{Checks, Context};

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
    if command.starts_with("rl.") || command == "cl.throttle" {
        return Some((id, Closing::Now));
    }
    let in_multi = field("multi=") != Some("-1");
    let is_unloading = !flags.contains('b') && command == if in_multi { "exec" } else { "module|unload" };
    let is_replication = flags.contains(['S', 'M']);
    let has_commands_pending = in_multi || threads_parse_ahead || field("argv-mem=") != Some("0");
    (has_commands_pending && !is_unloading && !is_replication).then_some((id, Closing::AfterThisCommand))
}

pub(super) fn close_dependents(ctx: &mut Context) -> Result<(), String> {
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
