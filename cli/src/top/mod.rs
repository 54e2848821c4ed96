//! `redis-rl top`: a live view of what all primaries allow and refuse.

mod sample;
mod table;
mod view;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use futures_util::future::join_all;
use terminal_size::{Height, terminal_size_of};

use crate::failure::{Failure, Result, Status};
use crate::link::Link;
use crate::options::{ServerOptions, TopOptions};
use sample::Sample;
use view::{Samples, View};

pub async fn run(server: &ServerOptions, options: TopOptions) -> Result<ExitCode> {
    let mut primaries = Primaries { guide: Link::open(server).await?, links: BTreeMap::new() };
    primaries.refresh().await?;
    let (mut earlier, failures) = primaries.sample(options.count).await;
    if earlier.is_empty()
        && let Some(failure) = failures.into_iter().next()
    {
        return Err(failure);
    }
    loop {
        tokio::time::sleep(options.interval).await;
        let (now, failures) = primaries.sample(options.count).await;
        let problems: Vec<String> = failures.into_iter().map(|failure| failure.message).collect();
        match print(&View::new(&earlier, &now, &problems, options.count), &options) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
            printed => printed.map_err(Failure::system("print"))?,
        }
        if options.once {
            return Ok(if problems.is_empty() { ExitCode::SUCCESS } else { Status::Unavailable.into() });
        }
        earlier = now;
        // If this fails, the known primaries stay, and the next view says which of them are down.
        let _ = primaries.refresh().await;
    }
}

fn print(view: &View, options: &TopOptions) -> io::Result<()> {
    let text = match terminal_size_of(io::stdout()) {
        _ if options.json => serde_json::to_string(view)? + "\n",
        _ if options.once => table::plain(&table::lines(view)),
        Some((_, Height(height))) => table::screen(&table::lines(view), height),
        None => table::plain(&table::lines(view)) + "\n",
    };
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

struct Primaries {
    /// This link is asked who the primaries are.
    guide: Link,
    links: BTreeMap<String, Link>,
}

impl Primaries {
    async fn refresh(&mut self) -> Result<()> {
        let servers = self.guide.discover().await?.primaries;
        let mut known = std::mem::take(&mut self.links);
        for server in servers {
            let address = server.to_string();
            let link = known.remove(&address).unwrap_or_else(|| Link::new(server));
            self.links.insert(address, link);
        }
        Ok(())
    }

    async fn sample(&mut self, key_count: u8) -> (Samples, Vec<Failure>) {
        let results = join_all(self.links.values_mut().map(|link| Sample::take(link, key_count))).await;
        let mut samples = Samples::new();
        let mut failures = Vec::new();
        for (address, result) in self.links.keys().zip(results) {
            match result {
                Ok(sample) => {
                    samples.insert(address.clone(), sample);
                }
                Err(failure) => failures.push(failure),
            }
        }
        (samples, failures)
    }
}
