//! A connection that is made again after an error, and follows a key around a cluster or a Sentinel group.
//!
//! The `redis` crate's cluster client shares its connections and retries unseen. A lock needs
//! to close the one on which it waits, and to know how long each try has taken.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisResult, Value, cmd};

use crate::failure::{Failure, Result};
use crate::options::ServerOptions;
use crate::sentinel::{self, Sentinels};
use crate::server::{REPLY_TIMEOUT, Server};

const MAX_REDIRECTS: usize = 5;

pub struct Link {
    pub server: Server,
    connection: Option<MultiplexedConnection>,
    /// All nodes of the cluster, which are asked in turn when `server` fails.
    spares: VecDeque<Server>,
    sentinels: Option<Sentinels>,
}

/// The nodes behind an address. A server that is not in a cluster is its own only primary.
pub struct Nodes {
    pub primaries: Vec<Server>,
    pub is_cluster: bool,
    /// The address is a replica outside a cluster, so nothing leads to its primary.
    pub is_read_only: bool,
}

impl Link {
    pub fn new(server: Server) -> Self {
        Self { server, connection: None, spares: VecDeque::new(), sentinels: None }
    }

    /// Reads the user's URL. For a Sentinel group, it also asks who the primary is.
    pub async fn open(options: &ServerOptions) -> Result<Self> {
        let Some(group) = sentinel::Group::read(options)? else {
            return Ok(Self::new(Server::new(&options.url, options)?));
        };
        let (sentinels, primary) = Sentinels::follow(group).await?;
        Ok(Self { sentinels: Some(sentinels), ..Self::new(primary) })
    }

    pub fn follows_sentinels(&self) -> bool {
        self.sentinels.is_some()
    }

    /// Returns once the Sentinels name another primary than this link's. Without Sentinels it never returns.
    pub fn primary_changes(&self) -> impl Future<Output = ()> + use<> {
        let sentinels = self.sentinels.clone();
        let server = self.server.clone();
        async move {
            match sentinels {
                Some(sentinels) => sentinels.name_another_than(&server).await,
                None => std::future::pending().await,
            }
        }
    }

    /// Finds the primaries, and remembers all nodes in case this one fails.
    pub async fn discover(&mut self) -> Result<Nodes> {
        // Unlike INFO, HELLO is open to every user.
        let hello: HashMap<String, Value> = self.call(&cmd("HELLO"), REPLY_TIMEOUT).await?;
        let says = |field: &str, word: &str| hello.get(field) == Some(&Value::BulkString(word.into()));
        if says("mode", "sentinel") {
            return Err(self.server.is_sentinel());
        }
        let is_cluster = says("mode", "cluster");
        if !is_cluster {
            return Ok(Nodes {
                primaries: vec![self.server.clone()],
                is_cluster,
                is_read_only: says("role", "replica") && !self.follows_sentinels(),
            });
        }
        let ranges: Vec<Value> = self.call(cmd("CLUSTER").arg("SLOTS"), REPLY_TIMEOUT).await?;
        let shards: Vec<Vec<Server>> = ranges.iter().map(|range| self.nodes_of(range)).collect();
        let primaries = distinct(shards.iter().filter_map(|shard| shard.first()));
        if primaries.is_empty() {
            return Err(Failure::outage(format_args!("the cluster of {} serves no slots", self.server)));
        }
        self.spares = distinct(shards.iter().flatten()).into();
        Ok(Nodes { primaries, is_cluster, is_read_only: false })
    }

    /// A range of `CLUSTER SLOTS` is its first and last slot, its primary, and then its replicas.
    fn nodes_of(&self, range: &Value) -> Vec<Server> {
        let node = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host = String::from_redis_value_ref(host).unwrap_or_default();
            Some(self.server.sibling(&host, u16::from_redis_value_ref(port).ok()?))
        };
        range.as_sequence().unwrap_or_default().iter().skip(2).filter_map(node).collect()
    }

    /// Sends `command` once, apart from redirections. Dropping the future closes the connection.
    pub async fn call<T: FromRedisValue>(&mut self, command: &Cmd, timeout: Duration) -> Result<T> {
        if let Some(primary) = self.sentinels.as_ref().and_then(Sentinels::primary)
            && primary != self.server
        {
            self.server = primary;
            self.connection = None;
        }
        let primary_changes = self.primary_changes();
        let reply = tokio::select! {
            // An old primary can go on answering for seconds, and its replies must not count.
            biased;
            () = primary_changes => return Err(Failure::outage("the Sentinels have named a new primary")),
            reply = tokio::time::timeout(timeout, self.follow(command)) => reply,
        };
        reply.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into())).map_err(|error| {
            let failure = self.server.explain(&error);
            if failure.may_pass {
                self.turn_to_spare();
            }
            failure
        })
    }

    /// Says whether a replica has all that the last call wrote, or gets it within `patience`.
    pub async fn is_replicated(&mut self, patience: Duration) -> Result<bool> {
        // On a new connection, WAIT would confirm at once.
        let Some(mut connection) = self.connection.take() else { return Ok(false) };
        let mut wait = cmd("WAIT");
        let wait = wait.arg(1).arg(patience.as_millis().to_string()).query_async::<u64>(&mut connection);
        let reply = tokio::time::timeout(patience.saturating_add(REPLY_TIMEOUT), wait).await;
        let reply = reply.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()));
        let replica_count = reply.map_err(|error| self.server.explain(&error))?;
        self.connection = Some(connection);
        Ok(replica_count > 0)
    }

    /// Hands over the connection. This link connects anew, and in a cluster asks another node for the way.
    pub fn split_off(&mut self) -> Self {
        let taken = Self {
            server: self.server.clone(),
            connection: self.connection.take(),
            spares: self.spares.clone(),
            sentinels: self.sentinels.clone(),
        };
        self.turn_to_spare();
        taken
    }

    fn turn_to_spare(&mut self) {
        if let Some(spare) = self.spares.pop_front() {
            self.spares.push_back(spare.clone());
            self.server = spare;
        }
    }

    async fn follow<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        let mut reply = self.send(command, false).await;
        for _ in 0..MAX_REDIRECTS {
            let Err(error) = &reply else { break };
            let address = error.redirect_node().and_then(|(address, _slot)| address.rsplit_once(':'));
            let Some((host, Ok(port))) = address.map(|(host, port)| (host, port.parse())) else { break };
            self.server = self.server.sibling(host, port);
            let asking = error.code() == Some("ASK");
            reply = self.send(command, asking).await;
        }
        reply
    }

    /// The connection is kept only after a success, so that the next try looks the name up again.
    async fn send<T: FromRedisValue>(&mut self, command: &Cmd, asking: bool) -> RedisResult<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.server.connect(REPLY_TIMEOUT).await?,
        };
        if asking {
            cmd("ASKING").exec_async(&mut connection).await?;
        }
        let reply = command.query_async(&mut connection).await?;
        self.connection = Some(connection);
        Ok(reply)
    }
}

fn distinct<'a>(servers: impl Iterator<Item = &'a Server>) -> Vec<Server> {
    let mut servers: Vec<Server> = servers.cloned().collect();
    servers.sort_by_cached_key(Server::to_string);
    servers.dedup();
    servers
}
