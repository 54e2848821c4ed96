//! A client that sends a call again until some node answers it, as real ones do.

use std::collections::HashMap;

use crate::support::{Client, Reply, eventually};

const RESENT_AFTER: [&str; 6] =
    ["-TRYAGAIN", "-READONLY", "-UNBLOCKED", "-LOADING", "-CLUSTERDOWN", "-ERR unknown command"];

pub struct Router {
    ports: Vec<u16>,
    connections: HashMap<u16, Client>,
    confirm_with_replica: bool,
}

impl Router {
    pub fn new(ports: &[u16], confirm_with_replica: bool) -> Self {
        Self { ports: ports.to_vec(), connections: HashMap::new(), confirm_with_replica }
    }

    fn try_on(&mut self, port: u16, asking: bool, line: &str) -> Option<Reply> {
        let mut client = self.connections.remove(&port).or_else(|| Client::connect(port).ok())?;
        if asking {
            client.try_run("ASKING").ok()?;
        }
        let reply = client.try_run(line).ok()?;
        if self.confirm_with_replica && !reply.is("-") && client.try_run("WAIT 1 1000").ok()?.is("0") {
            return None;
        }
        self.connections.insert(port, client);
        Some(reply)
    }

    pub fn run(&mut self, line: &str) -> Reply {
        let mut answer = None;
        eventually(&format!("{line} is answered"), || {
            answer = self.try_on(self.ports[0], false, line);
            if let Some(redirection) = answer.take_if(|reply| reply.is("-ASK")) {
                answer = self.try_on(
                    redirection.to_string().rsplit(':').next().unwrap().parse().unwrap(),
                    true,
                    line,
                );
            }
            answer.take_if(|reply| {
                reply.is("-MOVED") || reply.is("-ASK") || RESENT_AFTER.iter().any(|code| reply.is(code))
            });
            if answer.is_none() {
                self.ports.rotate_left(1);
            }
            answer.is_some()
        });
        answer.unwrap()
    }
}
