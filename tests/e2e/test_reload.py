"""A new policy, by ECDS, by LDS and by `sluice up`, keeps counts and running streams. A bad one changes nothing."""

import json

import pytest
import yaml

from harness import MODEL, Up, eventually, run_envoy
from harness.deploy import PATIENT

SLOW_STREAM = {"output_tokens": 160, "event_gap_ms": 100}


def policy(provider, rpd: int, **fields) -> dict:
    models = {MODEL: {"rpd": rpd, "day": "rolling"}, f"version-{rpd}": {}}
    return PATIENT | {"identity": "none", "providers": {"openai": provider.entry(models=models)}, **fields}


class ControlPlane:
    """Sends the filter, or the listener around it, through a file that Envoy watches."""

    def __init__(self, workspace, first: dict, ecds: bool):
        self.workspace, self.file = workspace, workspace.path("resources.json")
        options = ["--port", 0, "--admin-port", 0, "--no-access-log"]
        printed = workspace.sluice("envoy", "-c", workspace.write("sluice.yaml", first), *options).stdout
        bootstrap = yaml.safe_load(printed) | {"node": {"id": "a", "cluster": "a"}}
        listeners, source = bootstrap["static_resources"]["listeners"], {"path_config_source": {"path": str(self.file)}}
        filters = listeners[1]["filter_chains"][0]["filters"][0]["typed_config"]["http_filters"]
        self.filter = filters[0]
        if ecds:
            discovery = {"config_source": source, "type_urls": [self.filter["typed_config"]["@type"]]}
            filters[0] = {"name": "sluice", "config_discovery": discovery}
            self.resource, self.kind = self.filter, "core.v3.TypedExtensionConfig"
        else:
            bootstrap["dynamic_resources"] = {"lds_config": source}
            self.resource, self.kind = listeners.pop(), "listener.v3.Listener"
        self.send(first)
        self.gateway = run_envoy(workspace, bootstrap, workers=1)

    def send(self, policy: dict) -> None:
        self.filter["typed_config"]["config"]["configuration"]["value"] = json.dumps(policy)
        resource = self.resource | {"@type": f"type.googleapis.com/envoy.config.{self.kind}"}
        self.workspace.write("draft.json", json.dumps({"resources": [resource]})).rename(self.file)

    def accepts(self, policy: dict) -> bool:
        def answers() -> tuple[int, int]:
            stats = self.gateway.stats(r"^(listener_manager\.lds|extension_config_discovery\..*)\.update_")
            return tuple(sum(n for name, n in stats.items() if name.endswith(end)) for end in ("success", "rejected"))

        before = answers()
        self.send(policy)
        eventually(lambda: answers() != before, timeout=90)
        return answers()[1] == before[1]


class PolicyFile:
    def __init__(self, workspace, first: dict):
        self.gateway = Up(workspace, first)

    def accepts(self, policy: dict) -> bool:
        return self.gateway.reload(policy).startswith("reloaded")


@pytest.mark.parametrize("way", ["ecds", "lds", "up"])
def test_an_update_keeps_counts_and_streams_and_a_bad_one_is_rejected(workspace, simulator, way):
    provider = simulator()
    first = policy(provider, rpd=4)
    source = PolicyFile(workspace, first) if way == "up" else ControlPlane(workspace, first, ecds=way == "ecds")
    gateway = source.gateway

    assert gateway.chat().status_code == 200
    # The first stream outlasts the update however long that takes, and the second shows that one ends well.
    with gateway.stream(simulate={"hang_after_events": 1}), gateway.stream(simulate=SLOW_STREAM) as stream:
        assert source.accepts(policy(provider, rpd=5))
        assert stream.read().endswith(b"data: [DONE]\n\n")
        # Under LDS, the hop's open connections keep the old listener until they have drained.
        eventually(lambda: "version-5" in gateway.http.get("/v1/models").text, timeout=90)
        assert not source.accepts(policy(provider, rpd=100, default_tenant="nobody"))
        totals = provider.totals()["a"]
        assert (totals["in_flight"], totals["aborted"]["calls"]) == (1, 0)

    assert "unknown tenant `nobody`" in gateway.process.log
    assert [gateway.chat().status_code for _ in range(3)] == [200, 200, 429]
