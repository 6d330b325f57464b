"""The gateways that are compared. Each is real processes on loopback, with one worker."""

import hashlib
import json
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from harness import ENVOY, SLUICE, free_port

YARDSTICK = Path(os.environ["YARDSTICK"])
PLENTY = {"rpm": 10**12, "tpm": 10**12}
TYPES = "type.googleapis.com/envoy.extensions"


@dataclass
class Side:
    port: int
    pid: int
    # The embedded sidecar's process.
    sidecar: int | None = None


def cpu_seconds(pid):
    """Of all its threads, from the scheduler's own count."""
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def resident_bytes(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def key(tenant, number=0):
    return f"sk-sluice-bench-{tenant}-{number}-0123456789abcdef"


def listening(process, port):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process.until(accepts, 300)
    return port


def envoy(workspace, provider_port, yardstick=None, workers=1, hops=1):
    """Envoy as a plain proxy, with one of the yardstick's filters or none. A second hop is an internal listener."""
    port = free_port()
    loopback = lambda port: {"socket_address": {"address": "127.0.0.1", "port_value": port}}  # noqa: E731
    filters = [_wasm(yardstick)] if yardstick else []
    listeners = [_listener("provider", filters) | {"address": loopback(port)}]
    clusters = [_cluster("provider", loopback(provider_port))]
    if hops == 2:
        inner = _listener("provider", filters) | {"name": "hop", "internal_listener": {}}
        listeners = [_listener("hop", []) | {"address": loopback(port)}, inner]
        clusters.append(_cluster("hop", {"envoy_internal_address": {"server_listener_name": "hop"}}))
    internal = {"name": "hop", "typed_config": {"@type": f"{TYPES}.bootstrap.internal_listener.v3.InternalListener"}}
    bootstrap = {"bootstrap_extensions": [internal], "static_resources": {"listeners": listeners, "clusters": clusters}}
    options = ["--concurrency", workers, "--disable-hot-restart", "-l", "warn"]
    process = workspace.start(ENVOY, "-c", workspace.write("envoy.yaml", bootstrap), *options)
    return Side(listening(process, port), process.pid)


def _wasm(yardstick):
    config = {
        "allow_on_headers_stop_iteration": True,
        "configuration": {"@type": "type.googleapis.com/google.protobuf.StringValue", "value": yardstick},
        "vm_config": {"runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": str(YARDSTICK)}}},
    }
    return {"name": "wasm", "typed_config": {"@type": f"{TYPES}.filters.http.wasm.v3.Wasm", "config": config}}


def _listener(cluster, filters):
    router = {"name": "router", "typed_config": {"@type": f"{TYPES}.filters.http.router.v3.Router"}}
    route = {"match": {"prefix": "/"}, "route": {"cluster": cluster, "timeout": "0s"}}
    manager = {
        "@type": f"{TYPES}.filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": cluster,
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        "http_filters": [*filters, router],
    }
    chain = {"filters": [{"name": "http", "typed_config": manager}]}
    return {"per_connection_buffer_limit_bytes": 33 << 20, "filter_chains": [chain]}


def _cluster(name, address):
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": address}}]}]
    return {"name": name, "load_assignment": {"cluster_name": name, "endpoints": endpoints}}


def policy(provider_port, *, failover=True, tenants=1, keys=1, accounts=1):
    """Every tenant has a share and limits, and so has every account's model."""
    url = f"http://127.0.0.1:{provider_port}"

    def provider(path, models, count=1):
        account = {"keys": ["PROVIDER_KEY"], "models": models}
        return {"url": url + path, "accounts": {f"a{number}": account for number in range(count)}}

    def tenant(name):
        digests = {f"k{n}": {"sha256": hashlib.sha256(key(name, n).encode()).hexdigest()} for n in range(keys)}
        return {"share": 0.5 / tenants, "limits": PLENTY, "api_keys": digests}

    return {
        "failover": failover,
        "providers": {
            "openai": provider("/v1", {"gpt-4o-mini": PLENTY}, accounts),
            "scarce": provider("/v1", {"scarce": {"concurrency": 1}}) | {"kind": "openai"},
            "anthropic": provider("", {"claude-sonnet-4-5": PLENTY}),
            "gemini": provider("", {"gemini-2.5-flash": PLENTY}),
        },
        "classes": {"batch": {"queue": {"max_requests": 20_000}}},
        "tenants": {f"t{name}": tenant(name) for name in range(tenants)},
    }


def sluice(workspace, policy, workers=1, logs=False):
    """`sluice up`, with its sidecar and metrics."""
    file, data = workspace.write("sluice.json", json.dumps(policy)), workspace.path("data")
    options = ["--port", 0, "--workers", workers, "--data", data, "--drain", 0]
    options += ["--access-log", workspace.path("access.log")] if logs else []
    process = workspace.start(SLUICE, "up", "-c", file, *options, env={"PROVIDER_KEY": "sk-provider"})
    port = int(process.until_logged(r"gateway +http://[\d.]+:(\d+)")[1])
    (child,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return Side(port, int(child), process.pid)
