//! The command line. The comments on the fields are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand, value_parser};

use crate::core::time::Millis;
use crate::core::words::duration;
use crate::job::Until;

/// Run commands under the locks of redis-rl, see what its limits are doing, and test against it.
#[derive(Parser)]
#[command(name = "redis-rl", version)]
pub struct Options {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub server: ServerOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Server", next_display_order = 100)]
pub struct ServerOptions {
    /// A server or any node of a cluster: redis://[[user]:password@]host[:port][/db]. A Sentinel group:
    /// redis+sentinel://host:port[,host:port]/name. For TLS, write rediss in place of redis
    #[arg(
        long,
        global = true,
        env = "REDIS_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1"
    )]
    pub url: String,
    /// Trust the authorities in this PEM file instead of the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// Show the server the certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE", requires = "private_key")]
    pub cert: Option<PathBuf>,
    /// The private key of --cert, as a PEM file
    #[arg(long = "key", global = true, value_name = "FILE", requires = "cert")]
    pub private_key: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock, like flock across hosts
    #[command(after_help = LOCK_HELP)]
    Lock(LockOptions),
    /// Show calls, refusals and waiters as they happen
    Top(TopOptions),
    /// Show the usage, bans, overrides, holders and waiters of the keys that match a pattern
    #[command(after_help = "Example:\n  redis-rl show '{acme}:*'")]
    Show(ShowOptions),
    /// Run a command with a throw-away server that has the module, and REDIS_URL set
    #[command(after_help = "Example:\n  redis-rl sandbox -- npm test")]
    Sandbox(SandboxOptions),
    /// A command or a server is started through this.
    #[command(hide = true)]
    Launch { parent_pid: i32, program: OsString, arguments: Vec<OsString> },
    /// This is the parent of a command.
    #[command(hide = true)]
    Watch { orders_fd: i32, report_fd: i32, until: Until, command: Vec<OsString> },
    /// `sandbox` runs its server through this.
    #[command(hide = true)]
    Keep { server: PathBuf, module: PathBuf },
}

const LOCK_HELP: &str = "\
Example:
  redis-rl lock nightly-report --wait 10m -- ./report.sh --all

The command finds the lock's fence in RL_FENCE. The exit status is the command's own, or:
  75  the lock or a limit refused, so the command did not run
  76  the lock was lost while the command ran
  69  the server could not be used";

#[derive(Args)]
pub struct LockOptions {
    /// The name of the lock in Redis
    pub key: OsString,
    /// Wait this long for the lock and the limits, such as 30s or 5m
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = at_least::<0>)]
    pub wait: Duration,
    /// How long the lock outlasts a crash; it is renewed while the command runs
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = at_least::<100>)]
    pub lease: Duration,
    /// Let up to N commands hold the lock at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=4096))]
    pub permits: u16,
    /// Take N of the permits
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=4096))]
    pub cost: u16,
    /// Go before waiters of a lower priority, from -100 to 100
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(i8).range(-100..=100))]
    pub priority: i8,
    /// Take turns with other tenants, so that one tenant's backlog delays no other. It may be any text
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub tenant: Option<String>,
    /// Give the tenant N times the share of a tenant with the weight 1
    #[arg(long, value_name = "N", requires = "tenant", value_parser = value_parser!(u16).range(1..=1000))]
    pub weight: Option<u16>,
    /// Release the lock when the command itself ends, and leave its background processes running
    #[arg(long)]
    pub leave_running: bool,
    /// Also pass a rate limit, such as: --limit mails "FIXED 100 1h". May be repeated
    #[arg(long, num_args = 2, value_names = ["KEY", "RULE"])]
    pub limit: Vec<OsString>,
    /// Print nothing when the lock or a limit refuses
    #[arg(long, short)]
    pub quiet: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct TopOptions {
    /// Measure for one interval, print the result, and end
    #[arg(long)]
    pub once: bool,
    /// Print each view as one line of JSON
    #[arg(long)]
    pub json: bool,
    /// The time between two views
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = at_least::<100>)]
    pub interval: Duration,
    /// List up to N keys
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u8).range(1..=100))]
    pub count: u8,
}

#[derive(Args)]
pub struct ShowOptions {
    /// The keys' names, with * and ? as in SCAN. Put it in quotes, so that the shell leaves it alone
    pub pattern: OsString,
    /// Only keys of this kind: fixed, slide, bucket, ban, override, lock, idem, page or receipt
    #[arg(long)]
    pub kind: Option<String>,
    /// Only keys with this status: busy, done, unknown, overridden or waited
    #[arg(long)]
    pub status: Option<String>,
    /// Print each key as one line of JSON, with the fields of RL.INFO
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct SandboxOptions {
    /// The module's file [default: the one that came with this program]
    #[arg(long, value_name = "FILE")]
    pub module: Option<PathBuf>,
    /// The server program [default: redis-server or valkey-server, from the PATH]
    #[arg(long, value_name = "PROGRAM")]
    pub server: Option<PathBuf>,
    /// The program and its arguments. Without them, the URL is printed and the server runs until Ctrl-C
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

fn at_least<const LEAST_MS: u64>(word: &str) -> Result<Duration, String> {
    match duration::parse("it", word.as_bytes(), Millis(LEAST_MS)) {
        Ok(span) => Ok(Duration::from_millis(span.0)),
        Err(error) => Err(error.to_string().trim_start_matches("ERR ").into()),
    }
}
