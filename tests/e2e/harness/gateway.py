"""A gateway under test: `sluice up`, or plain Envoy on what `sluice envoy` prints."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx
import yaml

from harness.process import ENVOY, SLUICE, Process, Workspace, as_text, eventually

MODEL = "gpt-4o-mini"


@dataclass(frozen=True)
class Key:
    secret: str
    sha256: str
    # The value of a tenant's or team's `api_keys`.
    entry: dict


def new_key(name: str = "default", **fields) -> Key:
    secret = f"sk-sluice-{secrets.token_urlsafe(32)}"
    sha256 = hashlib.sha256(secret.encode()).hexdigest()
    return Key(secret, sha256, {name: {"sha256": sha256, **fields}})


def chat_body(prompt: str = "Hello", **fields) -> dict:
    return {"model": MODEL, "messages": [{"role": "user", "content": prompt}], **fields}


def events(response: httpx.Response) -> list[dict]:
    """The JSON events of a stream that was read to its end."""
    return [json.loads(data) for data in re.findall(r"^data: (\{.*)", response.text, re.MULTILINE)]


class Gateway:
    def __init__(self, workspace: Workspace, process: Process, url: str, admin_url: str, access_log: Path):
        self.process, self.url, self.admin_url, self.access_log_path = process, url, admin_url, access_log
        # A new connection for each request spreads them over the workers.
        options = {"trust_env": False, "timeout": 60, "limits": httpx.Limits(max_keepalive_connections=0)}
        self.http = workspace.enter_context(httpx.Client(base_url=url, **options))
        self.admin = workspace.enter_context(httpx.Client(base_url=admin_url, **options))

    def chat(self, prompt: str = "Hello", *, key: str | None = None, headers: dict | None = None, **fields):
        """One chat call, read to its end. `fields` go into the body: `model`, `stream`, `simulate`."""
        return self.http.post("/v1/chat/completions", json=chat_body(prompt, **fields), headers=_with(key, headers))

    def stream(self, prompt: str = "Hello", *, key: str | None = None, headers: dict | None = None, **fields):
        """A streamed chat call for a `with` block. Leaving it early hangs up."""
        body = chat_body(prompt, stream=True, **fields)
        return self.http.stream("POST", "/v1/chat/completions", json=body, headers=_with(key, headers))

    def flow(self, *keys: str, **fields) -> dict:
        """Traffic to this gateway, for `run_load`."""
        return {"targets": [{"url": f"{self.url}/v1"}], "keys": keys, "model": MODEL, **fields}

    def stats(self, pattern: str = "") -> dict[str, int]:
        """Envoy's counters and gauges whose names match."""
        text = self.admin.get("/stats", params={"filter": pattern}).text
        return {name: int(value) for name, value in re.findall(r"^(.+): (\d+)$", text, re.MULTILINE)}

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the Prometheus series with this name and these labels."""
        series = re.findall(rf"^{name}\{{(.*)\}} (\S+)$", self.admin.get("/stats/prometheus").text, re.MULTILINE)
        wanted = labels.items()
        return sum(float(value) for has, value in series if wanted <= set(re.findall(r'(\w+)="(.*?)"', has)))

    def access_log(self, at_least: int = 1) -> list[dict]:
        """One entry for each attempt, once so many are written. The filter's part is under `sluice`."""
        eventually(lambda: self.access_log_path.read_bytes().count(b"\n") >= at_least)
        return [json.loads(line) for line in self.access_log_path.read_bytes().split(b"\n")[:-1]]


class Up(Gateway):
    """`sluice up`. `links` holds the addresses that it printed, by name."""

    def __init__(self, workspace: Workspace, policy: dict | str, *arguments, workers=2, data=None, drain=0, env=None):
        self.policy_path, access_log = workspace.write("sluice.yaml", policy), workspace.path("access.log")
        self.data = data or workspace.path("data")
        options = ["--port", 0, "--workers", workers, "--data", self.data, "--drain", drain, "--access-log", access_log]
        process = workspace.start(SLUICE, "up", "-c", self.policy_path, *options, *arguments, env=env)
        process.until_logged(r"(?m)^envoy admin .*\n")
        self.links = dict(re.findall(r"^([a-z ]+?) +(http://\S+)$", process.log, re.MULTILINE))
        super().__init__(workspace, process, self.links["gateway"], self.links["envoy admin"], access_log)

    def reload(self, policy: dict | str) -> str:
        """Rewrites the policy file, and gives the verdict: a line that starts with `reloaded` or `not reloaded`."""
        since = len(self.process.log)
        self.policy_path.write_text(as_text(policy))
        return self.process.until_logged(r"(?m)^((not )?reloaded.*)\n", since)[1]


def plain_envoy(
    workspace: Workspace, policy: dict | str, *, edit: Callable[[dict], None] | None = None, workers=2, env=None
) -> Gateway:
    """Envoy on the bootstrap of `sluice envoy`, which `edit` may change in place."""
    access_log = workspace.path("access.log")
    options = ["--port", 0, "--admin-port", 0, "--access-log", access_log]
    bootstrap = workspace.sluice("envoy", "-c", workspace.write("sluice.yaml", policy), *options, env=env).stdout
    if edit:
        bootstrap = yaml.safe_load(bootstrap)
        edit(bootstrap)
    return run_envoy(workspace, bootstrap, access_log=access_log, workers=workers, env=env)


def run_envoy(workspace: Workspace, bootstrap: dict | str, *, access_log=None, workers=2, env=None) -> Gateway:
    """Envoy on any bootstrap, with the module at `sluice.wasm`. The gateway is the first listener with a port."""
    if not (workspace.folder / "sluice.wasm").exists():
        workspace.sluice("module")
    admin_file = workspace.write("admin-address", "")
    process = workspace.start(
        ENVOY,
        *["--config-path", workspace.write("envoy.yaml", bootstrap), "--admin-address-path", admin_file],
        *["--concurrency", workers, "--disable-hot-restart", "--file-flush-interval-msec", 50],
        *["--log-level", "warn", "--component-log-level", "wasm:info"],
        env=env,
    )
    admin_url = f"http://{process.until(admin_file.read_text)}"
    with httpx.Client(base_url=admin_url, trust_env=False, timeout=90) as admin:
        process.until(lambda: "workers_started: 1" in admin.get("/stats?filter=workers_started").text)
        port = re.search(r"::[\d.]+:(\d+)$", admin.get("/listeners").text, re.MULTILINE)[1]
    return Gateway(workspace, process, f"http://127.0.0.1:{port}", admin_url, access_log)


def _with(key: str | None, headers: dict | None) -> dict:
    return ({"authorization": f"Bearer {key}"} if key else {}) | (headers or {})
