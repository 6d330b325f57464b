"""`helm install`, `upgrade` and `uninstall` against a real API server with Istio's and the Gateway API's CRDs."""

import json
import os

import pytest
import yaml

from harness import ROOT
from harness.deploy import CHART
from harness.kubernetes import CRDS, Cluster

POLICY = yaml.safe_load((ROOT / "sluice.example.yaml").read_text()) | {"sidecar": None}
MODULE = {"url": "oci://registry.example.com/sluice-wasm:1", "sha256": "a" * 64}
POD = {
    "labels": {"team": "ai"},
    "annotations": {"note": "true"},
    "spec": {"nodeSelector": {"pool": "a"}, "volumes": [{"name": "ca", "configMap": {"name": "ca"}}]},
    "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
}
ATTACH = {"selector": {"istio": "ingress"}, "hosts": ["llm.example.com"], "targetPort": 8080, "module": MODULE}
MUTUAL = {"protocol": "HTTPS", "tls": {"options": {"gateway.istio.io/tls-terminate-mode": "ISTIO_MUTUAL"}}}
EVERYTHING = {
    "policy": POLICY | {"max_attempts": 2},
    "keySecrets": ["openai", "others"],
    "imagePullSecrets": [{"name": "registry"}],
    "gateway": {"pod": POD, "service": {"annotations": {"note": "1"}}},
    "istio": {"attach": ATTACH, "listener": MUTUAL, "callers": {"namespaces": ["a"], "ipBlocks": ["10.0.0.0/8"]}},
    "sidecar": {"replicas": 3, "valkey": {"url": "redis://valkey", "password": {"name": "valkey"}}, "pod": POD},
    "monitoring": {"podMonitors": True, "rules": True, "dashboard": True, "labels": {"release": "prometheus"}},
}
LISTS = {
    "api/v1": ["configmaps", "services", "secrets", "persistentvolumeclaims"],
    "apis/apps/v1": ["deployments"],
    "apis/batch/v1": ["jobs"],
    "apis/policy/v1": ["poddisruptionbudgets"],
    "apis/networking.k8s.io/v1": ["networkpolicies"],
    "apis/networking.istio.io/v1alpha3": ["envoyfilters"],
    "apis/security.istio.io/v1": ["authorizationpolicies"],
    "apis/gateway.networking.k8s.io/v1": ["gateways"],
    "apis/monitoring.coreos.com/v1": ["podmonitors", "prometheusrules"],
}
PROTECTED = {"networkpolicies/sluice", "poddisruptionbudgets/sluice"}
ISTIO = {"envoyfilters/sluice", "authorizationpolicies/sluice"}
OF_THE_GATEWAY = {
    "envoy": PROTECTED | {"deployments/sluice", "services/sluice"},
    "istio": PROTECTED | ISTIO | {"gateways/sluice"},
    "istio-attach": ISTIO,
}


@pytest.fixture(scope="module")
def cluster(shared):
    if not CRDS.exists() and "CI" not in os.environ:
        pytest.skip(f"there are no CRDs at {CRDS}: set SLUICE_CRDS to a folder with Istio's and the Gateway API's")
    cluster = Cluster(shared)
    cluster.define(
        "envoyfilters.networking.istio.io",
        "authorizationpolicies.security.istio.io",
        "gateways.gateway.networking.k8s.io",
    )
    for kind in ("PodMonitor", "PrometheusRule"):
        cluster.define_unchecked("monitoring.coreos.com", kind)
    return cluster


