//! The commands that take, renew and release one lock, and how to read a grant.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Value, cmd};
use ring::digest::{SHA256, digest};

use crate::core::words::MAX_NAME_BYTES;
use crate::failure::{Failure, Result, Status};
use crate::options::LockOptions;
use crate::text::{key_name, span};

/// A receipt makes a resent call free, so it must outlast any reconnection.
const RECEIPT_TTL: Duration = Duration::from_secs(600);
/// The module takes no `WAIT` in a rule that has one of these.
const NEVER_WAITING: [&str; 3] = ["FORCE", "BAN", "SHADOW"];

pub struct Request {
    key: Vec<u8>,
    /// With limits, this is also the name of the receipt.
    owner: Vec<u8>,
    pub lease: Duration,
    permits: u16,
    cost: u16,
    priority: i8,
    /// These are the words for a tenant and its weight, if there is one.
    sharing: Vec<String>,
    limits: Vec<Limit>,
    is_cluster: bool,
}

pub enum Answer {
    Granted {
        fence: i64,
    },
    /// Either an earlier sending was granted, and its lease has ended since: its limits are then still charged.
    /// Or the lock has too few permits.
    LapsedOrTooLarge,
}

pub struct Limit {
    key: Vec<u8>,
    rule: String,
}

impl Limit {
    /// `words` has a key and a rule for each limit.
    pub fn read_all(words: &[OsString]) -> Result<Vec<Self>> {
        let read = |[key, rule]: &[OsString; 2]| {
            let limit = Self { key: key.as_bytes().into(), rule: rule.to_string_lossy().into() };
            let problem = if limit.has("WAIT") {
                "takes no WAIT; use --wait"
            } else if limit.has("LOCK") {
                "takes no LOCK rule, because only one lock is renewed; nest a second redis-rl lock instead"
            } else if limit.rule.split_ascii_whitespace().count() < 3 {
                "needs a key and then a whole rule in quotes, such as \"FIXED 100 1h\""
            } else {
                return Ok(limit);
            };
            Err(Failure::new(Status::Usage, format_args!("--limit {problem}")))
        };
        words.as_chunks().0.iter().map(read).collect()
    }

    fn has(&self, option: &str) -> bool {
        self.rule.split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(option))
    }
}

impl Request {
    pub fn new(options: &LockOptions, limits: Vec<Limit>, is_cluster: bool) -> Self {
        let key = options.key.as_bytes().to_vec();
        let mut request = Self {
            key,
            owner: Vec::new(),
            lease: options.lease,
            permits: options.permits,
            cost: options.cost,
            priority: options.priority,
            sharing: sharing_words(options),
            limits,
            is_cluster,
        };
        request.choose_new_owner();
        request
    }

    pub fn choose_new_owner(&mut self) {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let label = format!("{:.64}:{}", host.to_string_lossy(), std::process::id());
        let name = format!("{label}:{}", uuid::Uuid::new_v4().simple()).into_bytes();
        self.owner = if self.limits.is_empty() { name } else { receipt(&self.key, &name, self.is_cluster) };
    }

    pub fn name(&self) -> String {
        format!("the lock '{}'", key_name(&self.key))
    }

    /// It is safe to send this again.
    pub fn take(&self, wait: Duration) -> Cmd {
        let lease = ms(self.lease);
        let wait = ms(wait);
        if self.limits.is_empty() {
            let mut lock = cmd("RL.LOCK");
            lock.arg(&self.key).arg(&self.owner).arg(lease).arg(("ID", 1, "PERMITS", self.permits));
            lock.arg(("COST", self.cost, "WAIT", wait, "PRIORITY", self.priority)).arg(&self.sharing);
            return lock;
        }
        let mut reserve = cmd("RL.RESERVE");
        reserve.arg(&self.owner).arg(ms(RECEIPT_TTL));
        // The limits come first, so that "rule 2" in an error is the second --limit.
        for limit in &self.limits {
            let waits = !NEVER_WAITING.iter().any(|option| limit.has(option));
            reserve.arg(&limit.key).arg(if waits {
                format!("{} WAIT {wait}", limit.rule)
            } else {
                limit.rule.clone()
            });
        }
        let Self { permits, cost, priority, .. } = self;
        let sharing = self.sharing.join(" ");
        reserve
            .arg(&self.key)
            .arg(format!("LOCK {lease} PERMITS {permits} COST {cost} WAIT {wait} {sharing}"));
        reserve.arg(format!("PRIORITY {priority}"));
        reserve
    }

