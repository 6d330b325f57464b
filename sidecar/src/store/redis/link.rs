//! One connection to whichever server is the master. After any failure the master is looked for afresh.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, FromRedisValue, IntoConnectionInfo,
    RedisConnectionInfo, RedisResult, ScriptInvocation, TlsCertificates, TlsMode,
};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::access::read_pem;
use crate::store::location::Topology;
use crate::store::{RedisLocation, StoreError};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Short, so that a dead node leaves time to try the next.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(700);

pub struct Link(Mutex<(Dialer, Option<Connection>)>);

enum Dialer {
    Standalone(Client),
    Sentinel(SentinelClient),
    Cluster(ClusterClient),
}

enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Link {
    pub fn new(location: &RedisLocation) -> anyhow::Result<Link> {
        let root_cert = location.ca_file.as_deref().map(read_pem).transpose()?;
        let trust = location.tls.then_some(TlsCertificates { client_tls: None, root_cert });
        let dialer = match &location.topology {
            Topology::Standalone => standalone(location, trust),
            Topology::Sentinel { master } => sentinel(location, master, trust),
            Topology::Cluster => cluster(location, trust),
        };
        Ok(Link(Mutex::new((dialer?, None))))
    }

    pub async fn run<T: FromRedisValue + Send>(&self, call: &ScriptInvocation<'_>) -> Result<T, StoreError> {
        let attempt = async {
            let (dialer, kept) = &mut *self.0.lock().await;
            // Taken out, so that a call which fails or is given up takes its connection with it.
            if let Some(mut connection) = kept.take()
                && let Ok(answer) = connection.run(call).await
            {
                *kept = Some(connection);
                return Ok(answer);
            }
            // The server may have closed an idle connection. Every script can be repeated safely.
            let mut connection = dialer.connect().await?;
            let answer = connection.run(call).await?;
            *kept = Some(connection);
            RedisResult::Ok(answer)
        };
        timeout(CALL_TIMEOUT, attempt).await.map_err(|_| StoreError::timed_out())?.map_err(StoreError::unavailable)
    }
}

impl Connection {
    async fn run<T: FromRedisValue>(&mut self, call: &ScriptInvocation<'_>) -> RedisResult<T> {
        match self {
            Connection::Server(server) => call.invoke_async(server).await,
            Connection::Cluster(cluster) => call.invoke_async(cluster).await,
        }
    }
}

impl Dialer {
    async fn connect(&mut self) -> RedisResult<Connection> {
        let config = AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_TIMEOUT));
        let config = &config.set_response_timeout(None);
        Ok(match self {
            Dialer::Standalone(it) => {
                Connection::Server(it.get_multiplexed_async_connection_with_config(config).await?)
            }
            Dialer::Sentinel(it) => Connection::Server(it.get_async_connection_with_config(config).await?),
            Dialer::Cluster(it) => Connection::Cluster(it.get_async_connection().await?),
        })
    }
}

fn addresses(location: &RedisLocation) -> impl Iterator<Item = ConnectionAddr> {
    location.nodes.iter().cloned().map(|(host, port)| match location.tls {
        true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        false => ConnectionAddr::Tcp(host, port),
    })
}

fn nodes(location: &RedisLocation) -> RedisResult<Vec<ConnectionInfo>> {
    let mut login = RedisConnectionInfo::default().set_db(location.db);
    login = location.username.iter().fold(login, RedisConnectionInfo::set_username);
    login = location.password.iter().fold(login, RedisConnectionInfo::set_password);
    addresses(location).map(|address| Ok(address.into_connection_info()?.set_redis_settings(login.clone()))).collect()
}

fn standalone(location: &RedisLocation, trust: Option<TlsCertificates>) -> RedisResult<Dialer> {
    let node = nodes(location)?.swap_remove(0);
    Ok(Dialer::Standalone(match trust {
        Some(trust) => Client::build_with_tls(node, trust)?,
        None => Client::open(node)?,
    }))
}

fn sentinel(location: &RedisLocation, master: &str, trust: Option<TlsCertificates>) -> RedisResult<Dialer> {
    type Builder = SentinelClientBuilder;
    let mut builder = Builder::new(addresses(location), master, SentinelServerType::Master)?;
    builder = builder.set_client_to_redis_db(location.db);
    builder = location.username.iter().fold(builder, Builder::set_client_to_redis_username);
    builder = location.password.iter().fold(builder, Builder::set_client_to_redis_password);
    builder = location.sentinel_password.iter().fold(builder, Builder::set_client_to_sentinel_password);
    if let Some(trust) = trust {
        builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        builder = builder.set_client_to_redis_certificates(trust.clone()).set_client_to_sentinel_certificates(trust);
    }
    builder.build().map(Dialer::Sentinel)
}

fn cluster(location: &RedisLocation, trust: Option<TlsCertificates>) -> RedisResult<Dialer> {
    let builder = ClusterClient::builder(nodes(location)?).retries(2).connection_timeout(CONNECT_TIMEOUT);
    let builder = trust.into_iter().fold(builder, |builder, trust| builder.certs(trust));
    builder.response_timeout(CALL_TIMEOUT).build().map(Dialer::Cluster)
}