class Release:
    def __init__(self, cluster: Cluster, namespace: str):
        self.cluster, self.namespace = cluster, namespace
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.create("/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})

    def apply(self, verb: str, values: dict, fails: bool = False) -> str:
        file = self.cluster.workspace.write("values.yaml", values)
        helm = self.cluster.helm(self.namespace, verb, "sluice", CHART, "--values", file)
        assert (helm.returncode != 0) == fails, helm.log
        return helm.log

    def objects(self) -> dict[str, dict]:
        return {
            f"{plural}/{it['metadata']['name']}": it
            for api, plurals in LISTS.items()
            for plural in plurals
            for it in self.cluster.get(f"/{api}/namespaces/{self.namespace}/{plural}")["items"]
            if it.get("type") != "helm.sh/release.v1"
        }

    def assert_restricted(self, template: dict) -> None:
        """The namespace admits only pods that meet the strictest Pod Security Standard."""
        pod = {"metadata": template["metadata"] | {"name": "pod"}, "spec": template["spec"]}
        self.cluster.create(f"/api/v1/namespaces/{self.namespace}/pods", pod, dryRun="All")
        containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        assert all(it["securityContext"]["readOnlyRootFilesystem"] and it["resources"] for it in containers)

    def merged_into_istios_deployment(self, overlay: str) -> dict:
        confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True}
        confined |= {"readOnlyRootFilesystem": True, "seccompProfile": {"type": "RuntimeDefault"}}
        proxy = {"name": "istio-proxy", "image": "proxyv2", "securityContext": confined}
        labels = {"gateway.networking.k8s.io/gateway-name": "sluice"}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [proxy]}}
        path = f"/apis/apps/v1/namespaces/{self.namespace}/deployments"
        spec = {"selector": {"matchLabels": labels}, "template": template}
        self.cluster.create(path, {"metadata": {"name": "sluice-istio"}, "spec": spec})
        merged = self.cluster.http.patch(
            f"{path}/sluice-istio?fieldValidation=Strict",
            content=json.dumps(yaml.safe_load(overlay)),
            headers={"content-type": "application/strategic-merge-patch+json"},
        )
        assert merged.is_success, merged.text
        self.cluster.http.delete(f"{path}/sluice-istio").raise_for_status()
        return merged.json()


@pytest.mark.parametrize("mode", OF_THE_GATEWAY)
def test_a_release_is_installed_upgraded_and_uninstalled(cluster, mode):
    release = Release(cluster, mode)
    release.apply("install", {"mode": mode, "policy": POLICY, "istio": {"attach": ATTACH}})
    installed = release.objects()
    release.apply("upgrade", EVERYTHING | {"mode": mode})
    upgraded = release.objects()

    assert upgraded.keys() & set().union(*OF_THE_GATEWAY.values()) == OF_THE_GATEWAY[mode]
    assert upgraded["secrets/sluice-tokens"]["data"] == installed["secrets/sluice-tokens"]["data"]
    assert upgraded["deployments/sluice-sidecar"]["spec"]["replicas"] == 3
    assert {it["spec"]["type"] for name, it in upgraded.items() if name.startswith("services/")} == {"ClusterIP"}
    deployments = [it for objects in (installed, upgraded) for name, it in objects.items() if "deployments/" in name]
    if mode == "istio":
        deployments += [
            release.merged_into_istios_deployment(upgraded["configmaps/sluice-gateway"]["data"]["deployment"])
        ]
    for deployment in deployments:
        release.assert_restricted(deployment["spec"]["template"])

    assert cluster.helm(mode, "uninstall", "sluice").returncode == 0
    assert [*release.objects()] == ["persistentvolumeclaims/sluice-sidecar"]


def test_a_new_policy_replaces_only_the_gateways_pods_and_a_bad_one_nothing(cluster):
    def generations() -> list[int]:
        objects = release.objects()
        return [objects[f"deployments/{name}"]["metadata"]["generation"] for name in ("sluice", "sluice-sidecar")]

    release = Release(cluster, "policies")
    release.apply("install", {"policy": POLICY})
    release.apply("upgrade", {"policy": POLICY | {"max_attempts": 2}})
    assert generations() == [2, 1]
    log = release.apply("upgrade", {"policy": POLICY | {"default_tenant": "nobody"}}, fails=True)
    assert "pre-upgrade hooks failed" in log
    assert generations() == [2, 1]
    assert "nobody" not in release.objects()["configmaps/sluice-policy"]["data"]["sluice.yaml"]