    /// A lock with several permits does not wait for a replica, so it need not ask.
    pub fn count_replicas(&self) -> Option<Cmd> {
        (self.permits == 1).then(|| cmd("RL.REPLICAS").arg(&self.key).clone())
    }

    pub fn renew(&self) -> Cmd {
        cmd("RL.EXTEND").arg(&self.key).arg(&self.owner).arg(ms(self.lease)).clone()
    }

    pub fn release(&self) -> Cmd {
        cmd("RL.RELEASE").arg(&self.key).arg(&self.owner).clone()
    }

    /// Takes back what `take` charged, if there are limits.
    pub fn refund(&self) -> Option<Cmd> {
        if self.limits.is_empty() {
            return None;
        }
        let mut settle = cmd("RL.SETTLE");
        settle.arg(&self.owner);
        for limit in &self.limits {
            settle.arg(&limit.key).arg(0);
        }
        Some(settle)
    }

    /// Reads the reply to `take`. A refusal is a failure that names its cause.
    pub fn answer(&self, reply: &[Value]) -> Result<Answer> {
        let numbers = |value: &Value| Vec::<i64>::from_redis_value_ref(value).unwrap_or_default();
        let rules: Vec<Vec<i64>> =
            reply.last().and_then(Value::as_sequence).unwrap_or_default().iter().map(numbers).collect();
        match (reply, rules.last().map(Vec::as_slice)) {
            ([Value::Int(1), ..], Some([.., fence])) | ([Value::Int(1), Value::Int(fence), ..], None) => {
                Ok(Answer::Granted { fence: *fence })
            }
            ([Value::Int(0), ..], Some([0, _, _, -1, ..])) => Ok(Answer::LapsedOrTooLarge),
            ([Value::Int(0), _, _, Value::Int(-1)], None) => Err(self.too_large()),
            ([Value::Int(0), ..], _) => Err(Failure::new(Status::Refused, self.refusal(&rules))),
            _ => {
                Err(Failure::new(Status::Unavailable, "the server's reply is neither a grant nor a refusal"))
            }
        }
    }

    pub fn too_large(&self) -> Failure {
        let cost = self.cost;
        let message =
            format!("{} has too few permits for a cost of {cost}; waiting cannot help", self.name());
        Failure::new(Status::Refused, message)
    }

    fn refusal(&self, rules: &[Vec<i64>]) -> String {
        let refusals = self.limits.iter().zip(rules).filter_map(|(limit, reply)| match reply.as_slice() {
            [0, _, _, retry_after_ms, ..] => {
                Some((u64::try_from(*retry_after_ms).ok(), key_name(&limit.key)))
            }
            _ => None,
        });
        match refusals.max_by_key(|(retry_after_ms, _)| retry_after_ms.unwrap_or(u64::MAX)) {
            Some((Some(retry_after_ms), key)) => {
                format!("the limit '{key}' refused; try again in {}", span(retry_after_ms))
            }
            Some((None, key)) => format!("the limit '{key}' refused, and waiting cannot help"),
            None => format!("{} is held by another, or banned", self.name()),
        }
    }
}

fn sharing_words(options: &LockOptions) -> Vec<String> {
    let Some(tenant) = &options.tenant else { return Vec::new() };
    vec!["TENANT".into(), tenant_word(tenant), "WEIGHT".into(), options.weight.unwrap_or(1).to_string()]
}

/// The libraries make the same word, so a tenant is the same everywhere. Only a digest has 64 bytes.
fn tenant_word(tenant: &str) -> String {
    if tenant.len() < 64 && tenant.bytes().all(|byte| byte.is_ascii_graphic()) {
        return tenant.into();
    }
    digest(&SHA256, tenant.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn ms(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}

/// A receipt starts like the lock's key, so that it has the same slot and fits the same ACL patterns.
fn receipt(key: &[u8], name: &[u8], is_cluster: bool) -> Vec<u8> {
    let join = |prefix: &[u8]| [prefix, b":", name].concat();
    let tagged = |tag: &[u8]| join(&[b"{", tag, b"}"].concat());
    let room_bytes = MAX_NAME_BYTES.saturating_sub(name.len()).saturating_sub(1);
    match hash_tag(key) {
        _ if !is_cluster => join(key.get(..room_bytes).unwrap_or(key)),
        Some(_) if key.len() <= room_bytes => join(key),
        tag => tagged(tag.unwrap_or(key)),
    }
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let after_brace = key.splitn(2, |byte| *byte == b'{').nth(1)?;
    after_brace.get(..after_brace.iter().position(|byte| *byte == b'}')?).filter(|tag| !tag.is_empty())
}
