//! Finding the module and a server program.

use std::path::PathBuf;

use crate::failure::{Failure, Result, Status};

/// These are relative to this program's folder, in a build and in a package.
const MODULE_PLACES: [&str; 2] = ["libredis_rl.so", "../lib/redis-rl/libredis_rl.so"];
const SERVER_NAMES: [&str; 2] = ["redis-server", "valkey-server"];

/// The path is absolute, because the server changes to a folder of its own.
pub fn module(chosen: Option<PathBuf>) -> Result<PathBuf> {
    if let Some(path) = chosen {
        return path.canonicalize().map_err(|error| {
            Failure::new(Status::Usage, format_args!("cannot use --module '{}': {error}", path.display()))
        });
    }
    let program = std::env::current_exe().and_then(|path| path.canonicalize());
    let program = program.map_err(Failure::system("find this program's file"))?;
    let places = MODULE_PLACES.map(|place| program.with_file_name(place));
    places.iter().find_map(|path| path.canonicalize().ok()).ok_or_else(|| {
        let [built, installed] = places.each_ref().map(|path| path.display());
        let message = format!("found no module at {built} or {installed}; name it with --module");
        Failure::new(Status::Unavailable, message)
    })
}

pub fn server(chosen: Option<PathBuf>) -> Result<PathBuf> {
    if let Some(name) = chosen {
        return which::which(&name).map_err(|error| {
            Failure::new(Status::Usage, format_args!("cannot use --server '{}': {error}", name.display()))
        });
    }
    SERVER_NAMES.iter().find_map(|name| which::which(name).ok()).ok_or_else(|| {
        let message =
            "found neither redis-server nor valkey-server on the PATH; install one, or use --server";
        Failure::new(Status::Unavailable, message)
    })
}
