//! Knowing the primary of a Sentinel group at every moment.
//!
//! Each Sentinel is asked again and again. A subscription to `+switch-master` would hear of a switch only after
//! all replicas have followed it, and could die in silence.

mod group;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisError, RedisResult};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::failure::{Failure, Result, Status};
use crate::server::{REPLY_TIMEOUT, Server};
pub use group::Group;

const ASK_EVERY: Duration = Duration::from_millis(200);
/// The first Sentinel to answer may have missed a switch, so the others get this long to correct it.
const TIME_FOR_THE_OTHERS: Duration = Duration::from_millis(500);

/// The latest word from one Sentinel.
#[derive(Clone)]
enum Report {
    Awaited,
    /// It has never named a primary.
    Failed(Failure),
    /// This stays when the Sentinel goes silent, so that a stale one cannot lead back to an old primary.
    Named {
        epoch: u64,
        primary: Box<Server>,
    },
}

#[derive(Clone)]
pub struct Sentinels(watch::Receiver<Vec<Report>>);

impl Sentinels {
    /// Gives the first primary, and goes on asking for as long as the program runs.
    pub async fn follow(group: Group) -> Result<(Self, Server)> {
        let (reports, mut receiver) = watch::channel(vec![Report::Awaited; group.sentinels.len()]);
        for (index, server) in group.sentinels.into_iter().enumerate() {
            let sentinel =
                Sentinel { server, name: group.name.clone(), any_primary: group.any_primary.clone() };
            tokio::spawn(sentinel.keep_asking(index, reports.clone()));
        }
        let all_have_come = |reports: &Vec<Report>| !reports.iter().any(|it| matches!(it, Report::Awaited));
        let _ = receiver.wait_for(|reports| newest(reports).is_some() || all_have_come(reports)).await;
        let _ = timeout(TIME_FOR_THE_OTHERS, receiver.wait_for(all_have_come)).await;

        let reports = receiver.borrow().clone();
        match newest(&reports) {
            Some(primary) => Ok((Self(receiver), primary.clone())),
            None => Err(no_primary(&reports)),
        }
    }

    pub fn primary(&self) -> Option<Server> {
        newest(&self.0.borrow()).cloned()
    }

    pub async fn name_another_than(mut self, server: &Server) {
        // This fails only when the askers have gone, and they end with the program.
        let _ = self.0.wait_for(|reports| newest(reports) != Some(server)).await;
    }
}

/// Each switch has a higher epoch than the one before.
fn newest(reports: &[Report]) -> Option<&Server> {
    let named = reports.iter().filter_map(|report| match report {
        Report::Named { epoch, primary } => Some((epoch, &**primary)),
        _ => None,
    });
    named.max_by_key(|(epoch, _)| **epoch).map(|(_, primary)| primary)
}

fn no_primary(reports: &[Report]) -> Failure {
    let causes = reports.iter().filter_map(|report| match report {
        Report::Failed(failure) => Some(failure.message.as_str()),
        _ => None,
    });
    let causes = causes.collect::<Vec<_>>().join("; ");
    Failure::new(Status::Unavailable, format_args!("no Sentinel named the primary: {causes}"))
}

struct Sentinel {
    server: Server,
    name: String,
    any_primary: Server,
}

impl Sentinel {
    async fn keep_asking(self, index: usize, reports: watch::Sender<Vec<Report>>) {
        let mut connection = None;
        loop {
            let answer = timeout(REPLY_TIMEOUT, self.ask(&mut connection)).await;
            let answer = answer.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()));
            reports.send_modify(|reports| match (reports.get_mut(index), answer) {
                (Some(report), Ok(named)) => *report = named,
                (Some(Report::Named { .. }) | None, _) => {}
                (Some(report), Err(error)) => *report = Report::Failed(self.explain(&error)),
            });
            sleep(ASK_EVERY).await;
        }
    }

    /// The connection is kept only after a success.
    async fn ask(&self, kept: &mut Option<MultiplexedConnection>) -> RedisResult<Report> {
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.server.connect(REPLY_TIMEOUT).await?,
        };
        // During a switch, the first reply has the new epoch but the old address.
        let ask = |question: &str| redis::cmd("SENTINEL").arg(question).arg(&self.name).clone();
        let fields: HashMap<String, redis::Value> = ask("MASTER").query_async(&mut connection).await?;
        let (host, port): (String, u16) = ask("GET-MASTER-ADDR-BY-NAME").query_async(&mut connection).await?;
        let epoch = redis::from_redis_value_ref(fields.get("config-epoch").unwrap_or(&redis::Value::Nil))?;
        *kept = Some(connection);
        Ok(Report::Named { epoch, primary: Box::new(self.any_primary.sibling(&host, port)) })
    }

    fn explain(&self, error: &RedisError) -> Failure {
        let detail = error.detail().unwrap_or_default();
        let problem = match error.code() {
            Some("NOAUTH") => "needs a password; add ?sentinel_password=... to the URL".into(),
            Some("ERR") if detail.starts_with("unknown command") => "is not a Sentinel".into(),
            Some("ERR") if detail.starts_with("No such") => format!("knows no primary named '{}'", self.name),
            _ => return self.server.explain(error),
        };
        Failure::new(Status::Unavailable, format_args!("{} {problem}", self.server))
    }
}
