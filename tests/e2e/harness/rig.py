"""One gateway and one simulator for a whole file, divided into lanes so that its tests do not meet."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import httpx

from harness.gateway import Gateway, Up, plain_envoy
from harness.process import Workspace, eventually
from harness.simulator import Simulator

# `sluice up` as it comes, and the other extreme: one hop, and no sidecar.
WIRINGS = ["two hops", "one hop"]


@dataclass
class Lane:
    """A provider, an account, a model and a tenant, all with the lane's name. The fields add to their policy."""

    kind: str = "openai"
    model: dict = field(default_factory=dict)
    account: dict = field(default_factory=dict)
    provider: dict = field(default_factory=dict)
    tenant: dict = field(default_factory=dict)
    # The path of the provider's URL.
    base_path: str = "/v1"
    # The simulator's account.
    simulated: dict = field(default_factory=dict)


def caller_key(lane: str) -> str:
    return f"sk-caller-{lane}"


def bearer(lane: str) -> dict:
    return {"authorization": f"Bearer {caller_key(lane)}"}


def verdict(response: httpx.Response) -> tuple:
    """A refusal's status, decision, limiter and scope."""
    error = response.json().get("error", {})
    return response.status_code, error.get("gateway_decision"), error.get("limiter"), error.get("scope")


def ran_out(response: httpx.Response) -> tuple:
    """The limiter and scope of a 429 that spared the provider, at once or after waiting for calls to settle."""
    assert verdict(response)[:2] in [(429, "rejected_locally"), (429, "queue_timeout")], response.text
    return verdict(response)[2:]


class Rig:
    def __init__(self, workspace: Workspace, lanes: dict[str, Lane], wiring=WIRINGS[0], env=None, **policy):
        self.simulator = Simulator(workspace, {name: lane.simulated for name, lane in lanes.items()})
        self.policy = {
            "providers": {name: self._provider(name, lane) for name, lane in lanes.items()},
            "tenants": {name: _tenant(name, lane) for name, lane in lanes.items()},
            "failover": wiring == WIRINGS[0],
            **policy,
        }
        start = Up if self.policy["failover"] else plain_envoy
        self.gateway: Gateway = start(workspace, self.policy, env=env)
        self.url, self.http = self.gateway.url, self.gateway.http

    def _provider(self, name: str, lane: Lane) -> dict:
        entry = self.simulator.entry({name: {"models": {name: lane.model}, **lane.account}}, kind=lane.kind)
        return entry | {"url": self.simulator.url + lane.base_path} | lane.provider

    def chat(self, lane: str, prompt="Hello", **fields) -> httpx.Response:
        return self.gateway.chat(prompt, key=caller_key(lane), **{"model": lane, **fields})

    def stream(self, lane: str, prompt="Hello", **fields):
        return self.gateway.stream(prompt, key=caller_key(lane), model=lane, **fields)

    def post(self, lane: str, path: str, headers: dict | None = None, **arguments) -> httpx.Response:
        return self.http.post(path, headers=bearer(lane) | (headers or {}), **arguments)

    def received(self, lane: str) -> list[dict]:
        """The lane's part of the last requests that the provider got."""
        return [request for request in self.simulator.requests() if request["account"] == lane]

    def totals(self, lane: str) -> dict:
        return self.simulator.totals()[lane]

    def logged(self, lane: str, count: int = 1) -> list[dict]:
        """The filter's part of the lane's lines in the access log, once there are so many."""
        return self._logged(lambda line: line.get("tenant") == lane, count)

    def line(self, response) -> dict:
        """The filter's part of a reply's line in the access log."""
        return self._logged(lambda line: line["trace_id"] == response.headers["x-sluice-trace-id"], 1)[-1]

    def _logged(self, is_wanted: Callable[[dict], bool], count: int) -> list[dict]:
        def enough():
            lines = [entry["sluice"] for entry in self.gateway.access_log() if entry["sluice"]]
            lines = list(filter(is_wanted, lines))
            return len(lines) >= count and lines

        return eventually(enough)


def _tenant(name: str, lane: Lane) -> dict:
    return {"api_keys": {"main": {"sha256": hashlib.sha256(caller_key(name).encode()).hexdigest()}}, **lane.tenant}
