//! The URL of a Sentinel group.

use crate::failure::{Failure, Result, Status};
use crate::options::ServerOptions;
use crate::server::Server;

const DEFAULT_PORT: u16 = 26379;

pub struct Group {
    pub sentinels: Vec<Server>,
    /// This is the name under which the Sentinels know the primary.
    pub name: String,
    /// This has the login, the database and the certificates for any primary. Its address means nothing.
    pub any_primary: Server,
}

impl Group {
    /// Gives `None` for a URL of another kind.
    pub fn read(options: &ServerOptions) -> Result<Option<Self>> {
        let Some((scheme @ ("redis" | "rediss"), rest)) = options.url.split_once("+sentinel://") else {
            return Ok(None);
        };
        // A list of hosts is no part of a standard URL, so it is taken out before the rest is parsed.
        let (authority, path) = rest.split_once('/').ok_or_else(wrong_form)?;
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = redis::parse_redis_url(&format!("redis://host/{path}")).ok_or_else(wrong_form)?;
        let (name, database) = match url.path().trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [name] if !name.is_empty() => (name, "0"),
            [name, database] => (name, database),
            _ => return Err(wrong_form()),
        };
        let mut user = None;
        let mut password = None;
        for (setting, value) in url.query_pairs() {
            match &*setting {
                "sentinel_user" => user = Some(value),
                "sentinel_password" => password = Some(value),
                _ => return Err(wrong_form()),
            }
        }
        let sentinel = |host: &str| {
            let url =
                redis::parse_redis_url(&format!("{scheme}://{}", host.trim())).ok_or_else(wrong_form)?;
            let host = url.host_str().ok_or_else(wrong_form)?;
            let address = format!("{scheme}://{host}:{}", url.port().unwrap_or(DEFAULT_PORT));
            Ok(Server::new(&address, options)?.with_login(user.as_deref(), password.as_deref()))
        };
        Ok(Some(Self {
            sentinels: hosts.split(',').map(sentinel).collect::<Result<_>>()?,
            name: name.into(),
            any_primary: Server::new(&format!("{scheme}://{login}@host/{database}"), options)?,
        }))
    }
}

/// The URL is never repeated, because it may hold a password.
fn wrong_form() -> Failure {
    let form = "redis+sentinel://[[user]:password@]host:port[,host:port]/name[/db][?sentinel_password=...]";
    Failure::new(Status::Usage, format_args!("a Sentinel URL must look like {form}"))
}
