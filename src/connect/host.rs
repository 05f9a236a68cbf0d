//! The servers that the settings name, and the addresses at which each may be found.

use std::net::{IpAddr, SocketAddr};
use std::{fmt, io};

use super::keywords::Keywords;
use crate::Error;

const DEFAULT_PORT: u16 = 5432;
// libpq has one default socket directory compiled in. We cannot know which, so we try both.
const LINUX_PACKAGE_SOCKET_DIRECTORY: &str = "/var/run/postgresql";
const UPSTREAM_SOCKET_DIRECTORY: &str = "/tmp";

#[derive(Clone)]
pub(super) struct Host {
    /// A host name, an IP address or a socket's directory. It is empty if the user gave none.
    pub name: String,
    /// If this address is set, we connect to it and do not look up `name`.
    pub hostaddr: Option<IpAddr>,
    pub port: u16,
    pub password: Option<String>,
    /// The address at which an earlier connection found this host.
    pub pinned: Option<ServerAddress>,
}

#[derive(Clone, PartialEq)]
pub(super) enum ServerAddress {
    Tcp(SocketAddr),
    Unix { directory: String, port: u16 },
}

impl Host {
    /// Pairs up the lists in `host`, `hostaddr` and `port`. It returns at least one host.
    pub fn list(keywords: &Keywords) -> Result<Vec<Host>, Error> {
        let names = keywords.list("host");
        let hostaddrs = keywords.list("hostaddr");
        let ports = keywords.list("port");
        let count = names.len().max(hostaddrs.len()).max(1);
        if !names.is_empty() && !hostaddrs.is_empty() && names.len() != hostaddrs.len() {
            return Err(Error::Settings(
                "host and hostaddr must list the same number of servers".into(),
            ));
        }
        if ports.len() > 1 && ports.len() != count {
            return Err(Error::Settings(
                "port must be one number, or one for each host".into(),
            ));
        }
        let mut hosts = Vec::new();
        for i in 0..count {
            let name = names.get(i).copied().unwrap_or_default();
            let hostaddr = hostaddrs.get(i).copied().unwrap_or_default();
            // A single port applies to every host.
            let port = ports.get(i).or(ports.first()).copied().unwrap_or_default();
            hosts.push(Host {
                name: name.into(),
                hostaddr: parse_hostaddr(hostaddr)?,
                port: parse_port(port)?,
                password: keywords.get("password").map(String::from),
                pinned: None,
            });
        }
        Ok(hosts)
    }

    /// Whether both stand for the same item of the lists.
    pub fn is_same_entry(&self, other: &Host) -> bool {
        self.name == other.name && self.hostaddr == other.hostaddr && self.port == other.port
    }

    /// Returns this host with its pinned address in place of any lookup.
    pub fn at_its_address(&self) -> Host {
        let mut host = self.clone();
        if let Some(ServerAddress::Tcp(address)) = self.pinned {
            host.hostaddr = Some(address.ip());
        }
        host
    }

    fn is_unix_socket(&self) -> bool {
        self.hostaddr.is_none() && (self.name.is_empty() || self.name.starts_with(['/', '@']))
    }

    pub fn is_loopback(&self) -> bool {
        match self.hostaddr.or(self.name.parse().ok()) {
            Some(address) => address.to_canonical().is_loopback(),
            None => self.is_unix_socket() || self.name.eq_ignore_ascii_case("localhost"),
        }
    }

    /// Returns the name by which a line of the password file must call this host.
    pub fn passfile_name(&self) -> String {
        if self.name.is_empty()
            && let Some(address) = self.hostaddr
        {
            return address.to_string();
        }
        if self.name.is_empty() || self.name == LINUX_PACKAGE_SOCKET_DIRECTORY {
            return "localhost".into();
        }
        self.name.clone()
    }

    /// Returns the value of `host` that leads libpq to the server that we reached.
    pub fn libpq_name(&self) -> &str {
        match &self.pinned {
            Some(ServerAddress::Unix { directory, .. }) => directory,
            _ => &self.name,
        }
    }

    /// Returns the addresses to try. A pinned address is the only one for as long as the name
    /// resolves to it, so that a run stays on one server and still follows a failover that moves
    /// the name. If the primary is wanted, it is only the first.
    pub async fn addresses(&self, wants_primary: bool) -> io::Result<Vec<ServerAddress>> {
        let resolved = self.resolve().await;
        let Some(pinned) = &self.pinned else {
            return resolved;
        };
        let mut addresses = vec![pinned.clone()];
        if let Ok(resolved) = resolved
            && (wants_primary || !resolved.contains(pinned))
        {
            addresses.extend(resolved.into_iter().filter(|address| address != pinned));
        }
        Ok(addresses)
    }

    async fn resolve(&self) -> io::Result<Vec<ServerAddress>> {
        if let Some(address) = self.hostaddr {
            return Ok(vec![ServerAddress::Tcp(SocketAddr::new(
                address, self.port,
            ))]);
        }
        if self.name.is_empty() {
            return Ok(vec![
                self.socket_in(LINUX_PACKAGE_SOCKET_DIRECTORY),
                self.socket_in(UPSTREAM_SOCKET_DIRECTORY),
            ]);
        }
        if self.is_unix_socket() {
            return Ok(vec![self.socket_in(&self.name)]);
        }
        let found = tokio::net::lookup_host((self.name.as_str(), self.port)).await?;
        Ok(found.map(ServerAddress::Tcp).collect())
    }

    fn socket_in(&self, directory: &str) -> ServerAddress {
        ServerAddress::Unix {
            directory: directory.into(),
            port: self.port,
        }
    }

    /// Names one of this host's addresses, for an error or a log line.
    pub fn describe(&self, address: &ServerAddress) -> String {
        match address {
            ServerAddress::Unix { directory, port } => socket_path(directory, *port),
            ServerAddress::Tcp(address) => {
                let name = self.to_string();
                if name == address.to_string() {
                    name
                } else {
                    format!("{name} ({})", address.ip())
                }
            }
        }
    }
}

fn parse_hostaddr(text: &str) -> Result<Option<IpAddr>, Error> {
    if text.is_empty() {
        return Ok(None);
    }
    match text.parse() {
        Ok(address) => Ok(Some(address)),
        Err(_) => Err(Error::Settings("hostaddr must be an IP address".into())),
    }
}

fn parse_port(text: &str) -> Result<u16, Error> {
    if text.is_empty() {
        return Ok(DEFAULT_PORT);
    }
    match text.trim().parse() {
        Ok(0) | Err(_) => Err(Error::Settings(
            "port must be a number from 1 to 65535".into(),
        )),
        Ok(port) => Ok(port),
    }
}

pub(super) fn socket_path(directory: &str, port: u16) -> String {
    format!("{directory}/.s.PGSQL.{port}")
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.libpq_name();
        if name.is_empty() {
            match self.hostaddr {
                Some(address) => write!(f, "{}", SocketAddr::new(address, self.port)),
                None => write!(f, "[local]:{}", self.port),
            }
        } else if name.contains(':') {
            write!(f, "[{name}]:{}", self.port)
        } else {
            write!(f, "{name}:{}", self.port)
        }
    }
}
