//! A view as lines of text for people.

use super::view::{Rates, RefusedKey, View};

pub enum Line {
    Heading(String),
    Plain(String),
}

pub fn lines(view: &View) -> Vec<Line> {
    let place = match view.nodes.as_slice() {
        [node] => node.clone(),
        nodes => format!("{} primaries", nodes.len()),
    };
    let summary =
        format!("redis-rl top   {place}   waiters: {}   queues: {}", view.waiters, view.wait_queues);
    let mut lines = vec![Line::Plain(summary)];
    lines.extend(view.problems.iter().map(|problem| Line::Heading(format!("Not counted: {problem}"))));
    lines.push(Line::Plain(String::new()));
    lines.push(Line::Heading(format!(
        "{:<14}{:>12}{:>12}{:>10}",
        "COMMAND", "CALLS/S", "REFUSED/S", "REFUSED"
    )));
    let commands = view.commands.iter().map(|(name, rates)| (command_name(name), rates));
    let rows = commands.chain([("shadow rules".into(), &view.shadow)]);
    let busy = rows.filter(|(_, rates)| rates.calls_per_s > 0.0).map(|(name, rates)| rate_row(&name, rates));
    lines.extend(or_else(busy.collect(), "no calls"));
    lines.extend(key_table("MOST REFUSED KEYS, in the last 1 to 2 minutes", &view.refused_keys));
    if !view.shadow_keys.is_empty() {
        lines.extend(key_table("KEYS THAT SHADOW RULES WOULD HAVE REFUSED", &view.shadow_keys));
    }
    lines
}

fn command_name(counter: &str) -> String {
    let family = if counter == "throttle" { "CL" } else { "RL" };
    format!("{family}.{}", counter.to_ascii_uppercase())
}

fn rate_row(name: &str, Rates { calls_per_s, refused_per_s }: &Rates) -> Line {
    let percent = refused_per_s / calls_per_s * 100.0;
    Line::Plain(format!("{name:<14}{calls_per_s:>12.1}{refused_per_s:>12.1}{percent:>9.0}%"))
}

/// The key comes last, so that its width moves nothing else.
fn key_table(title: &str, keys: &[RefusedKey]) -> Vec<Line> {
    let rows = keys.iter().map(|RefusedKey { key, refusals }| Line::Plain(format!("{refusals:>10}  {key}")));
    let mut lines = vec![Line::Plain(String::new()), Line::Heading(format!("{:>10}  {title}", "REFUSALS"))];
    lines.extend(or_else(rows.collect(), "      none"));
    lines
}

fn or_else(rows: Vec<Line>, instead: &str) -> Vec<Line> {
    if rows.is_empty() { vec![Line::Plain(instead.into())] } else { rows }
}

pub fn plain(lines: &[Line]) -> String {
    lines.iter().map(|(Line::Heading(text) | Line::Plain(text))| format!("{text}\n")).collect()
}

/// Draws over the last view. It leaves the terminal in its usual mode, so Ctrl-C needs no cleaning up.
pub fn screen(lines: &[Line], height: u16) -> String {
    const HOME_WITHOUT_WRAPPING: &str = "\x1b[H\x1b[?7l";
    const CLEAR_LINE: &str = "\x1b[K";
    const CLEAR_BELOW_AND_WRAP: &str = "\x1b[J\x1b[?7h";
    let draw = |line: &Line| match line {
        Line::Heading(text) => format!("{CLEAR_LINE}\x1b[1m{text}\x1b[0m\n"),
        Line::Plain(text) => format!("{CLEAR_LINE}{text}\n"),
    };
    let rows: String = lines.iter().take(height.saturating_sub(1).into()).map(draw).collect();
    format!("{HOME_WITHOUT_WRAPPING}{rows}{CLEAR_BELOW_AND_WRAP}")
}
