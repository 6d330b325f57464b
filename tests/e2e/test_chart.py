"""The Helm chart renders the wiring of `sluice envoy`, and refuses values that cannot work."""

import json
import re

import pytest
import yaml

from harness import ROOT, SLUICE
from harness.deploy import CHART, helm_template, render

SIDECAR = {
    "address": "sluice-sidecar.llm.svc:7420",
    "admin_address": "sluice-sidecar.llm.svc:7421",
    "token_env": "SLUICE_SIDECAR_TOKEN",
    "admin_token_env": "SLUICE_ADMIN_TOKEN",
}
MODULE = ["--module", "/var/run/sluice/sluice.wasm"]
SITE = ["--listen", "0.0.0.0", "--metrics-port", 9902]
SMALLEST = {"identity": "none", "providers": {"openai": {"keys": ["OPENAI_API_KEY"]}}}
ATTACH = {"selector": {"istio": "ingress"}, "hosts": ["llm.example.com"], "module": {"path": "/sluice.wasm"}}
KINDS = ["openai", "anthropic", "gemini", "groq", "openrouter", "mistral", "cerebras", "deepseek", "xai", "ollama"]
URLS = [
    "http://10.1.2.3:8000/v1",
    "https://10.1.2.3/v1",
    "https://[fd00::1]:8443",
    "http://vLLM.Models.svc/v1/",
    "https://same.example.com/a",
    "https://same.example.com:443/b",
    "http://same.example.com:443",
]
EXAMPLE = yaml.safe_load((ROOT / "sluice.example.yaml").read_text())
POLICIES = {
    "smallest": SMALLEST,
    "example": EXAMPLE | {"sidecar": {"when_down": "refuse", "max_proxies": 4}},
    "every kind": SMALLEST | {"providers": {kind: {"keys": f"{kind.upper()}_KEY"} for kind in KINDS}},
    "urls": SMALLEST
    | {
        "providers": {
            "own": {"kind": "ollama", "accounts": {f"a{at}": {"url": url} for at, url in enumerate(URLS)}},
            "named": {"kind": "ollama", "accounts": {"a": {"cluster": "theirs"}, "b": {}}},
        }
    },
    "one hop": SMALLEST | {"failover": False, "max_body": 100_000_000, "max_attempts": 1, "idle_timeout": 0},
    "units": SMALLEST
    | {
        "max_body": "1.5 MiB",
        "max_attempts": "7",
        "failover_timeout": "1m 30.5s",
        "idle_timeout": "1d2h",
        "classes": {"night": {"priority": 9, "max_wait": "1h30m250ms"}},
    },
    "short waits": SMALLEST
    | {"classes": {name: {"max_wait": "0"} for name in ("batch", "evaluation", "background")} | {"agent": {}}},
    "nulls": SMALLEST | dict.fromkeys(["failover", "max_body", "jwt_metadata", "sidecar", "signing_key_env"]),
    "jwt and tls": SMALLEST
    | {
        "identity": ["jwt", "none"],
        "jwt_metadata": "Claims",
        "signing_key_env": "A_SIGNING_KEY",
        "sidecar": {"tls": {"server_name": "quota.example.com", "ca_file": "/tls/ca: {{ x }} #.crt"}},
    },
    "numbers and text": {
        "identity": ["principal", "jwt"],
        "providers": {
            "openai": {
                "keys": ["B", "A", "B"],
                "models": {"1e3": {"tpm": 1_000_000, "tpd": 999_999_999_999_999}},
                "prices": {"1e3": {"input": 1.5e-7}},
            }
        },
        "tenants": {"é <&> {{ .Values }} \"'": {"share": 0.3, "match": {"principal": "a\\b\nc: *"}}},
    },
}


@pytest.fixture
def printed(workspace):
    def printed(policy: dict | str, *arguments) -> dict:
        file = workspace.write("sluice.yaml", policy)
        return yaml.safe_load(workspace.sluice("envoy", "-c", file, *MODULE, *arguments).stdout)

    return printed


def with_sidecar(policy: dict) -> dict:
    return policy | {"sidecar": SIDECAR | (policy.get("sidecar") or {})}


def filter_policy(wiring) -> dict:
    """The `StringValue` that holds the filter's policy."""
    if isinstance(wiring, dict) and "vm_config" in wiring:
        return wiring["configuration"]
    children = wiring.values() if isinstance(wiring, dict) else wiring if isinstance(wiring, list) else []
    return next(filter(None, map(filter_policy, children)), None)


def normalised(wiring, printed):
    """Helm passes the policy on as it is written, while `sluice envoy` writes out its short forms."""
    configuration = filter_policy(wiring)
    configuration["value"] = filter_policy(printed(configuration["value"]))["value"]
    return wiring


def bootstrap(objects: dict) -> dict:
    return yaml.safe_load(objects["ConfigMap/sluice-envoy"]["data"]["envoy.yaml"])


def test_the_generated_files_are_not_stale(workspace):
    fresh = workspace.path("chart")
    workspace.sluice("chart", fresh)
    made = {file.relative_to(fresh): file.read_text() for file in fresh.rglob("*.*")}
    kept = {*made, *(file.relative_to(CHART) for file in CHART.glob("templates/wiring/*"))}
    assert {name: (CHART / name).read_text() for name in kept} == made, f"run `{SLUICE} chart`"


def test_the_chart_has_the_programs_version(sluice):
    assert sluice("--version").stdout.split()[1] == yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]


