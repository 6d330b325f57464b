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
const REFUSED: &str = "Envoy refused the configuration; see its log above";

/// One watched file.
#[derive(Clone, PartialEq)]
struct Part {
    name: String,
    /// The prefix of the statistics in which Envoy acknowledges it.
    stats: String,
    resources: Vec<Value>,
}

pub struct Xds {
    folder: PathBuf,
    /// What Envoy has accepted, by name.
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
        match self.parts.insert(part.name.clone(), part.clone()) {
            Some(old) if old == *part => return Ok(()),
            Some(_) => {}
            // The routes of a listener that is yet to come have no watcher.
            None => return self.write(part),
        }
        let answers = format!(r"^{}\.update_(success|rejected|failure)$", part.stats);
        let (answered, refused) = (admin.stat(&answers).await?, admin.stat(REFUSALS).await?);
        self.write(part)?;
        poll(async || Ok((admin.stat(&answers).await? > answered).then_some(()))).await?;
        ensure!(admin.stat(REFUSALS).await? <= refused, REFUSED);
        let warming = "^(cluster_manager.warming_clusters|listener_manager.total_listeners_warming)$";
        poll(async || Ok((admin.stat(warming).await? == 0).then_some(()))).await
    }

    /// In the order of an update: the filter comes last, when all that it relies on is there.
    fn split(&self, mut resources: Value) -> Vec<Part> {
        let part = |name: &str, stats: &str, message: &str, resources: Vec<Value>| Part {
            name: name.into(),
            stats: stats.into(),
            resources: resources.into_iter().map(|it| typed(&format!("envoy.config.{message}"), it)).collect(),
        };
        // No cluster is ever removed: a request that waits under an older policy may still go there.
        let kept = self.parts.get(CLUSTERS).map(|part| part.resources.clone()).unwrap_or_default();
        let clusters = kept.into_iter().chain(items(&mut resources["clusters"]).map(Value::take));
        let clusters: BTreeMap<_, _> = clusters.map(|cluster| (cluster["name"].to_string(), cluster)).collect();
        let mut parts =
            vec![part(CLUSTERS, "cluster_manager.cds", "cluster.v3.Cluster", clusters.into_values().collect())];

        let (mut listeners, mut filters) = (Vec::new(), Vec::new());
        for listener in items(&mut resources["listeners"]) {
            let manager = &mut listener["filter_chains"][0]["filters"][0]["typed_config"];
            let routes = manager["route_config"].take();
            let name = routes["name"].as_str().unwrap_or_default().to_owned();
            manager["rds"] = json!({"route_config_name": name, "config_source": self.source(&name)});
            parts.push(part(&name, &format!("http.{name}.rds.{name}"), "route.v3.RouteConfiguration", vec![routes]));
            for wasm in items(&mut manager["http_filters"]).filter(|it| it["name"] == filter::NAME) {
                let discovery =
                    json!({"config_source": self.source(FILTER), "type_urls": [wasm["typed_config"]["@type"]]});
                filters.push(std::mem::replace(wasm, json!({"name": filter::NAME, "config_discovery": discovery})));
            }
            listeners.push(listener.take());
        }
        parts.push(part(LISTENERS, "listener_manager.lds", "listener.v3.Listener", listeners));
        parts.push(part(FILTER, "extension_config_discovery.*", "core.v3.TypedExtensionConfig", filters));
        parts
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
