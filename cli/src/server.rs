//! One server: how to reach it, and what its errors mean to a user.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind,
    IntoConnectionInfo, ProtocolVersion, RedisError, RedisResult, TlsCertificates, cmd,
};

use crate::failure::{Failure, Result, Status};
use crate::options::ServerOptions;

/// A server that takes longer than this to answer counts as down.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// An address with its password and certificates. It is displayed without them.
#[derive(Clone)]
pub struct Server(ConnectionInfo);

impl Server {
    pub fn new(url: &str, options: &ServerOptions) -> Result<Self> {
        // The URL is never repeated, because it may hold a password.
        let info = url.into_connection_info().map_err(|error| {
            let message = format!("the URL must look like redis://:password@host:6379 ({})", cause(&error));
            Failure::new(Status::Usage, message)
        })?;
        if options.cacert.is_none() && options.cert.is_none() {
            return Ok(Self(info));
        }
        if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            return Err(Failure::new(
                Status::Usage,
                "--cacert and --cert need a URL that starts with rediss:// or rediss+sentinel://",
            ));
        }
        let client_tls = match options.cert.as_ref().zip(options.private_key.as_ref()) {
            Some((cert, key)) => {
                Some(ClientTlsConfig { client_cert: read_pem(cert)?, client_key: read_pem(key)? })
            }
            None => None,
        };
        let root_cert = options.cacert.as_deref().map(read_pem).transpose()?;
        match Client::build_with_tls(info, TlsCertificates { client_tls, root_cert }) {
            Ok(client) => Ok(Self(client.get_connection_info().clone())),
            Err(error) => Err(Failure::new(
                Status::Usage,
                format_args!("cannot use the certificates: {}", cause(&error)),
            )),
        }
    }

    pub fn with_login(self, user: Option<&str>, password: Option<&str>) -> Self {
        let mut settings = self.0.redis_settings().clone();
        if let Some(user) = user {
            settings = settings.set_username(user);
        }
        if let Some(password) = password {
            settings = settings.set_password(password);
        }
        Self(self.0.set_redis_settings(settings))
    }

    /// In RESP3, a reply says which of its parts are maps.
    pub fn with_resp3(self) -> Self {
        let settings = self.0.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        Self(self.0.set_redis_settings(settings))
    }

    /// Another node of the same cluster or Sentinel group. An empty `new_host` means this node's host.
    pub fn sibling(&self, new_host: &str, new_port: u16) -> Self {
        let mut address = self.0.addr().clone();
        match &mut address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                *port = new_port;
                if !new_host.is_empty() {
                    *host = new_host.into();
                }
            }
            _ if new_host.is_empty() => {}
            _ => address = ConnectionAddr::Tcp(new_host.into(), new_port),
        }
        Self(self.0.clone().set_addr(address))
    }

    /// Replies have no timeout here, since each call brings its own.
    pub async fn connect(&self, timeout: Duration) -> RedisResult<MultiplexedConnection> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(timeout)).set_response_timeout(None);
        // The crate's own SELECT would hide an error's code, such as BUSY.
        let settings = self.0.redis_settings();
        let client = Client::open(self.0.clone().set_redis_settings(settings.clone().set_db(0)))?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        if settings.db() != 0 {
            cmd("SELECT").arg(settings.db()).exec_async(&mut connection).await?;
        }
        Ok(connection)
    }

    pub fn explain(&self, error: &RedisError) -> Failure {
        Failure { is_reply: error.code().is_some(), ..self.classify(error) }
    }

    pub fn is_sentinel(&self) -> Failure {
        Failure::new(
            Status::Unavailable,
            format_args!("{self} is a Sentinel; use a URL like redis+sentinel://{self}/NAME"),
        )
    }

    fn classify(&self, error: &RedisError) -> Failure {
        let unavailable = |problem: &str| Failure::new(Status::Unavailable, format_args!("{self} {problem}"));
        let cause = cause(error);
        let unknown_command =
            cause.strip_prefix("unknown command ").map(|rest| rest.trim_start_matches(['\'', '`']));
        let is_unknown = |start: &str| unknown_command.is_some_and(|name| name.starts_with(start));
        match error.code() {
            _ if error.kind() == ErrorKind::AuthenticationFailed => {
                unavailable("did not accept the user name or the password")
            }
            Some("NOAUTH") => unavailable("needs a password; give it as in redis://:password@host"),
            Some("ERR") if is_unknown("RL.") => unavailable(
                "does not have the redis-rl module of this program's version; add its loadmodule line to redis.conf",
            ),
            Some("ERR") if is_unknown("SELECT") => self.is_sentinel(),
            Some("ERR") if unknown_command.is_some() || cause.contains("DB index") => {
                unavailable(&format!("answered: {cause}"))
            }
            Some("CROSSSLOT") => Failure::new(
                Status::Usage,
                "in a cluster, the lock and its limits need the same hash tag, as in {job} and {job}:daily",
            ),
            Some("ERR") if cause.starts_with("max number of clients") => {
                Failure::outage(format_args!("{self} answered: {cause}"))
            }
            Some("ERR" | "WRONGTYPE") => {
                Failure::new(Status::Usage, format_args!("{self} answered: {cause}"))
            }
            Some(
                code @ ("UNBLOCKED" | "READONLY" | "TRYAGAIN" | "CLUSTERDOWN" | "LOADING" | "MASTERDOWN"
                | "BUSY" | "NOREPLICAS"),
            ) => Failure::outage(format_args!("{self} answered: {code} {cause}")),
            Some("NOPERM") => unavailable(&format!(
                "answered: NOPERM {cause}; give the ACL user the rights that the manual lists"
            )),
            Some(code) => unavailable(&format!("answered: {code} {cause}")),
            None if error.kind() == ErrorKind::Parse => unavailable("does not answer like a Redis server"),
            None if error.is_timeout() => Failure::outage(format_args!("{self} did not answer in time")),
            None if error.is_connection_dropped() && !error.is_connection_refusal() => Failure::outage(
                format_args!("{self} closed the connection ({cause}); check whether it needs TLS or --cert"),
            ),
            None => Failure::outage(format_args!("cannot reach {self}: {cause}")),
        }
    }
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.addr().fmt(out)
    }
}

/// The error's text, without the name of its Rust type.
fn cause(error: &RedisError) -> String {
    let whole = || error.to_string().replace(&format!(" - {:?}", error.kind()), "");
    error.detail().map_or_else(whole, String::from)
}

fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let problem = match std::fs::read(path) {
        Ok(bytes) if String::from_utf8_lossy(&bytes).contains("-----BEGIN ") => return Ok(bytes),
        Ok(_) => "it is not a PEM file".into(),
        Err(error) => error.to_string(),
    };
    Err(Failure::new(Status::Usage, format_args!("cannot read {}: {problem}", path.display())))
}
