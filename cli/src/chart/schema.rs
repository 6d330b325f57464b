//! The chart's values, as types from which their JSON Schema is made. `values.yaml` explains each.

#![expect(dead_code, reason = "only the shapes of these types are used")]

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;
use sluice_governor::Spec;

/// A Kubernetes object, which the API server checks.
type Object = BTreeMap<String, Value>;
type Labels = BTreeMap<String, String>;

macro_rules! sections {
    ($(struct $name:ident $fields:tt)*) => {$(
        #[derive(JsonSchema)]
        #[schemars(deny_unknown_fields, rename_all = "camelCase")]
        struct $name $fields
    )*};
}

sections! {
    struct Values {
        mode: Deployment,
        policy: Spec,
        key_secrets: Vec<String>,
        token_secret: String,
        image: Image,
        image_pull_secrets: Vec<Object>,
        pod_security_context: Object,
        security_context: Object,
        gateway: Gateway,
        istio: Istio,
        sidecar: Sidecar,
        network_policy: NetworkPolicy,
        monitoring: Monitoring,
        global: Option<Object>,
    }
    struct Image {
        repository: String,
        tag: String,
        pull_policy: PullPolicy,
    }
    struct Gateway {
        envoy_image: String,
        replicas: NonZeroU16,
        workers: NonZeroU16,
        drain_seconds: NonZeroU16,
        access_log: bool,
        service: Service,
        resources: Object,
        pod: Pod,
    }
    struct Service {
        r#type: ServiceType,
        annotations: Labels,
    }
    struct Pod {
        labels: Labels,
        annotations: Labels,
        spec: Object,
        volume_mounts: Vec<Object>,
    }
    struct Istio {
        gateway_class_name: String,
        listener: Object,
        attach: Attach,
        callers: Callers,
    }
    struct Attach {
        selector: Labels,
        hosts: Vec<String>,
        port: NonZeroU16,
        target_port: Option<NonZeroU16>,
        module: Module,
    }
    struct Module {
        #[schemars(pattern(r"^((oci|https?)://.+)?$"))]
        url: String,
        #[schemars(pattern(r"^([0-9a-f]{64})?$"))]
        sha256: String,
        path: String,
    }
    struct Callers {
        principals: Vec<String>,
        namespaces: Vec<String>,
        request_principals: Vec<String>,
        ip_blocks: Vec<String>,
    }
    struct Sidecar {
        replicas: NonZeroU16,
        valkey: Valkey,
        volume: Volume,
        resources: Object,
        pod: Pod,
    }
    struct Valkey {
        // No `:PASSWORD@`, which anybody who may read the Deployment would see.
        #[schemars(pattern(r"^((redis|valkey)s?(\+(sentinel|cluster))?://([^:@]*@)?[^@]+)?$"))]
        url: String,
        password: SecretKey,
    }
    struct SecretKey {
        name: String,
        key: String,
    }
    struct Volume {
        size: String,
        storage_class_name: String,
        existing_claim: String,
    }
    struct NetworkPolicy {
        enabled: bool,
        #[schemars(length(min = 1))]
        callers: Vec<Object>,
        operators: Vec<Object>,
    }
    struct Monitoring {
        pod_monitors: bool,
        rules: bool,
        dashboard: bool,
        labels: Labels,
        token: SecretKey,
    }
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case")]
enum Deployment {
    Envoy,
    Istio,
    IstioAttach,
}

#[derive(JsonSchema)]
enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(JsonSchema)]
enum ServiceType {
    #[schemars(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

pub fn values() -> Value {
    // Helm applies no default, and they would be half of the file. Draft 7 is the last that every Helm 3 knows.
    let no_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    SchemaSettings::draft07().with_transform(no_defaults).into_generator().into_root_schema_for::<Values>().to_value()
}