@pytest.mark.parametrize("name", POLICIES)
def test_the_bootstrap_is_what_sluice_envoy_prints(workspace, printed, name):
    logs = name != "units"
    objects = render(workspace, {"policy": POLICIES[name], "gateway": {"accessLog": logs}})
    expected = printed(with_sidecar(POLICIES[name]), *SITE, *([] if logs else ["--no-access-log"]))
    assert filter_policy(bootstrap(objects))["value"] == objects["ConfigMap/sluice-policy"]["data"]["sluice.yaml"]
    assert yaml.safe_dump(normalised(bootstrap(objects), printed)) == yaml.safe_dump(expected)


def test_a_provider_with_its_own_authorities_differs_only_in_its_clusters_name(workspace, printed):
    private = {"kind": "ollama", "url": "https://llm.example.com", "ca_file": "/ca.pem"}
    policy = SMALLEST | {"providers": {"private": private, "public": private | {"ca_file": None}}}
    rendered = bootstrap(render(workspace, {"policy": policy}))
    expected = printed(with_sidecar(policy), *SITE)
    clusters = [json.dumps(it["static_resources"]["clusters"], sort_keys=True) for it in (rendered, expected)]
    assert len({re.sub(r"_443_\w{8}", "_443_HASH", text) for text in clusters}) == 1
    named = json.loads(filter_policy(rendered)["value"])["providers"]["private"]["cluster"]
    assert named == rendered["static_resources"]["clusters"][1]["name"]


def test_the_patches_for_istio_are_the_fragments(workspace, printed):
    policy = POLICIES["example"]
    objects = render(workspace, {"mode": "istio", "policy": policy})
    added = {}
    for it in objects["EnvoyFilter/sluice"]["spec"]["configPatches"]:
        if it["patch"]["operation"] == "ADD":
            added.setdefault(it["applyTo"], []).append(it["patch"]["value"])
    filters = added["LISTENER"][0]["filter_chains"][0]["filters"][0]["typed_config"]["http_filters"]
    filters[:1] = normalised(added["EXTENSION_CONFIG"], printed)

    fragments = printed(with_sidecar(policy) | {"jwt_metadata": "payload"}, "--fragments")
    assert {"listeners": added["LISTENER"], "clusters": added["CLUSTER"]} == fragments["static_resources"]
    assert added["VIRTUAL_HOST"] == fragments["virtual_hosts"]


def test_the_monitoring_objects_hold_the_files_of_monitoring(workspace):
    objects = render(workspace, {"policy": SMALLEST, "monitoring": {"rules": True, "dashboard": True}})
    assert objects["PrometheusRule/sluice"]["spec"] == yaml.safe_load((ROOT / "monitoring/alerts.yaml").read_text())
    dashboard = objects["ConfigMap/sluice-dashboard"]
    assert dashboard["data"] == {"sluice.json": (ROOT / "monitoring/grafana.json").read_text()}
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"


def attached(callers: dict | None = None, **change) -> dict:
    return {"mode": "istio-attach", "istio": {"attach": ATTACH | change, "callers": callers or {}}}


def test_on_a_shared_gateway_strangers_are_denied_only_sluices_hosts(workspace):
    values = attached({"namespaces": ["search"], "ipBlocks": ["10.0.0.0/8"]}, targetPort=8443)
    spec = render(workspace, values | {"policy": SMALLEST})["AuthorizationPolicy/sluice"]["spec"]
    source = {"notNamespaces": ["search"], "notIpBlocks": ["10.0.0.0/8"]}
    operation = {"ports": ["8443"], "hosts": ["llm.example.com", "llm.example.com:*"]}
    assert spec["action"] == "DENY"
    assert spec["rules"] == [{"from": [{"source": source}], "to": [{"operation": operation}]}]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"policy": {}}, "policy.providers is empty"),
        ({"mode": "sidecar"}, "'/mode'"),
        ({"gateway": {"replica": 3}}, "'replica' not allowed"),
        ({"policy": SMALLEST | {"failovr": True}}, "'failovr' not allowed"),
        ({"policy": {"providers": {"openai": {"models": {"gpt-4o": None}}}}}, "models/gpt-4o': got null"),
        ({"policy": {"providers": {"azure": {"keys": "KEY"}}}}, "policy.providers.azure needs a `url`"),
        ({"policy": SMALLEST | {"idle_timeout": "2 hours"}}, "`idle_timeout: 2hours` is not a form"),
        ({"policy": SMALLEST | {"sidecar": {"address": "a:1"}}}, "policy.sidecar.address is set by the chart"),
        ({"sidecar": {"replicas": 2}}, "needs sidecar.valkey.url"),
        ({"sidecar": {"valkey": {"url": "redis://:secret@valkey"}}}, "'/sidecar/valkey/url'"),
        ({"networkPolicy": {"callers": []}}, "'/networkPolicy/callers'"),
        (attached(selector={}), "istio.attach.selector needs"),
        (attached(hosts=[]), "istio.attach.hosts needs"),
        (attached(module={"url": "oci://example.com/sluice-wasm"}), "either `url` and `sha256`, or `path`"),
        (attached(module={"url": "ftp://example.com/a", "sha256": "a" * 64}), "'/istio/attach/module/url'"),
        (attached({"namespaces": ["a"]}), "needs istio.attach.targetPort"),
        (attached({"namespaces": ["a"]}, targetPort=80, hosts=["*.example.com"]), "hosts without `*`"),
    ],
)
def test_values_that_cannot_work_are_refused(workspace, values, message):
    result = helm_template(workspace, {"policy": SMALLEST} | values, check=False)
    assert result.returncode != 0
    assert message in result.stderr
