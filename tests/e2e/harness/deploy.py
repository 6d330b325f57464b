"""The deployment tools, and containers run as plain processes."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import httpx
import yaml

from harness.fleet import lasting_port
from harness.gateway import Gateway
from harness.process import ENVOY, ROOT, SLUICE, Process, Workspace
from harness.simulator import Simulator

CHART = ROOT / "charts/sluice"
# On a busy machine, a lease from the sidecar can take longer than the default wait.
PATIENT = {"classes": {"interactive": {"max_wait": "20s"}}}
PORTS = (7420, 7421, 8000, 8080, 9901, 9902)


def tool(name: str) -> str:
    found = shutil.which(name, path=f"{ROOT}/.tools/deploy/bin:{os.environ['PATH']}")
    assert found, f"{name} is missing: scripts/test installs it"
    return found


def run(workspace: Workspace, *command, env: dict | None = None, check: bool = True):
    env = workspace.env | {"HOME": str(workspace.folder)} | (env or {})
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, cwd=workspace.folder, env=env)
    assert result.returncode == 0 or not check, result.stderr
    return result


def helm_template(workspace: Workspace, values: dict, chart: Path = CHART, check: bool = True):
    # As JSON, since PyYAML leaves text such as 1e3 unquoted, which Helm reads as a number.
    options = ["--namespace", "llm", "--values", workspace.write("values.yaml", json.dumps(values))]
    return run(workspace, tool("helm"), "template", "sluice", chart, *options, check=check)


def render(workspace: Workspace, values: dict, chart: Path = CHART) -> dict[str, dict]:
    """The chart's objects, by `KIND/NAME`."""
    objects = yaml.load_all(helm_template(workspace, values, chart).stdout, yaml.CSafeLoader)
    return {f"{it['kind']}/{it['metadata']['name']}": it for it in objects if it}


class Loopback:
    """Moves what is written for containers to this machine: their hosts to loopback, their ports to free ones, and
    their folders into the workspace."""

    def __init__(self, workspace: Workspace, hosts: str):
        self.workspace, self.hosts, self.root = workspace, hosts, workspace.path("root")
        self.ports = {port: lasting_port() for port in PORTS}

    def __call__(self, text: str) -> str:
        text = re.sub(self.hosts, "localhost", text.replace("0.0.0.0", "127.0.0.1"))
        text = re.sub(rf"\b({'|'.join(map(str, PORTS))})\b", lambda port: str(self.ports[int(port[0])]), text)
        return re.sub(r"/(etc|var/lib|var/run)/sluice\b", lambda folder: f"{self.root}{folder[0]}", text)

    def url(self, port: int) -> str:
        return f"http://127.0.0.1:{self.ports[port]}"

    def write(self, path: str, text: str) -> None:
        Path(self(path)).parent.mkdir(parents=True, exist_ok=True)
        Path(self(path)).write_text(self(text))

    def start(self, command: list[str], env: dict[str, str]) -> Process:
        program, *arguments = map(self, command)
        env = {name: self(value) for name, value in env.items()} | {"PATH": f"{SLUICE.parent}:{os.environ['PATH']}"}
        return self.workspace.start({"envoy": ENVOY, "sluice": SLUICE}.get(program, program), *arguments, env=env)

    def gateway(self, envoy: Process) -> Gateway:
        envoy.until(lambda: answers(f"{self.url(8080)}/sluice/ready"))
        return Gateway(self.workspace, envoy, self.url(8080), self.url(9901), None)


def answers(url: str, **options) -> bool:
    try:
        return httpx.get(url, trust_env=False, timeout=60, **options).is_success
    except httpx.TransportError:
        return False


def two_tiers(provider: Simulator, **fields) -> dict:
    """A policy whose model `chat` goes to the account `first`, and fails over to `second`."""
    accounts = {name: {"keys": [provider.variable(name)]} for name in ("first", "second")}
    tiers = [{"target": "openai/gpt-4o-mini", "account": name, "tier": at} for at, name in enumerate(accounts, 1)]
    providers = {"openai": {"url": f"{provider.url}/v1", "accounts": accounts}}
    return PATIENT | {"identity": "none", "providers": providers, "profiles": {"chat": {"targets": tiers}}, **fields}


def assert_fails_over(provider: Simulator, call: Callable[..., httpx.Response]) -> None:
    """`call` is like `Gateway.chat`. The body is above Envoy's default buffer, which would silently not be retried."""
    provider.fault("first", times=1, reply={"status": 503})
    response = call("word " * 300_000, model="chat")
    assert response.status_code == 200, response.text
    assert [request["account"] for request in provider.requests()[-2:]] == ["first", "second"]
