//! Tokens and TLS.

use std::os::unix::fs::PermissionsExt;

use sluice_governor::spec::TlsSpec;
use sluice_proto::v1::quota_client::QuotaClient;
use sluice_proto::v1::standby_client::StandbyClient;
use sluice_proto::{TOKEN_METADATA, v1};
use sluice_sidecar::{Options, Token, admin_token};
use tonic::transport::{self, ClientTlsConfig, Endpoint};
use tonic::{Code, Request};

use crate::fixtures::*;
use crate::servers::{Backing, Certificate};

#[tokio::test]
async fn it_leaves_loopback_only_with_a_token() {
    let refused = try_start(&Backing::sqlite().await, |it| it.listen = ([0, 0, 0, 0], 0).into()).await;
    assert!(refused.err().unwrap().to_string().contains("token_env"));
}

#[tokio::test]
async fn every_call_but_the_health_check_needs_the_token() {
    let backing = Backing::sqlite().await;
    let sidecar = try_start(&backing, |it| it.token = Token::new("secret").ok()).await.unwrap();
    eventually(async || says_it_serves(&sidecar).await).await;
    for header in [None, Some("secret"), Some("Bearer secre"), Some("Bearer secrets"), Some("Bearer secret")] {
        let present = |mut request: Request<()>| {
            header.map(|value| request.metadata_mut().insert(TOKEN_METADATA, value.parse().unwrap()));
            Ok(request)
        };
        let mut quota = QuotaClient::with_interceptor(channel(&sidecar), present);
        let errors = [
            quota.sync(v1::Report::default()).await.err(),
            quota.admit(v1::Ticket::default()).await.err(),
            quota.record(v1::UsageBatch::from(&batch(1, 1, 1))).await.err(),
            StandbyClient::with_interceptor(channel(&sidecar), present).follow(v1::Pledge::default()).await.err(),
        ];
        let expected = match header {
            Some("Bearer secret") => [Some(Code::InvalidArgument), Some(Code::InvalidArgument), None, None],
            _ => [Some(Code::Unauthenticated); 4],
        };
        assert_eq!(errors.map(|error| error.map(|error| error.code())), expected, "{header:?}");
    }
}

#[tokio::test]
async fn proxies_and_standbys_call_over_tls() {
    let mut backing = Backing::redis().await;
    let Certificate { cert, key } = Certificate::new(backing.folder.path());
    let tls =
        TlsSpec { cert_file: Some(cert.clone()), key_file: Some(key), ca_file: Some(cert.clone()), server_name: None };
    let secure = |it: &mut Options| (it.tls, it.token) = (Some(tls.clone()), Token::new("secret").ok());
    let mut first = try_start(&backing, secure).await.unwrap();
    first.active().await.unwrap();

    assert!(
        QuotaClient::new(channel(&first))
            .sync(v1::Report::default())
            .await
            .is_err_and(|it| it.code() != Code::Unauthenticated)
    );
    let trust = ClientTlsConfig::new().ca_certificate(transport::Certificate::from_pem(std::fs::read(cert).unwrap()));
    let endpoint = Endpoint::from_shared(format!("https://{}", first.address)).unwrap().tls_config(trust).unwrap();
    let refused = QuotaClient::new(endpoint.connect_lazy()).sync(v1::Report::default()).await;
    assert_eq!(refused.unwrap_err().code(), Code::Unauthenticated);

    // With the store down, the first stays active only on the word of the second.
    let _second = try_start(&backing, secure).await.unwrap();
    eventually(async || first.handle.health().standbys == 1).await;
    backing.servers[0].kill();
    crate::standbys::throughout(|| first.handle.is_active()).await;
}

#[tokio::test]
async fn the_generated_admin_token_is_private_and_stays() {
    let backing = Backing::sqlite().await;
    let (first, second) = (started(&backing).await, started(&backing).await);
    let token = admin_token(&Default::default(), backing.folder.path()).unwrap();
    assert_eq!((token.reveal().len(), format!("{token:?}")), (64, "Token(..)".into()));
    for sidecar in [first, second] {
        assert_eq!(sidecar.dashboard(), format!("http://{}/#token={}", sidecar.admin_address, token.reveal()));
    }
    let file = std::fs::metadata(backing.folder.path().join("admin-token")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
}
