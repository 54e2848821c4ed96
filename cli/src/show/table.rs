//! The table of `show`, sorted by key.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::description::Description;
use crate::text::{key_name, span};

const HEADINGS: [&str; 7] = ["KIND", "USED", "RESET IN", "BAN", "OVERRIDE", "HOLDERS", "WAITERS"];
const NOTHING: &str = "-";
const TENANTS_SHOWN: usize = 3;

type Cells = [Option<String>; HEADINGS.len()];

#[derive(Default)]
pub struct Table {
    rows: BTreeMap<Vec<u8>, Cells>,
    refusals: BTreeMap<Vec<u8>, u64>,
}

impl Table {
    pub fn add(&mut self, key: Vec<u8>, description: &Description) {
        let cells = [
            description.text("kind").map(String::from),
            usage(description),
            reset_after_ms(description).map(span),
            description.number("banned_ms").map(span),
            description.overridden().map(|(limit, ttl_ms)| format!("{limit} for {}", span(ttl_ms))),
            description.number("holder_count").filter(|count| *count > 0).map(|count| count.to_string()),
            waiters(description),
        ];
        self.rows.insert(key, cells);
    }

    /// A call that can never fit is refused without making a key. With `adds_rows`, its key is shown all the same.
    pub fn add_refusals(&mut self, refusals: Vec<(Vec<u8>, u64)>, adds_rows: bool) {
        for (key, count) in refusals {
            if adds_rows {
                self.rows.entry(key.clone()).or_default();
            }
            // A key whose slot has moved is counted on two nodes.
            let total = self.refusals.entry(key).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The key comes last, so that its width moves nothing else.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut widths = HEADINGS.map(str::len);
        for cells in self.rows.values() {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.as_ref().map_or(0, String::len).max(*width);
            }
        }
        let mut write_line = |cells: [&str; HEADINGS.len()], refusals: &str, key: &str| {
            for (cell, width) in cells.iter().zip(widths) {
                write!(out, "{cell:<width$}  ")?;
            }
            writeln!(out, "{refusals:<8}  {key}")
        };
        write_line(HEADINGS, "REFUSALS", "KEY")?;
        for (key, cells) in &self.rows {
            let refusals = self.refusals.get(key).map_or(NOTHING.into(), u64::to_string);
            write_line(
                cells.each_ref().map(|cell| cell.as_deref().unwrap_or(NOTHING)),
                &refusals,
                &key_name(key),
            )?;
        }
        out.flush()
    }
}

fn usage(description: &Description) -> Option<String> {
    if let Some(used) = description.number("used") {
        return Some(used.to_string());
    }
    if let Some(rows) = description.number("next_offset") {
        return Some(format!("{rows} rows"));
    }
    description.text("status").map(String::from)
}

fn waiters(description: &Description) -> Option<String> {
    let count = description.number("waiting").filter(|count| *count > 0)?;
    let largest = description.tenants().take(TENANTS_SHOWN);
    let tenants: Vec<_> = largest.map(|(name, calls)| format!("{name} {calls}")).collect();
    Some(if tenants.is_empty() { count.to_string() } else { format!("{count} ({})", tenants.join(", ")) })
}

/// A ban or an override can keep a key beyond its usage, so its TTL then says nothing about a reset.
fn reset_after_ms(description: &Description) -> Option<u64> {
    if description.number("banned_ms").is_some() || description.overridden().is_some() {
        description.number("reset_after_ms")
    } else {
        description.number("ttl_ms")
    }
}
