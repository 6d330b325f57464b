"""The metrics of Envoy and the sidecar, and the rules and the Grafana dashboard that read them."""

import json
import re
import subprocess
from collections import defaultdict

import yaml

from harness import ROOT, eventually
from harness.admin import HOSTILE, BusyGateway

MONITORING = ROOT / "monitoring"
RULES = [
    rule for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"] for rule in group["rules"]
]
GRAFANA = json.loads((MONITORING / "grafana.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in GRAFANA["panels"] for target in panel.get("targets", [])]
QUOTED = r'"(?:[^"\\]|\\.)*"'


def promtool(*arguments, stdin: str = "") -> None:
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def series(text: str) -> list[tuple[str, dict[str, str], float]]:
    lines = re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", text, re.MULTILINE)
    labels = rf"(\w+)=({QUOTED})"
    return [(name, {k: json.loads(v) for k, v in re.findall(labels, has)}, float(value)) for name, has, value in lines]


def names_in(query: str) -> tuple[set[str], set[str]]:
    """The metrics and the labels of a PromQL query."""
    query = re.sub(rf"{QUOTED}|\[.*?\]", "", query)
    lists = r"\{.*?\}|\bby \(.*?\)"
    labels = set(re.findall(r"\w+", " ".join(re.findall(lists, query)))) - {"by"}
    words = re.findall(r"\b[a-z][\w:]*\b(?!\s*\()", re.sub(lists, "", query))
    return set(words) - {"and", "or", "offset"}, labels


def test_the_rules_fire_when_they_should_and_every_query_parses(workspace):
    promtool("check", "rules", MONITORING / "alerts.yaml")
    promtool("test", "rules", MONITORING / "alerts_test.yaml")
    tested = re.findall(r'alertname="(\w+)"', (MONITORING / "alerts_test.yaml").read_text())
    assert set(tested) == {rule["alert"] for rule in RULES if "alert" in rule}

    queries = [query.replace("$__rate_interval", "1m") for query in PANEL_QUERIES]
    rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(queries)]
    promtool("check", "rules", workspace.write("panels.yaml", {"groups": [{"name": "panels", "rules": rules}]}))


def test_every_query_names_metrics_and_labels_that_a_real_run_exports(workspace):
    busy = BusyGateway(workspace)
    busy.overload()
    sent = busy.api.requests()
    eventually(lambda: busy.gateway.metric("sluice_requests_total") == sent)
    # Envoy shows a histogram from its next flush of statistics.
    eventually(lambda: busy.gateway.metric("sluice_wait_milliseconds_count"))

    text = busy.api.holder("prometheus", "viewer").http.get("/metrics").raise_for_status().text
    promtool("check", "metrics", stdin=text)
    fleet = series(text)
    requests = [(labels["tenant"], value) for name, labels, value in fleet if name == "sluice_fleet_requests_total"]
    assert sum(value for _, value in requests) == sent
    assert {tenant for tenant, _ in requests} == {"search", "support", "indexer", HOSTILE}
    assert ("sluice_fleet_benched_keys", {"scope": "account/openai/old"}, 1) in fleet
    assert ("sluice_fleet_cooling", {"scope": "model/openai/spare/gpt-4o"}, 1) in fleet
    assert ("sluice_fleet_limit", {"scope": "tenant/support", "limiter": "usd_per_day"}, 50) in fleet

    exported = defaultdict(set)
    for name, labels, _ in fleet + series(busy.gateway.admin.get("/stats/prometheus").text):
        exported[name] |= set(labels)
    exported |= {rule["record"]: names_in(rule["expr"])[1] for rule in RULES if "record" in rule}
    for query in PANEL_QUERIES + [rule["expr"] for rule in RULES]:
        metrics, labels = names_in(query)
        assert metrics, query
        assert all(metric in exported and labels <= exported[metric] for metric in metrics), query
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", GRAFANA["templating"]["list"][1]["query"]).groups()
    assert label in exported[metric]
