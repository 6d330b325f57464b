"""The strict provider and the load driver. Their settings are documented in `simulator/src`."""

import json
import re
import subprocess

import httpx

from harness.process import SIMULATOR, Workspace


class Simulator:
    """Account NAME takes the key `sk-sim-NAME`, which later processes of the test find in `KEY_NAME`.

    With a short `window_ms`, set `limit_headers: false`, or Sluice learns each limit as one for a real minute.
    """

    def __init__(self, workspace: Workspace, accounts: dict[str, dict], **config):
        self.accounts = {name: {"key": f"sk-sim-{name}", **account} for name, account in accounts.items()}
        workspace.env |= {self.variable(name): account["key"] for name, account in self.accounts.items()}
        file = workspace.write("simulator.json", json.dumps({"accounts": self.accounts, **config}))
        self.process = workspace.start(SIMULATOR, file)
        self.address = self.process.until_logged(r"(\S+:\d+)\n")[1]
        self.url = f"http://{self.address}"
        self._http = workspace.enter_context(httpx.Client(base_url=f"{self.url}/_sim", trust_env=False, timeout=60))

    @staticmethod
    def variable(account: str) -> str:
        return "KEY_" + re.sub(r"\W", "_", account).upper()

    def entry(self, accounts: dict[str, dict] | None = None, *, kind: str | None = None, **common) -> dict:
        """A policy's provider with `accounts`, by default all. `common` fields go into each of them."""
        accounts = accounts or {name: {} for name in self.accounts}
        accounts = {name: {"keys": [self.variable(name)], **common, **own} for name, own in accounts.items()}
        return {"url": f"{self.url}/v1", "accounts": accounts} | ({"kind": kind} if kind else {})

    def totals(self) -> dict[str, dict]:
        """By account: calls, refused, refused_by, in_flight, completed, aborted, peak_concurrency, peak_use."""
        return self._control("GET", "/totals").json()

    def requests(self) -> list[dict]:
        """The last that it received, oldest first: account, method, path, headers, body, body_sha256."""
        return self._control("GET", "/requests").json()

    def change(self, account: str, **patch) -> None:
        """For example `rules={"limits": {"tpm": 500}}`."""
        self._control("PATCH", f"/accounts/{account}", patch)

    def fault(self, account: str, **fault) -> None:
        """For example `times=2, reply={"status": 503}`, `reset=True` or `hang=True`. With none, it is cleared."""
        self._control("PUT", f"/accounts/{account}/fault", fault)

    def reset(self) -> None:
        self._control("POST", "/reset")

    def _control(self, method: str, path: str, body: dict | None = None) -> httpx.Response:
        response = self._http.request(method, path, json=body)
        assert response.is_success, response.text
        return response


def run_load(**flows: dict) -> dict[str, dict]:
    """Sends all flows at once, and gives each one's report. `Gateway.flow` makes a flow."""
    plan = json.dumps({"flows": flows})
    result = subprocess.run([SIMULATOR, "load"], input=plan, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(result.stdout)["flows"]
