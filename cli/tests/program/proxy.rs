//! A proxy that loses what a test tells it to.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::support::Server;

#[derive(Default)]
struct Orders {
    loses_next_grant: AtomicBool,
    accepted: AtomicUsize,
    /// The connections with a lower number pass nothing on, and are never closed.
    silent_below: AtomicUsize,
    has_stopped: AtomicBool,
}

pub struct Proxy {
    port: u16,
    orders: Arc<Orders>,
}

impl Proxy {
    pub fn before(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), orders: Arc::default() };
        let (orders, server_port) = (Arc::clone(&proxy.orders), server.port);
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !orders.has_stopped.load(SeqCst)) {
                let number = orders.accepted.fetch_add(1, SeqCst);
                let (client, server) =
                    (client.unwrap(), TcpStream::connect(("127.0.0.1", server_port)).unwrap());
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, orders) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&orders));
                    thread::spawn(move || pass(from, to, number, &orders));
                }
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Closes the connection in place of passing the next grant on.
    pub fn lose_next_grant(&self) {
        self.orders.loses_next_grant.store(true, SeqCst);
    }

    pub fn has_lost_it(&self) -> bool {
        !self.orders.loses_next_grant.load(SeqCst)
    }

    pub fn silence_open_connections(&self) {
        self.orders.silent_below.store(self.orders.accepted.load(SeqCst), SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.orders.has_stopped.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn pass(mut from: TcpStream, mut to: TcpStream, number: usize, orders: &Orders) {
    let is_silent = || number < orders.silent_below.load(SeqCst);
    let mut buffer = [0; 4_096];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let bytes = &buffer[..length];
        let is_grant =
            bytes.starts_with(b"*") && bytes.get(2..).is_some_and(|rest| rest.starts_with(b"\r\n:1\r\n"));
        if is_grant && orders.loses_next_grant.swap(false, SeqCst) {
            break;
        }
        if !is_silent() && to.write_all(bytes).is_err() {
            break;
        }
    }
    if !is_silent() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
