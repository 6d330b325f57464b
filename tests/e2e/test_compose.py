"""docker-compose.yml: Compose reads it, and its services run as plain processes."""

import json
import re
from pathlib import Path

import httpx
import pytest
import yaml

from harness import ROOT, eventually
from harness.deploy import Loopback, answers, run, tool

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def configuration(workspace, *options) -> dict:
    # A developer's own .env must not reach a test.
    options = ["--file", ROOT / "docker-compose.yml", "--env-file", workspace.write("env", ""), *options]
    arguments = ["config", "--format", "json", "--no-env-resolution"]
    return json.loads(run(workspace, tool("docker-compose"), *options, *arguments).stdout)


def mounted_files(service: dict) -> dict[str, Path]:
    return {it["target"]: Path(it["source"]) for it in service.get("volumes", []) if it["type"] == "bind"}


@pytest.fixture(scope="module")
def full(shared):
    return configuration(shared, "--profile", "full")


def test_the_profile_adds_the_store_and_monitoring(workspace, full):
    added = full["services"].keys() - configuration(workspace)["services"].keys()
    assert added == {"valkey", "prometheus", "grafana"}


def test_every_mounted_file_exists_and_every_port_is_on_loopback(full):
    services = full["services"].values()
    files = [file for service in services for file in mounted_files(service).values()]
    files += [Path(it["build"]["context"], it["build"]["dockerfile"]) for it in services if "build" in it]
    assert [file for file in files if not file.is_file()] == []
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_the_image_is_built_with_the_projects_rust():
    version = re.search(r'rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text())[1]
    assert f"FROM rust:{version}-" in DOCKERFILE


def test_the_services_serve_fail_over_and_can_be_scraped(workspace, full):
    here = Loopback(workspace, r"\b(provider|sidecar|envoy)(?=:\d{4})")
    Path(here("/var/lib/sluice")).mkdir(parents=True)

    def start(name: str):
        service = full["services"][name]
        for target, source in mounted_files(service).items():
            here.write(target, source.read_text())
        entrypoint = service.get("entrypoint") or json.loads(re.search(r"ENTRYPOINT (.*)", DOCKERFILE)[1])
        return here.start(entrypoint + service["command"], service.get("environment", {}))

    assert start("render").wait(60) == 0
    start("provider").until_logged("http://")
    start("sidecar").until_logged("dashboard")
    gateway = here.gateway(start("envoy"))
    gateway.http.headers["x-sluice-class"] = "agent"
    assert gateway.chat().status_code == 200

    with httpx.Client(base_url=f"{here.url(8000)}/_sim", trust_env=False, timeout=60) as provider:
        for account in ("small", "large"):
            provider.put(f"/accounts/{account}/fault", json={"times": 1, "reply": {"status": 503}}).raise_for_status()
        before = len(provider.get("/requests").json())
        gateway.chat()
        assert {it["account"] for it in provider.get("/requests").json()[before:]} == {"small", "large"}

    assert answers(here.url(7421))
    prometheus = full["services"]["prometheus"]
    files = {it["target"]: full["configs"][it["source"]]["content"] for it in prometheus["configs"]}
    settings = yaml.safe_load(mounted_files(prometheus)["/etc/prometheus/prometheus.yml"].read_text())
    assert {f"/etc/prometheus/{name}" for name in settings["rule_files"]} <= mounted_files(prometheus).keys()
    for job in settings["scrape_configs"]:
        token = files[job["authorization"]["credentials_file"]] if "authorization" in job else None
        url = here(f"http://{job['static_configs'][0]['targets'][0]}{job['metrics_path']}")
        with httpx.Client(trust_env=False, headers={"authorization": f"Bearer {token}"} if token else {}) as scraper:
            eventually(lambda url=url: "\nsluice_" in scraper.get(url).text)
