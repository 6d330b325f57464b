"""What the chart renders, run as plain processes: its pods' commands and probes, and its patches in real Envoy."""

import base64
import json
from functools import partial
from pathlib import Path

import httpx
import pytest
import yaml

from harness import Process, eventually, run_envoy
from harness.deploy import Loopback, answers, assert_fails_over, render, two_tiers
from harness.fleet import Redis

SLOW_STREAM = {"output_tokens": 80, "event_gap_ms": 150}
KEYS = {"KEY_FIRST": "sk-sim-first", "KEY_SECOND": "sk-sim-second"}
EXTENSIONS = "type.googleapis.com/envoy.extensions"


class Node:
    """Does a kubelet's work for a release."""

    def __init__(self, workspace, objects: dict, secrets: dict | None = None):
        self.objects, self.here = objects, Loopback(workspace, r"sluice-sidecar\.llm\.svc")
        tokens = {name: base64.b64decode(it).decode() for name, it in objects["Secret/sluice-tokens"]["data"].items()}
        self.secrets = {"sluice-tokens": tokens, "keys": KEYS} | (secrets or {})

    def pod(self, name: str) -> dict:
        return self.objects[name]["spec"]["template"]["spec"]

    def environment(self, container: dict) -> dict[str, str]:
        env = {}
        for source in container.get("envFrom", []):
            env |= self.secrets[source["secretRef"]["name"]]
        for variable in container.get("env", []):
            match variable:
                case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                    env[variable["name"]] = self.secrets[secret][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                    env[variable["name"]] = "127.0.0.1"
                case _:
                    env[variable["name"]] = variable["value"]
        return env

    def start(self, pod: dict, container: dict) -> Process:
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            Path(self.here(mount["mountPath"])).mkdir(parents=True, exist_ok=True)
            if source := volumes[mount["name"]].get("configMap"):
                for name, text in self.objects[f"ConfigMap/{source['name']}"]["data"].items():
                    self.here.write(f"{mount['mountPath']}/{name}", text)
        env = self.environment(container)
        arguments = [it.replace("$(POD_IP)", env.get("POD_IP", "")) for it in container["args"]]
        return self.here.start([*container.get("command", ["sluice"]), *arguments], env)

    def initialise(self, pod: dict) -> None:
        for container in pod.get("initContainers", []):
            assert self.start(pod, container).wait(60) == 0

    def run(self, deployment: str) -> Process:
        """Returns once its HTTP probes pass."""
        pod = self.pod(f"Deployment/{deployment}")
        self.initialise(pod)
        [container] = pod["containers"]
        process = self.start(pod, container)
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in (container["readinessProbe"]["httpGet"], container["livenessProbe"]["httpGet"]):
            process.until(partial(answers, self.here.url(ports[probe["port"]]) + probe["path"]))
        return process

    def admin(self, path: str) -> httpx.Response:
        headers = {"authorization": f"Bearer {self.secrets['sluice-tokens']['SLUICE_ADMIN_TOKEN']}"}
        return httpx.get(self.here.url(7421) + path, headers=headers, trust_env=False, timeout=60)


@pytest.fixture
def provider(workspace, simulator):
    provider = simulator(first={}, second={})
    # The keys must come through the chart's Secrets.
    for name in KEYS:
        del workspace.env[name]
    return provider


def test_the_envoy_gateway_fails_over_shows_metrics_and_drains(workspace, provider):
    node = Node(workspace, render(workspace, {"policy": two_tiers(provider), "keySecrets": ["keys"]}))
    node.run("sluice-sidecar")
    gateway = node.here.gateway(node.run("sluice"))
    assert_fails_over(provider, gateway.chat)
    assert len(node.admin("/api/v1/status").json()["proxies"]) == 1

    with httpx.Client(base_url=node.here.url(9902), trust_env=False, timeout=60) as metrics:
        eventually(lambda: 'account="first"' in metrics.get("/stats/prometheus").text)
        assert metrics.get("/config_dump").status_code == 404

    [envoy] = node.pod("Deployment/sluice")["containers"]
    *drain, _seconds = envoy["lifecycle"]["preStop"]["exec"]["command"]
    with gateway.stream(model="chat", simulate={"hang_after_events": 1}):
        hook = node.here.start([*drain, "0"], {})
        with httpx.Client(base_url=gateway.url, trust_env=False, timeout=60) as lasting:
            eventually(lambda: lasting.get("/v1/models").headers.get("connection") == "close")
        assert gateway.chat(model="chat", stream=True, simulate=SLOW_STREAM).text.endswith("data: [DONE]\n\n")
        assert hook.poll() is None
    assert hook.wait(30) == 0


def test_on_valkey_a_standby_is_a_ready_pod_and_takes_over(workspace, provider):
    valkey = Redis(workspace)
    secrets = {"valkey": {"password": workspace.env.pop("SLUICE_STORE_PASSWORD")}}
    sidecar = {"replicas": 2, "valkey": {"url": valkey.url, "password": {"name": "valkey"}}}
    objects = render(workspace, {"policy": two_tiers(provider), "sidecar": sidecar})
    first, second = Node(workspace, objects, secrets), Node(workspace, objects, secrets)
    active = first.run("sluice-sidecar")
    eventually(lambda: first.admin("/readyz").is_success)
    second.run("sluice-sidecar")
    assert not second.admin("/readyz").is_success
    assert active.stop() == 0
    eventually(lambda: second.admin("/readyz").is_success)


def patched_gateway(node: Node, port: int, hosts: list[dict], module: str) -> dict:
    """A bootstrap shaped like an Istio gateway's, with the EnvoyFilter applied as istiod and its agent would."""
    resources, workspace = {"clusters": [], "listeners": []}, node.here.workspace
    extensions = workspace.path("extensions.json")
    for it in node.objects["EnvoyFilter/sluice"]["spec"]["configPatches"]:
        value = json.loads(node.here(json.dumps(it["patch"].get("value"))))
        routes = it.get("match", {}).get("routeConfiguration")
        match it["applyTo"], it["patch"]["operation"]:
            case "CLUSTER", "ADD":
                resources["clusters"].append(value)
            case "LISTENER", "ADD":
                slot = value["filter_chains"][0]["filters"][0]["typed_config"]["http_filters"][0]
                source = slot["config_discovery"]["config_source"]
                assert source.pop("ads") == {}
                source["path_config_source"] = {"path": str(extensions)}
                resources["listeners"].append(value)
            case "EXTENSION_CONFIG", "ADD":
                code = value["typed_config"]["config"]["vm_config"]["code"]
                if remote := code.pop("remote", None):
                    assert (remote["http_uri"]["uri"], remote["sha256"]) == (module, "a" * 64)
                    code["local"] = {"filename": "sluice.wasm"}
                value["@type"] = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"
                extensions.write_text(json.dumps({"resources": [value]}))
            case "VIRTUAL_HOST", "REMOVE" if routes["portNumber"] == port:
                hosts = [host for host in hosts if host["name"] != routes["vhost"]["name"]]
            case "VIRTUAL_HOST", "ADD" if routes["portNumber"] == port:
                hosts = [*hosts, value]
            case other:
                pytest.fail(f"{other} matches nothing")

    manager = {
        "@type": f"{EXTENSIONS}.filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "outbound",
        "use_remote_address": True,
        "route_config": {"virtual_hosts": hosts, "ignore_port_in_host_matching": True},
        "http_filters": [{"name": "router", "typed_config": {"@type": f"{EXTENSIONS}.filters.http.router.v3.Router"}}],
    }
    anywhere = {"socket_address": {"address": "127.0.0.1", "port_value": 0}}
    chain = {"filters": [{"name": "manager", "typed_config": manager}]}
    # As low as Istio's EDGE profile sets it.
    resources["listeners"].append(
        {"name": "gateway", "address": anywhere, "per_connection_buffer_limit_bytes": 32768, "filter_chains": [chain]}
    )
    internal = {"@type": f"{EXTENSIONS}.bootstrap.internal_listener.v3.InternalListener"}
    return {
        "node": {"id": "router", "cluster": "gateway"},
        "admin": {"address": anywhere},
        "bootstrap_extensions": [{"name": "envoy.bootstrap.internal_listener", "typed_config": internal}],
        "static_resources": resources,
    }


def test_a_dedicated_istio_gateway_fails_over(workspace, provider):
    node = Node(workspace, render(workspace, {"mode": "istio", "policy": two_tiers(provider), "keySecrets": ["keys"]}))
    node.run("sluice-sidecar")
    overlay = yaml.safe_load(node.objects["ConfigMap/sluice-gateway"]["data"]["deployment"])["spec"]["template"]["spec"]
    node.initialise(overlay)
    [listener] = node.objects["Gateway/sluice"]["spec"]["listeners"]
    blackhole = {"name": f"blackhole:{listener['port']}", "domains": ["*"]}
    bootstrap = patched_gateway(node, listener["port"], [blackhole], module="")
    gateway = run_envoy(workspace, bootstrap, workers=1, env=node.environment(overlay["containers"][0]))
    eventually(lambda: gateway.http.get("/sluice/ready").is_success)
    assert_fails_over(provider, gateway.chat)


def test_an_attached_istio_gateway_fails_over_and_keeps_its_other_hosts(workspace, provider):
    module = {"url": "oci://registry.example.com/sluice-wasm:1", "sha256": "a" * 64}
    attach = {"selector": {"istio": "ingress"}, "hosts": ["llm.example.com"], "port": 443, "module": module}
    values = {"mode": "istio-attach", "policy": two_tiers(provider), "istio": {"attach": attach}}
    node = Node(workspace, render(workspace, values))
    node.run("sluice-sidecar")
    shop = {
        "name": "shop",
        "domains": ["*"],
        "routes": [{"match": {"prefix": "/"}, "direct_response": {"status": 204}}],
    }
    bootstrap = patched_gateway(node, 443, [shop], module["url"])
    gateway = run_envoy(workspace, bootstrap, workers=1, env=KEYS | node.secrets["sluice-tokens"])
    host = {"host": "llm.example.com:443"}
    eventually(lambda: gateway.http.get("/sluice/ready", headers=host).status_code == 200)
    assert_fails_over(provider, partial(gateway.chat, headers=host))
    assert gateway.chat().status_code == 204
