//! A bootstrap taken apart into files that Envoy watches.
//!
//! Clusters, routes and the filter each have their own, so a new policy touches no connection. Only a change to
//! `max_body` or `failover` replaces a listener, and the old one then drains.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::admin::{Admin, poll};
use crate::envoy::{filter, typed};

const CLUSTERS: &str = "clusters";
const LISTENERS: &str = "listeners";
const FILTER: &str = "filter";

const REFUSALS: &str = r"(\.cds|\.lds|\.rds\..*|^extension_config_discovery.*)\.update_(rejected|failure)$";
const WARMING: &str = "^(cluster_manager.warming_clusters|listener_manager.total_listeners_warming)$";
const REFUSED: &str = "Envoy refused the configuration; see its log above";

/// One watched file.
#[derive(Clone, PartialEq)]
struct Part {
    name: String,
    resources: Vec<Value>,
}

impl Part {
    fn new(name: &str, message: &str, resources: impl IntoIterator<Item = Value>) -> Part {
        let message = format!("envoy.config.{message}");
        Part { name: name.into(), resources: resources.into_iter().map(|it| typed(&message, it)).collect() }
    }

    /// The statistics in which Envoy acknowledges it. Routes may have no listener yet, and so get no answer.
    fn answers(&self) -> Option<String> {
        let prefix = match self.name.as_str() {
            CLUSTERS => "cluster_manager.cds",
            LISTENERS => "listener_manager.lds",
            FILTER => "extension_config_discovery.*",
            _ => return None,
        };
        Some(format!(r"^{prefix}\.update_(success|rejected|failure)$"))
    }
}

pub struct Xds {
    folder: PathBuf,
    /// What the files hold, by name.
    parts: BTreeMap<String, Part>,
}

impl Xds {
    /// Writes the files, and gives the path of a bootstrap that refers to them.
    pub fn create(folder: &Path, mut bootstrap: Value) -> Result<(Xds, PathBuf)> {
        let mut xds = Xds { folder: folder.into(), parts: BTreeMap::new() };
        for part in xds.split(bootstrap["static_resources"].take()) {
            xds.write(&part)?;
            xds.parts.insert(part.name.clone(), part);
        }
        bootstrap["node"] = json!({"id": "sluice", "cluster": "sluice"});
        bootstrap["dynamic_resources"] =
            json!({"cds_config": xds.source(CLUSTERS), "lds_config": xds.source(LISTENERS)});
        let path = xds.path("bootstrap");
        fs::write(&path, bootstrap.to_string())?;
        Ok((xds, path))
    }

    /// Applies the parts that changed. If Envoy refuses one, all are put back.
    pub async fn update(&mut self, mut bootstrap: Value, admin: &Admin) -> Result<()> {
        let before = self.parts.clone();
        let parts = self.split(bootstrap["static_resources"].take());
        for (index, part) in parts.iter().enumerate() {
            if let Err(error) = self.apply(part, admin).await {
                for old in parts[..=index].iter().filter_map(|part| before.get(&part.name)) {
                    self.apply(old, admin).await?;
                }
                return Err(error);
            }
        }
        Ok(())
    }

    async fn apply(&mut self, part: &Part, admin: &Admin) -> Result<()> {
        if self.parts.insert(part.name.clone(), part.clone()).as_ref() == Some(part) {
            return Ok(());
        }
        let Some(answers) = part.answers() else { return self.write(part) };
        let (answered, refused) = (admin.stat(&answers).await?, admin.stat(REFUSALS).await?);
        self.write(part)?;
        poll(async || Ok((admin.stat(&answers).await? > answered).then_some(()))).await?;
        ensure!(admin.stat(REFUSALS).await? <= refused, REFUSED);
        poll(async || Ok((admin.stat(WARMING).await? == 0).then_some(()))).await
    }

    /// In the order of an update: the filter comes last, when all that it relies on is there.
    fn split(&self, mut resources: Value) -> Vec<Part> {
        let (mut routes, mut wasm) = (Vec::new(), Vec::new());
        for listener in items(&mut resources["listeners"]) {
            let manager = &mut listener["filter_chains"][0]["filters"][0]["typed_config"];
            let route_config = manager["route_config"].take();
            let name = route_config["name"].as_str().unwrap_or_default().to_owned();
            manager["rds"] = json!({"route_config_name": name, "config_source": self.source(&name)});
            routes.push(Part::new(&name, "route.v3.RouteConfiguration", [route_config]));
            for slot in items(&mut manager["http_filters"]).filter(|it| it["name"] == filter::NAME) {
                let discovered = filter::discovered(self.source(FILTER), json!([slot["typed_config"]["@type"]]));
                wasm.push(std::mem::replace(slot, discovered));
            }
        }
        let clusters = Part::new(CLUSTERS, "cluster.v3.Cluster", self.with_earlier(CLUSTERS, &mut resources));
        let listeners = Part::new(LISTENERS, "listener.v3.Listener", self.with_earlier(LISTENERS, &mut resources));
        let wasm = Part::new(FILTER, "core.v3.TypedExtensionConfig", wasm);
        [clusters].into_iter().chain(routes).chain([listeners, wasm]).collect()
    }

    /// Clusters and listeners are replaced but never removed: a request under an older policy may still need one.
    fn with_earlier(&self, kind: &str, resources: &mut Value) -> Vec<Value> {
        let earlier = self.parts.get(kind).into_iter().flat_map(|part| part.resources.clone());
        let all = earlier.chain(items(&mut resources[kind]).map(Value::take));
        all.map(|it| (it["name"].to_string(), it)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Envoy notices only a file that is moved into place.
    fn write(&self, part: &Part) -> Result<()> {
        let draft = self.path("draft");
        fs::write(&draft, json!({"resources": part.resources}).to_string())?;
        Ok(fs::rename(draft, self.path(&part.name))?)
    }

    fn source(&self, name: &str) -> Value {
        json!({"path_config_source": {"path": self.path(name).to_string_lossy()}})
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name).with_extension("json")
    }
}

/// Envoy starts even when it refuses a watched file.
pub async fn check_accepted(admin: &Admin) -> Result<()> {
    ensure!(admin.stat(REFUSALS).await? == 0, REFUSED);
    Ok(())
}

fn items(list: &mut Value) -> impl Iterator<Item = &mut Value> {
    list.as_array_mut().into_iter().flatten()
}
