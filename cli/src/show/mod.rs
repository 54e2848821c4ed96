//! `redis-rl show`: the state of all keys that match a pattern, on all primaries.

mod description;
mod progress;
mod table;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use redis::{Value, cmd};

use crate::failure::{Failure, Result, Status, warn};
use crate::link::Link;
use crate::options::{ServerOptions, ShowOptions};
use crate::server::REPLY_TIMEOUT;
use crate::text::key_name;
use description::Description;
use progress::Progress;
use table::Table;

// These are the most that the module takes.
const KEYS_PER_CALL: u16 = 1_000;
const REFUSED_KEYS: u8 = 100;

pub async fn run(server: &ServerOptions, options: ShowOptions) -> Result<ExitCode> {
    let primaries = Link::open(server).await?.discover().await?.primaries;
    let mut walk = Walk {
        options: &options,
        seen: HashSet::new(),
        table: Table::default(),
        progress: Progress::new(primaries.len()),
        printed: Ok(()),
    };
    let mut failures = Vec::new();
    for primary in primaries {
        walk.progress.next_primary();
        match walk.visit(&mut Link::new(primary.with_resp3())).await {
            Err(failure) if failure.status == Status::Usage => return Err(failure),
            Err(failure) => failures.push(failure),
            Ok(()) => {}
        }
    }
    let found_nothing = walk.seen.is_empty() && walk.table.is_empty();
    match walk.finish() {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
        printed => printed.map_err(Failure::system("print"))?,
    }
    for failure in &failures {
        warn(format_args!("keys may be missing: {}", failure.message));
    }
    if !failures.is_empty() {
        return Ok(Status::Unavailable.into());
    }
    if found_nothing {
        warn(nothing_matches(options.pattern.as_bytes()));
    }
    Ok(ExitCode::SUCCESS)
}

fn nothing_matches(pattern: &[u8]) -> String {
    let name = key_name(pattern);
    let hint = if pattern.contains(&b'*') { String::new() } else { format!("; try '*{name}*'") };
    format!("no key of the module matches '{name}'{hint}")
}

struct Walk<'a> {
    options: &'a ShowOptions,
    /// A walk can meet a key twice.
    seen: HashSet<Vec<u8>>,
    /// This stays empty for `--json`, which prints each key as it is found.
    table: Table,
    progress: Progress,
    /// The walk stops at the first error in printing.
    printed: io::Result<()>,
}

impl Walk<'_> {
    async fn visit(&mut self, link: &mut Link) -> Result<()> {
        let pattern = self.options.pattern.as_bytes();
        if !self.options.json {
            let mut top = cmd("RL.TOP");
            top.arg(("COUNT", REFUSED_KEYS, "MATCH", pattern));
            let refusals: Vec<(Vec<u8>, u64)> = link.call(&top, REPLY_TIMEOUT).await?;
            let is_filtered = self.options.kind.is_some() || self.options.status.is_some();
            self.table.add_refusals(refusals, !is_filtered);
        }
        let mut cursor = String::from("0");
        while self.printed.is_ok() {
            let mut scan = cmd("RL.SCAN");
            scan.arg(&cursor).arg(("MATCH", pattern, "COUNT", KEYS_PER_CALL));
            scan.arg(self.options.kind.as_ref().map(|kind| ("KIND", kind)));
            scan.arg(self.options.status.as_ref().map(|status| ("STATUS", status)));
            let keys: Vec<(Vec<u8>, BTreeMap<String, Value>)>;
            (cursor, keys) = link.call(&scan, REPLY_TIMEOUT).await?;
            for (key, fields) in keys {
                self.note(key, &Description::new(&fields));
            }
            self.progress.show(self.seen.len());
            if cursor == "0" {
                break;
            }
        }
        Ok(())
    }

    fn note(&mut self, key: Vec<u8>, description: &Description) {
        // Each reservation leaves a receipt, so they would bury the few keys that decide anything.
        let is_unwanted = self.options.kind.is_none() && description.text("kind") == Some("receipt");
        if is_unwanted || !self.seen.insert(key.clone()) {
            return;
        }
        if !self.options.json {
            self.table.add(key, description);
        } else if self.printed.is_ok() {
            self.progress.clear();
            self.printed = writeln!(io::stdout(), "{}", description.json(&key));
        }
    }

    fn finish(mut self) -> io::Result<()> {
        self.progress.clear();
        self.printed?;
        self.table.write(&mut io::BufWriter::new(io::stdout().lock()))
    }
}
