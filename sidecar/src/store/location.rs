//! The URL of a store.
//!
//! ```text
//! sqlite:PATH
//! redis://[USER:PASSWORD@]HOST[:PORT][/DB]
//! redis+sentinel://[USER:PASSWORD@]HOST[:PORT],…/MASTER[/DB]
//! redis+cluster://[USER:PASSWORD@]HOST[:PORT],…
//! ```
//!
//! `rediss` means TLS, and `valkey` may stand for `redis`. No error quotes the URL, which may hold a password.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use percent_encoding::percent_decode_str;

use super::Store;
use super::redis::Redis;
use super::sqlite::Sqlite;
use crate::options::host_and_port;

const FORMS: &str = "a store is sqlite:PATH, redis://HOST, redis+sentinel://HOST,…/MASTER or redis+cluster://HOST,…";

/// `Display` leaves out the credentials.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Redis(Box<RedisLocation>),
}

#[derive(Clone)]
pub struct RedisLocation {
    pub(super) topology: Topology,
    pub(super) nodes: Vec<(String, u16)>,
    pub(super) db: i64,
    pub(super) tls: bool,
    pub(super) ca_file: Option<String>,
    pub(super) username: Option<String>,
    pub password: Option<String>,
    pub(super) sentinel_password: Option<String>,
    /// Starts every key, as a hash tag. Fleets with different prefixes can share a server.
    pub(super) prefix: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Topology {
    Standalone,
    Sentinel { master: String },
    Cluster,
}

impl Location {
    /// A server is not called before the first use.
    pub fn open(&self) -> Result<Box<dyn Store>> {
        Ok(match self {
            Location::Sqlite(path) => Box::new(Sqlite::open(path)?),
            Location::Redis(location) => Box::new(Redis::new(location)?),
        })
    }
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(url: &str) -> Result<Location> {
        if let Some(path) = url.strip_prefix("sqlite:") {
            let path = path.trim_prefix("//");
            ensure!(!path.is_empty() && path != ":memory:", "`sqlite:` needs the path of a file");
            return Ok(Location::Sqlite(path.into()));
        }
        let (scheme, rest) = url.split_once("://").context(FORMS)?;
        RedisLocation::parse(scheme, rest).map(|location| Location::Redis(location.into()))
    }
}

impl RedisLocation {
    fn parse(scheme: &str, rest: &str) -> Result<RedisLocation> {
        let (protocol, topology) = split(scheme, '+');
        ensure!(matches!(protocol, "redis" | "rediss" | "valkey" | "valkeys"), FORMS);
        let (rest, query) = split(rest, '?');
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (username, password) = split(credentials, ':');
        let (hosts, path) = split(rest, '/');
        let (topology, db, usual_port) = match (topology, split(path, '/')) {
            ("", _) if hosts.contains(',') => bail!("several hosts need redis+sentinel:// or redis+cluster://"),
            ("", _) => (Topology::Standalone, path, 6379),
            ("cluster", ("" | "0", "")) => (Topology::Cluster, "", 6379),
            ("sentinel", (master, db)) if !master.is_empty() => {
                (Topology::Sentinel { master: decode(master)?.unwrap_or_default() }, db, 26379)
            }
            _ => bail!(FORMS),
        };
        let node = |node: &str| match node.contains(':') && !node.ends_with(']') {
            true => host_and_port(node).map(|(host, port)| (host.to_owned(), port)),
            false if node.is_empty() => bail!(FORMS),
            false => Ok((node.trim_matches(['[', ']']).to_owned(), usual_port)),
        };
        let mut location = RedisLocation {
            topology,
            nodes: hosts.split(',').map(node).collect::<Result<_>>()?,
            db: if db.is_empty() { 0 } else { db.parse::<u16>().context("a database is a number")?.into() },
            tls: matches!(protocol, "rediss" | "valkeys"),
            ca_file: None,
            username: decode(username)?,
            password: decode(password)?,
            sentinel_password: None,
            prefix: "sluice".into(),
        };
        for (name, value) in query.split_terminator('&').map(|option| split(option, '=')) {
            match (name, decode(value)?) {
                ("ca_file", _) if !location.tls => bail!("`ca_file` needs TLS: use rediss://"),
                ("ca_file", path) => location.ca_file = path,
                ("sentinel_password", password) => location.sentinel_password = password,
                ("prefix", Some(prefix)) if !prefix.contains(['{', '}']) => location.prefix = prefix,
                _ => bail!("a store's options are `ca_file`, `sentinel_password`, and `prefix` without braces"),
            }
        }
        Ok(location)
    }

    pub(crate) fn first_node(&self) -> (&str, u16) {
        (&self.nodes[0].0, self.nodes[0].1)
    }
}

fn split(text: &str, at: char) -> (&str, &str) {
    text.split_once(at).unwrap_or((text, ""))
}

fn decode(text: &str) -> Result<Option<String>> {
    Ok(Some(percent_decode_str(text).decode_utf8()?.into_owned()).filter(|text| !text.is_empty()))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Location::Redis(redis) => {
                let nodes: Vec<_> = redis.nodes.iter().map(|(host, port)| format!("{host}:{port}")).collect();
                write!(f, "Redis at {}", nodes.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redis(url: &str) -> RedisLocation {
        match url.parse().unwrap() {
            Location::Redis(location) => *location,
            Location::Sqlite(_) => panic!("{url} is not Redis"),
        }
    }

    #[test]
    fn every_part_is_read() {
        let url = "valkeys+sentinel://me:p%40ss@a,[::1]:7,[::2]/main/3?prefix=eu&ca_file=/ca.pem&sentinel_password=s";
        let location = redis(url);
        assert_eq!(location.topology, Topology::Sentinel { master: "main".into() });
        assert_eq!(location.nodes, [("a".into(), 26379), ("::1".into(), 7), ("::2".into(), 26379)]);
        assert_eq!((location.db, location.tls, &*location.prefix), (3, true, "eu"));
        let texts = [location.username, location.password, location.sentinel_password, location.ca_file];
        assert_eq!(texts.map(Option::unwrap), ["me", "p@ss", "s", "/ca.pem"]);

        let plain = redis("redis://cache");
        assert_eq!((plain.first_node(), plain.db, plain.tls), (("cache", 6379), 0, false));
    }

    #[test]
    fn a_wrong_url_is_refused_without_quoting_its_password() {
        let schemes = ["postgres", "redis+sentinel", "redis+ring"].map(|scheme| format!("{scheme}://:hunter2@a"));
        let tails = ["", "a,b", "a:x", "a/x", "a?colour=red", "a?prefix={x}", "a?ca_file=ca.pem"];
        let tails = tails.map(|tail| format!("redis://:hunter2@{tail}"));
        let others = ["hunter2", "sqlite:", "redis://me:hunter2?@a", "redis+cluster://:hunter2@a/1"].map(String::from);
        for url in schemes.iter().chain(&tails).chain(&others) {
            let error = url.parse::<Location>().err().unwrap_or_else(|| panic!("{url} was taken"));
            assert!(!format!("{error:#}").contains("hunter2"), "{error:#}");
        }
        assert_eq!("redis://:hunter2@a".parse::<Location>().unwrap().to_string(), "Redis at a:6379");
    }
}
