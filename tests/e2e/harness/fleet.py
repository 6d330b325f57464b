"""Several Envoys that share `sluice sidecar`, and the stores behind it."""

import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from harness.gateway import Gateway, plain_envoy
from harness.process import SLUICE, Workspace, eventually

ADMIN_TOKEN = "the-admin-token"


def lasting_port() -> int:
    """A free port below the range of outgoing connections, so that it stays free while its server is down."""
    while True:
        try:
            with socket.create_server(("127.0.0.1", random.randrange(10_000, 30_000))) as server:
                return server.getsockname()[1]
        except OSError:
            continue


def self_signed(workspace: Workspace) -> dict[str, str]:
    """The value of `sidecar.tls` for 127.0.0.1."""
    cert, key = str(workspace.path("cert.pem")), str(workspace.path("key.pem"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sluice"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run([*request.split(), *extensions.split(), "-out", cert, "-keyout", key], check=True)
    return {"cert_file": cert, "key_file": key, "ca_file": cert}


class Redis:
    """`redis-server` with an append-only file. After `process.kill()`, `start()` brings it back."""

    def __init__(self, workspace: Workspace):
        self.workspace, self.port = workspace, lasting_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        workspace.env["SLUICE_STORE_PASSWORD"] = "the-store-password"
        self.start()

    def start(self) -> None:
        password = self.workspace.env["SLUICE_STORE_PASSWORD"]
        options = ["--bind", "127.0.0.1", "--port", self.port, "--appendonly", "yes", "--requirepass", password]
        self.process = self.workspace.start("redis-server", *options)
        self.process.until_logged("Ready to accept connections")


class Sidecar:
    """`sluice sidecar` on a port of its own. After `process.kill()`, `start()` brings it back."""

    def __init__(self, workspace: Workspace, store: str):
        self.workspace, self.store, self.address = workspace, store, f"127.0.0.1:{lasting_port()}"

    def start(self, policy: Path, env: dict | None = None) -> None:
        options = ["--store", self.store, "--listen", self.address, "--admin-listen", "127.0.0.1:0"]
        self.process = self.workspace.start(SLUICE, "sidecar", "-c", policy, *options, env=env)
        url = self.process.until_logged(r"dashboard +(\S+)\n")[1]
        client = httpx.Client(base_url=url, trust_env=False, headers={"authorization": f"Bearer {ADMIN_TOKEN}"})
        self.admin = self.workspace.enter_context(client)

    def is_active(self) -> bool:
        return self.admin.get("/readyz").is_success

    def status(self) -> dict:
        return self.admin.get("/api/v1/status").raise_for_status().json()

    def live_proxies(self) -> list[dict]:
        return [proxy for proxy in self.status()["proxies"] if not proxy["silent"]] if self.is_active() else []

    def used(self, scope: str, limit: str) -> int:
        limits = next(it["limits"] for it in self.status()["scopes"] if it["key"] == scope)
        return next(it["used"] for it in limits if it["name"] == limit)

    def stored_tokens(self) -> tuple[int, int]:
        """All input and output in the history."""
        rows = self.admin.get("/api/v1/usage", params={"step": "hour"}).raise_for_status().json()["rows"]
        return sum(row["input_tokens"] for row in rows), sum(row["output_tokens"] for row in rows)


class Fleet:
    """Gives `policy` a `sidecar` section with `settings`. Nothing but the store runs until it is started."""

    def __init__(self, workspace: Workspace, policy: dict, store: str = "sqlite", sidecars: int = 1, **settings):
        self.workspace, self.gateways = workspace, []
        self.redis = Redis(workspace) if store == "redis" else None
        url = self.redis.url if self.redis else f"sqlite:{workspace.path('fleet.db')}"
        self.sidecars = [Sidecar(workspace, url) for _ in range(sidecars)]
        workspace.env |= {"FLEET_TOKEN": "the-fleet-token", "ADMIN_TOKEN": ADMIN_TOKEN}
        access = {"token_env": "FLEET_TOKEN", "admin_token_env": "ADMIN_TOKEN"}
        self.policy = policy | {"sidecar": {"address": [it.address for it in self.sidecars], **access, **settings}}
        self.policy_path = workspace.write("sluice.yaml", self.policy)

    def policy_with(self, **settings) -> dict:
        return self.policy | {"sidecar": self.policy["sidecar"] | settings}

    def start_sidecars(self) -> Sidecar:
        """Gives the first, which is the active one."""
        for sidecar in self.sidecars:
            sidecar.start(self.policy_path)
            eventually(self.sidecars[0].is_active)
        return self.sidecars[0]

    def add_envoys(self, count: int, policy: dict | None = None) -> list[Gateway]:
        def start(_):
            return plain_envoy(self.workspace, policy or self.policy, workers=1)

        # Before they race to write it.
        self.workspace.sluice("module")
        with ThreadPoolExecutor(count) as pool:
            added = list(pool.map(start, range(count)))
        self.gateways += added
        return added

    def start(self, envoys: int) -> Sidecar:
        """Returns the active sidecar once it knows every proxy."""
        sidecar = self.start_sidecars()
        self.add_envoys(envoys)
        eventually(lambda: len(sidecar.live_proxies()) == envoys)
        return sidecar

    def flow(self, gateways: list[Gateway] | None = None, **fields) -> dict:
        """Traffic for `run_load`: the first gateway gets eight times as much as each other one."""
        first, *others = gateways or self.gateways
        targets = [{"url": f"{it.url}/v1", "weight": 8 if it is first else 1} for it in (first, *others)]
        return first.flow(**fields) | {"targets": targets}
