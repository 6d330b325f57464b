"""A real API server on loopback. No controller runs, so no pod is ever made."""

import os
import re
import secrets
import ssl
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx

from harness.deploy import answers, tool
from harness.fleet import lasting_port, self_signed
from harness.process import ROOT, Process, Workspace, as_text, eventually

CRDS = Path(os.environ.get("SLUICE_CRDS") or ROOT.parent / "shared/crds")
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
YAML = {"content-type": "application/yaml"}


class Cluster:
    def __init__(self, workspace: Workspace):
        self.workspace = workspace
        etcd, peer = (f"http://127.0.0.1:{lasting_port()}" for _ in range(2))
        workspace.start(
            tool("etcd"),
            *[f"--{option}-client-urls={etcd}" for option in ("listen", "advertise")],
            *[f"--{option}-peer-urls={peer}" for option in ("listen", "initial-advertise")],
            *[f"--initial-cluster=default={peer}", f"--data-dir={workspace.path('etcd')}", "--election-timeout=500"],
        )
        port, token, tls = lasting_port(), secrets.token_hex(16), self_signed(workspace)
        url = f"https://127.0.0.1:{port}"
        options = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": tls["cert_file"],
            "tls-private-key-file": tls["key_file"],
            "service-cluster-ip-range": "10.0.0.0/24",
            "service-account-issuer": url,
            "service-account-key-file": tls["cert_file"],
            "service-account-signing-key-file": tls["key_file"],
            "token-auth-file": workspace.write("tokens.csv", f"{token},admin,admin,system:masters"),
            "authorization-mode": "RBAC",
            "disable-admission-plugins": "ServiceAccount",
        }
        server = workspace.start(tool("kube-apiserver"), *(f"--{name}={value}" for name, value in options.items()))
        # It takes seconds to stop by itself.
        workspace.callback(server.kill)
        access = {"verify": ssl.create_default_context(cafile=tls["ca_file"])}
        access["headers"] = {"authorization": f"Bearer {token}"}
        server.until(lambda: answers(f"{url}/readyz", **access))
        self.http = workspace.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60, **access))
        self.kubeconfig = workspace.write(
            "kubeconfig",
            {
                "current-context": "test",
                "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": tls["ca_file"]}}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            },
        )

    def get(self, path: str) -> dict:
        return self.http.get(path).raise_for_status().json()

    def create(self, path: str, manifest: dict | str, **parameters) -> httpx.Response:
        parameters["fieldValidation"] = "Strict"
        response = self.http.post(path, content=as_text(manifest), headers=YAML, params=parameters)
        assert response.is_success, response.text
        return response

    def define(self, *names: str) -> None:
        """Installs these of the CRDs in `CRDS`."""
        manifests = [it for file in CRDS.glob("*.yaml") for it in re.split(r"(?m)^---$", file.read_text())]
        for name in names:
            found = [it for it in manifests if f"\n  name: {name}\n" in it]
            assert found, f"no file in {CRDS} defines {name}: set SLUICE_CRDS to a folder with that CRD"
            self._establish(found[0])

    def define_unchecked(self, group: str, kind: str) -> None:
        """A kind of which only the name and metadata are checked."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1", "served": True, "storage": True, "schema": schema}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
        self._establish({"metadata": {"name": f"{plural}.{group}"}, "spec": spec})

    def _establish(self, manifest: dict | str) -> None:
        spec = self.create(DEFINITIONS, manifest).json()["spec"]
        path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}"
        eventually(lambda: f'"{spec["names"]["plural"]}"' in self.http.get(path).text)

    def helm(self, namespace: str, *arguments) -> Process:
        """Runs Helm to its end, and meanwhile does what the Job of the chart's hook would."""
        options = ["--namespace", namespace, "--kubeconfig", self.kubeconfig]
        helm = self.workspace.start(tool("helm"), *arguments, *options, env={"HOME": str(self.workspace.folder)})
        while helm.poll() is None:
            self._run_jobs(namespace)
            time.sleep(0.2)
        return helm

    def _run_jobs(self, namespace: str) -> None:
        jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        for job in (it for it in self.get(jobs)["items"] if not it["status"]):
            pod = job["spec"]["template"]["spec"]
            files = self.get(f"/api/v1/namespaces/{namespace}/configmaps/{pod['volumes'][0]['configMap']['name']}")
            command, path = pod["containers"][0]["args"]
            policy = self.workspace.write("sluice.yaml", files["data"][Path(path).name])
            passed = self.workspace.sluice(command, policy, check=False).returncode == 0
            now = f"{datetime.now(UTC):%FT%TZ}"
            reached = ("SuccessCriteriaMet", "Complete") if passed else ("FailureTarget", "Failed")
            job["status"] = {"startTime": now, "conditions": [{"type": it, "status": "True"} for it in reached]}
            job["status"] |= {"succeeded": 1, "completionTime": now} if passed else {"failed": 1}
            self.http.put(f"{jobs}/{job['metadata']['name']}/status", json=job).raise_for_status()
