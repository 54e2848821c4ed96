use super::server::free_port;
use super::{Server, eventually};

/// Three primaries, each with a third of the slots, and then their replicas if asked for.
pub struct Cluster {
    pub nodes: Vec<Server>,
    ids: Vec<String>,
}

impl Cluster {
    pub fn start(with_replicas: bool) -> Self {
        Self::start_with(with_replicas, "")
    }

    pub fn start_with(with_replicas: bool, config: &str) -> Self {
        let bus_ports: Vec<u16> = (0..if with_replicas { 6 } else { 3 }).map(|_| free_port()).collect();
        let start = |bus_port| {
            Server::with_module(&format!("cluster-enabled yes\ncluster-port {bus_port}\n{config}"))
        };
        let nodes: Vec<Server> = bus_ports.iter().map(start).collect();
        let ids = nodes.iter().map(|node| node.client().run("CLUSTER MYID").text(0)).collect();
        for (index, (node, slots)) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]).enumerate() {
            node.client().expect(&format!("CLUSTER ADDSLOTSRANGE {slots}"), "OK");
            node.client().expect(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1), "OK");
        }
        for (index, node) in nodes.iter().enumerate() {
            for (other, bus_port) in nodes.iter().zip(&bus_ports).take(index) {
                node.client().expect(&format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", other.port), "OK");
            }
        }
        let cluster = Self { nodes, ids };
        for node in &cluster.nodes {
            eventually("the cluster is up", || {
                let known = node.client().run("CLUSTER NODES").to_string();
                node.client().run("CLUSTER INFO").to_string().contains("cluster_state:ok")
                    && cluster.ids.iter().all(|id| known.contains(id))
            });
        }
        for (replica, primary_id) in cluster.nodes.iter().skip(3).zip(&cluster.ids) {
            replica.client().expect(&format!("CLUSTER REPLICATE {primary_id}"), "OK");
            eventually("the replica is linked", || replica.client().info("master_link_status") == "up");
        }
        cluster
    }

    /// A cluster in which one node has every slot.
    pub fn lone_node() -> Server {
        let node = Server::with_module(&format!("cluster-enabled yes\ncluster-port {}", free_port()));
        node.client().expect("CLUSTER ADDSLOTSRANGE 0 16383", "OK");
        node.client().until("EXISTS k", "0");
        node
    }

    /// The index of the primary that serves `key`.
    pub fn home_of(&self, key: &str) -> usize {
        let mut home = None;
        eventually("a node serves the key", || {
            home =
                self.nodes[..3].iter().position(|node| !node.client().run(&format!("EXISTS {key}")).is("-"));
            home.is_some()
        });
        home.unwrap()
    }

    pub fn migrates_atomically(&self) -> bool {
        !self.nodes[0].client().info("redis_version").starts_with("7.") || self.is_valkey()
    }

    fn is_valkey(&self) -> bool {
        !self.nodes[0].client().info("valkey_version").is_empty()
    }

    /// Moves the slot of `key` to the next primary, key by key or atomically.
    pub fn move_slot(&self, key: &str, atomically: bool) {
        let from = self.home_of(key);
        let to = (from + 1) % 3;
        let (mut source, mut target) = (self.nodes[from].client(), self.nodes[to].client());
        let slot = source.run(&format!("CLUSTER KEYSLOT {key}")).number(0);
        let (source_id, target_id, target_port) = (&self.ids[from], &self.ids[to], self.nodes[to].port);
        if !atomically {
            target.expect(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"), "OK");
            source.expect(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"), "OK");
            eventually("every key has moved", || {
                let keys = source.run(&format!("CLUSTER GETKEYSINSLOT {slot} 500"));
                source.run(&format!("MIGRATE 127.0.0.1 {target_port} '' 0 9000 KEYS {keys}"));
                keys.0.is_empty()
            });
            target.expect(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"), "OK");
            source.expect(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"), "OK");
        } else if self.is_valkey() {
            source.until(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {target_id}"), "OK");
        } else {
            eventually("the import starts", || {
                !target.run(&format!("CLUSTER MIGRATION IMPORT {slot} {slot}")).is("-")
            });
        }
        let moved = format!("-MOVED {slot} 127.0.0.1:{target_port}");
        for node in self.nodes[..3].iter().filter(|node| node.port != target_port) {
            node.client().until(&format!("EXISTS {key}"), &moved);
        }
    }
}
