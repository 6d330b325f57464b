//! Real stores: a SQLite file, or `redis-server` alone, under Sentinel or in a cluster.

use std::fs::File;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use sluice_sidecar::store::Location;
use tempfile::TempDir;

use crate::fixtures::eventually;

pub const PASSWORD: &str = "p@ss/word";
const LOGIN: &str = ":p%40ss%2Fword@";

/// A store with all that it runs on.
pub struct Backing {
    pub url: String,
    pub servers: Vec<Server>,
    pub folder: TempDir,
}

impl Backing {
    pub fn location(&self) -> Location {
        self.url.parse().unwrap()
    }

    pub async fn sqlite() -> Backing {
        let folder = TempDir::new().unwrap();
        Backing { url: format!("sqlite:{}/new/sluice.db", folder.path().display()), servers: Vec::new(), folder }
    }

    pub async fn redis() -> Backing {
        let server = Server::start("appendonly yes", None).await;
        let url = format!("redis://{LOGIN}127.0.0.1:{}/2", server.port);
        Backing { url, servers: vec![server], folder: TempDir::new().unwrap() }
    }

    pub async fn redis_over_tls() -> Backing {
        let folder = TempDir::new().unwrap();
        let certificate = Certificate::new(folder.path());
        let server = Server::start("", Some(&certificate)).await;
        let url = format!("rediss://{LOGIN}127.0.0.1:{}?ca_file={}", server.tls_port, certificate.cert);
        Backing { url, servers: vec![server], folder }
    }

    /// A master, its replica and one sentinel, in that order, all over TLS. The URL first names a dead sentinel.
    pub async fn sentinel() -> Backing {
        let folder = TempDir::new().unwrap();
        let certificate = Certificate::new(folder.path());
        let master = Server::start("repl-diskless-sync-delay 0", Some(&certificate)).await;
        let replica = Server::start(&format!("replicaof 127.0.0.1 {}", master.tls_port), Some(&certificate)).await;
        eventually(async || replica.ask(&["INFO", "replication"]).contains("master_link_status:up")).await;
        // It waits 30 s by default before a failover, so a master that stalls under load is left alone.
        let watch = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main {PASSWORD}\n\
             sentinel failover-timeout main 2000",
            master.tls_port
        );
        let sentinel = Server::start(&watch, Some(&certificate)).await;
        let url = format!(
            "rediss+sentinel://{LOGIN}127.0.0.1:{},127.0.0.1:{}/main?ca_file={}&sentinel_password=p%40ss%2Fword",
            free_port(),
            sentinel.tls_port,
            certificate.cert
        );
        Backing { url, servers: vec![master, replica, sentinel], folder }
    }

    /// Two masters. The URL names only the one that does not hold the fleet's slot.
    pub async fn cluster() -> Backing {
        let buses = [free_port(), free_port()];
        let mut servers = Vec::new();
        for bus in buses {
            servers.push(Server::start(&format!("cluster-enabled yes\ncluster-port {bus}"), None).await);
        }
        assert_eq!(servers[0].ask(&["CLUSTER", "ADDSLOTS", "0"]), "ok");
        assert_eq!(servers[1].ask(&["CLUSTER", "ADDSLOTSRANGE", "1", "16383"]), "ok");
        servers[0].ask(&["CLUSTER", "MEET", "127.0.0.1", &servers[1].port.to_string(), &buses[1].to_string()]);
        eventually(async || servers.iter().all(|it| it.ask(&["CLUSTER", "INFO"]).contains("cluster_state:ok"))).await;
        let url = format!("redis+cluster://{LOGIN}127.0.0.1:{}", servers[0].port);
        Backing { url, servers, folder: TempDir::new().unwrap() }
    }
}

pub struct Server {
    pub port: u16,
    tls_port: u16,
    arguments: Vec<PathBuf>,
    process: Option<Child>,
    folder: TempDir,
}

impl Server {
    async fn start(settings: &str, certificate: Option<&Certificate>) -> Server {
        let (folder, port, tls_port) = (TempDir::new().unwrap(), free_port(), free_port());
        let tls = certificate.map(|Certificate { cert, key }| {
            format!(
                "tls-port {tls_port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {cert}\n\
                 tls-auth-clients no\ntls-replication yes\n"
            )
        });
        let common = format!("bind 127.0.0.1\nport {port}\nrequirepass {PASSWORD}\n");
        let is_sentinel = settings.starts_with("sentinel");
        let data = if is_sentinel { String::new() } else { format!("save \"\"\nmasterauth {PASSWORD}\n") };
        let file = folder.path().join("redis.conf");
        std::fs::write(&file, common + &data + &tls.unwrap_or_default() + settings).unwrap();
        let arguments = [file].into_iter().chain(is_sentinel.then(|| "--sentinel".into())).collect();
        let mut server = Server { port, tls_port, arguments, process: None, folder };
        server.revive().await;
        server
    }

    pub async fn revive(&mut self) {
        let log = self.folder.path().join("redis.log");
        let mut command = Command::new("redis-server");
        command.args(&self.arguments).current_dir(&self.folder).stdout(File::create(&log).unwrap());
        self.process = Some(command.spawn().expect("redis-server must be installed"));
        eventually(async || {
            let ended = self.process.as_mut().unwrap().try_wait().unwrap();
            assert_eq!(ended, None, "{}", std::fs::read_to_string(&log).unwrap());
            self.ask(&["PING"]).contains("PONG")
        })
        .await;
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// The answer or the error, as text.
    pub fn ask(&self, command: &[&str]) -> String {
        let client = redis::Client::open(format!("redis://{LOGIN}127.0.0.1:{}", self.port)).unwrap();
        let answer =
            client.get_connection().and_then(|mut it| redis::cmd(command[0]).arg(&command[1..]).query(&mut it));
        answer.map_or_else(|error| error.to_string(), |value: redis::Value| format!("{value:?}"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Never given twice, and below the range of outgoing connections, so it stays free while its server is down.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(10_000 + getrandom::u32().unwrap() % 20_000));
    // A listener as the probe could live on in a child that another test is starting.
    let free = |port: &u16| TcpStream::connect(("127.0.0.1", *port)).is_err();
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed) as u16).find(free).unwrap()
}

/// The paths of a self-signed certificate for 127.0.0.1, and of its key.
pub struct Certificate {
    pub cert: String,
    pub key: String,
}

impl Certificate {
    pub fn new(folder: &Path) -> Certificate {
        let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.join(name).display().to_string());
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sluice \
                       -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        let mut openssl = Command::new("openssl");
        let made = openssl.args(request.split_whitespace()).args(["-out", &cert, "-keyout", &key]).output();
        assert!(made.expect("openssl must be installed").status.success());
        Certificate { cert, key }
    }
}
