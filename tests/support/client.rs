use std::collections::BTreeMap;
use std::fmt;

use redis::{Connection, RedisResult, Value};

use super::{eventually, patience};

/// A reply as a list of words. Inner arrays and maps are in brackets, and an error starts with `-`.
#[derive(Clone, PartialEq, Eq)]
pub struct Reply(pub Vec<Vec<u8>>);

impl Reply {
    fn push(&mut self, value: Value, nested: bool) {
        let items = match value {
            Value::Array(items) | Value::Set(items) | Value::Push { data: items, .. } => items,
            Value::Map(pairs) => pairs.into_iter().flat_map(|(name, value)| [name, value]).collect(),
            Value::BulkString(bytes) => return self.0.push(bytes),
            Value::SimpleString(text) | Value::VerbatimString { text, .. } => {
                return self.0.push(text.into());
            }
            Value::Int(number) => return self.0.push(number.to_string().into()),
            Value::Okay => return self.0.push("OK".into()),
            Value::Nil => return self.0.push("nil".into()),
            Value::ServerError(error) => {
                return self
                    .0
                    .push(format!("-{} {}", error.code(), error.details().unwrap_or_default()).into());
            }
            other => panic!("unexpected reply {other:?}"),
        };
        self.0.extend(nested.then(|| "[".into()));
        items.into_iter().for_each(|item| self.push(item, true));
        self.0.extend(nested.then(|| "]".into()));
    }

    pub fn text(&self, index: usize) -> String {
        String::from_utf8_lossy(&self.0[index]).into()
    }

    #[track_caller]
    pub fn number(&self, index: usize) -> i64 {
        self.text(index).parse().unwrap_or_else(|_| panic!("no number at {index} of {self}"))
    }

    /// The number after `name` in a map.
    pub fn field(&self, name: &str) -> Option<i64> {
        Some(self.number(self.0.iter().position(|word| word == name.as_bytes())? + 1))
    }

    /// In `pattern`, `*` is any word, `...` the rest, and `~N` a time that was N ms when the test
    /// began. A pattern that starts with `-` is the start of an error.
    pub fn is(&self, pattern: &str) -> bool {
        let text = self.to_string();
        if pattern.starts_with('-') && pattern != "-1" {
            return text.starts_with(pattern);
        }
        let mut words = text.split(' ');
        for expected in pattern.split(' ') {
            let matches = match (expected.strip_prefix('~'), words.next()) {
                _ if expected == "..." => return true,
                (_, None) => false,
                (Some(ms), Some(word)) => {
                    let ms: i64 = ms.parse().unwrap();
                    word.parse().is_ok_and(|left| ((ms - 20_000).max(1)..=ms).contains(&left))
                }
                (None, Some(word)) => expected == "*" || expected == word,
            };
            if !matches {
                return false;
            }
        }
        words.next().is_none()
    }

    #[track_caller]
    pub fn assert(self, pattern: &str) -> Self {
        assert!(self.is(pattern), "expected `{pattern}`, got `{self:.500}`");
        self
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&String::from_utf8_lossy(&self.0.join(&b' ')))
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

pub struct Client(Connection);

impl Client {
    pub fn connect(port: u16) -> RedisResult<Self> {
        Self::connect_as(port, &std::env::var("RL_PROTOCOL").unwrap_or("resp2".into()))
    }

    pub fn connect_as(port: u16, protocol: &str) -> RedisResult<Self> {
        let client = redis::Client::open(format!("redis://127.0.0.1:{port}/?protocol={protocol}"))?;
        let connection = client.get_connection_with_timeout(patience())?;
        connection.set_read_timeout(Some(patience()))?;
        Ok(Self(connection))
    }

    /// Sends all of `commands` in one write.
    pub fn send_all<W: AsRef<[u8]>>(&mut self, commands: &[Vec<W>]) -> RedisResult<()> {
        let pack = |words: &Vec<W>| {
            redis::pack_command(&words.iter().map(|word| word.as_ref().to_vec()).collect::<Vec<_>>())
        };
        self.0.send_packed_command(&commands.iter().flat_map(pack).collect::<Vec<_>>())
    }

    pub fn try_receive(&mut self) -> RedisResult<Reply> {
        let mut reply = Reply(Vec::new());
        reply.push(self.0.recv_response()?, false);
        Ok(reply)
    }

    pub fn try_run(&mut self, line: &str) -> RedisResult<Reply> {
        self.send_all(&[shlex::split(line).unwrap()])?;
        self.try_receive()
    }

    pub fn send(&mut self, line: &str) {
        self.send_all(&[shlex::split(line).unwrap()]).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        self.try_receive().unwrap()
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Reply {
        self.try_run(line).unwrap()
    }

    pub fn run_bytes(&mut self, words: &[&[u8]]) -> Reply {
        self.send_all(&[words.to_vec()]).unwrap();
        self.receive()
    }

    pub fn pipeline<L: AsRef<str>>(&mut self, lines: impl IntoIterator<Item = L>) -> Vec<Reply> {
        let commands: Vec<_> = lines.into_iter().map(|line| shlex::split(line.as_ref()).unwrap()).collect();
        self.send_all(&commands).unwrap();
        commands.iter().map(|_| self.receive()).collect()
    }

    #[track_caller]
    pub fn expect(&mut self, line: &str, pattern: &str) -> Reply {
        let reply = self.run(line);
        assert!(reply.is(pattern), "{line:.200}: expected `{pattern}`, got `{reply:.500}`");
        reply
    }

    /// Runs lines of the form `command => pattern`.
    #[track_caller]
    pub fn script(&mut self, script: &str) {
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (command, pattern) = line.split_once(" => ").expect(line);
            self.expect(command, pattern);
        }
    }

    /// Repeats `line` until its reply matches.
    #[track_caller]
    pub fn until(&mut self, line: &str, pattern: &str) {
        eventually(&format!("{line} answers {pattern}"), || self.run(line).is(pattern));
    }

    /// One field of `INFO everything`, or nothing.
    pub fn info(&mut self, field: &str) -> String {
        let (report, prefix) = (self.run("INFO everything").to_string(), format!("{field}:"));
        report.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap_or_default().into()
    }

    pub fn now_ms(&mut self) -> i64 {
        let time = self.run("TIME");
        time.number(0) * 1_000 + time.number(1) / 1_000
    }

    /// Each key's value and expiry time.
    pub fn dump(&mut self) -> BTreeMap<Vec<u8>, [Reply; 2]> {
        let keys = self.run("KEYS *").0;
        let mut read =
            |key: &[u8]| [&b"GET"[..], b"PEXPIRETIME"].map(|command| self.run_bytes(&[command, key]));
        keys.iter().map(|key| (key.clone(), read(key))).collect()
    }

    /// Sends `line` on `waiter`, and returns once that is blocked.
    #[track_caller]
    pub fn park(&mut self, mut waiter: Client, line: &str) -> Client {
        let before: u64 = self.info("rl_waiters").parse().unwrap();
        waiter.send(line);
        self.await_waiters(before + 1);
        waiter
    }

    #[track_caller]
    pub fn await_waiters(&mut self, count: u64) {
        eventually(&format!("{count} wait"), || self.info("rl_waiters") == count.to_string());
    }
}
