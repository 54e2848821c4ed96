//! A proxy that now and then closes a connection in place of passing a reply on.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

/// Gives `test` the proxy's port, and a count of the replies lost so far.
pub fn losing_replies(server_port: u16, test: impl FnOnce(u16, &dyn Fn() -> u64)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (lost, stopped) = (&AtomicU64::new(0), &AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(move || {
            for (seed, client) in (0..).zip(listener.incoming()).take_while(|_| !stopped.load(SeqCst)) {
                let (client, server) =
                    (client.unwrap(), TcpStream::connect(("127.0.0.1", server_port)).unwrap());
                let (mut requests, mut to_server) =
                    (client.try_clone().unwrap(), server.try_clone().unwrap());
                scope.spawn(move || {
                    let _ = io::copy(&mut requests, &mut to_server);
                    to_server.shutdown(Shutdown::Both)
                });
                scope.spawn(move || pass_replies(server, client, seed, lost));
            }
        });
        let outcome = catch_unwind(AssertUnwindSafe(|| test(address.port(), &|| lost.load(SeqCst))));
        stopped.store(true, SeqCst);
        TcpStream::connect(address).unwrap();
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    });
}

fn pass_replies(mut server: TcpStream, mut client: TcpStream, seed: u64, lost: &AtomicU64) {
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(seed), [0; 4_096]);
    while let Ok(length @ 1..) = server.read(&mut buffer) {
        if random.u8(..10) == 0 || client.write_all(&buffer[..length]).is_err() {
            lost.fetch_add(1, SeqCst);
            break;
        }
    }
    let _ = client.shutdown(Shutdown::Both);
}
