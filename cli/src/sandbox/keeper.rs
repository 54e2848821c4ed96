//! The process that owns a sandbox's server and its folder.
//!
//! It prints the URL once the server is ready. It removes both when its input ends, which also happens when the
//! sandbox is killed with `kill -9`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::failure::{Failure, Result, Status, warn};
use crate::job::{own_program, tied_to_this_process};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// Another program can take a free port before the server does.
const MAX_PORTS_TRIED: usize = 10;
const LOG_LINES_SHOWN: usize = 10;

/// The sandbox's end. Dropping it returns once the server and its folder are gone.
pub struct Keeper(Child);

impl Keeper {
    pub fn start(server: &Path, module: &Path) -> Result<Self> {
        let mut command = own_program("keep")?;
        command.arg("--").args([server, module]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.spawn().map(Self).map_err(Failure::system("start the server"))
    }

    /// Gives `None` if the server did not start.
    pub async fn url(&mut self) -> Result<Option<String>> {
        let output = self.0.stdout.take();
        let first_line = tokio::task::spawn_blocking(|| BufReader::new(output?).lines().next()?.ok());
        match tokio::time::timeout(START_TIMEOUT, first_line).await {
            Ok(line) => line.map_err(Failure::system("start the server")),
            Err(_) => Err(Failure::new(Status::Unavailable, "the server was not ready after 30 s")),
        }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Waiting closes the keeper's input first.
        let _ = self.0.wait();
    }
}

enum Event {
    Logged(String),
    ServerEnded,
    SandboxEnded,
}

/// The keeper's own main function.
pub fn keep(server: &Path, module: &Path) -> Result<ExitCode> {
    // A service manager signals every process, and this one must live to clean up.
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default()).map_err(Failure::system("catch signals"))?;
    }
    let folder = tempfile::Builder::new().prefix("redis-rl-").tempdir();
    let folder = folder.map_err(Failure::system("make a folder for the server"))?;
    let (sender, events) = mpsc::channel();
    let input_sender = sender.clone();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = input_sender.send(Event::SandboxEnded);
    });

    let mut log = VecDeque::new();
    for _ in 0..MAX_PORTS_TRIED {
        let port = free_port().map_err(Failure::system("find a free port"))?;
        let mut process = start_server(server, module, folder.path(), port, sender.clone())?;
        let last_lines = relay(&events, port);
        // The group includes a child that is saving, which would otherwise write on.
        let _ =
            nix::sys::signal::killpg(Pid::from_raw(process.id().cast_signed()), nix::sys::signal::SIGKILL);
        let _ = process.wait();
        let Some(last_lines) = last_lines else { return Ok(ExitCode::SUCCESS) };
        log = last_lines;
        if !log.iter().any(|line| line.contains("Address already in use")) {
            break;
        }
    }
    warn(format_args!("the server {} has ended. Its log ends with:", server.display()));
    log.iter().for_each(warn);
    Ok(Status::Unavailable.into())
}

fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

fn start_server(
    server: &Path,
    module: &Path,
    folder: &Path,
    port: u16,
    events: Sender<Event>,
) -> Result<Child> {
    let failure = || Failure::system("start the server");
    let mut words = vec![OsString::from(server)];
    words.extend(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""].map(OsString::from));
    words.extend(["--dir".into(), folder.into(), "--loadmodule".into(), module.into()]);
    let (log, log_end) = io::pipe().map_err(failure())?;
    let mut command = tied_to_this_process(&words)?;
    command.stdin(Stdio::null()).stdout(log_end.try_clone().map_err(failure())?).stderr(log_end);
    let process = command.spawn().map_err(failure())?;
    thread::spawn(move || send_log(log, &events));
    Ok(process)
}

fn send_log(log: PipeReader, events: &Sender<Event>) {
    for line in BufReader::new(log).split(b'\n').map_while(io::Result::ok) {
        let _ = events.send(Event::Logged(String::from_utf8_lossy(&line).into()));
    }
    let _ = events.send(Event::ServerEnded);
}

/// Prints the URL when the server is ready. Gives the log's last lines if the server ends before the sandbox.
fn relay(events: &Receiver<Event>, port: u16) -> Option<VecDeque<String>> {
    let mut last_lines = VecDeque::new();
    loop {
        match events.recv().ok()? {
            // A reply from the port would not do, since it could come from somebody else's server.
            Event::Logged(line) if line.contains("Ready to accept connections") => {
                writeln!(io::stdout(), "redis://127.0.0.1:{port}").ok()?;
                last_lines.clear();
            }
            Event::Logged(line) => {
                if last_lines.len() == LOG_LINES_SHOWN {
                    last_lines.pop_front();
                }
                last_lines.push_back(line);
            }
            Event::ServerEnded => return Some(last_lines),
            Event::SandboxEnded => return None,
        }
    }
}
