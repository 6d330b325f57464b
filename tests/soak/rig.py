"""The soak test's gateway, its traffic, and what goes wrong meanwhile."""

from memory import only_child

from harness import MODEL, Simulator, Up, Workspace, eventually, new_key
from harness.fleet import Fleet

# Every call to these accounts is read to its end, so their totals must be exact.
EXACT_ACCOUNTS = ("a", "b", "scarce")
WORKLOAD = {"mean_prompt_tokens": 200, "median_output_tokens": 24, "max_tokens": 256}
STREAMS = {"workload": {"streamed_share": 1, "median_output_tokens": 80}}
# By name: a flow's part of the traffic, and how it behaves.
FLOWS = {
    "plain": (0.55, {}),
    "users": (0.15, {}),
    "slow": (0.05, {"slow_share": 1}),
    "queued": (0.1, {"model": "scarce"}),
    "leaving": (0.08, {**STREAMS, "model": "rough", "aborted_share": 1, "simulate": {"event_gap_ms": 5}}),
    "impatient": (0.03, {"model": "crowded", "timeout_ms": 200, "simulate": {"first_byte_ms": 150}}),
    "cut": (0.04, {**STREAMS, "model": "rough", "simulate": {"reset_after_events": 3, "event_gap_ms": 1}}),
}
# The flows whose calls must all be answered.
ANSWERED = ("plain", "users", "slow", "queued")
# High enough never to refuse, so that every level keeps a count and holds slots.
COUNTED = {"tpm": 10**10, "concurrency": 100_000}


class Rig:
    def __init__(self, workspace: Workspace, rate: int, workers: int):
        self.rate, self.keys = rate, {name: new_key(limits=COUNTED) for name in FLOWS}
        self.provider = Simulator(workspace, {name: {} for name in (*EXACT_ACCOUNTS, "rough")}, keep_requests=0)
        self.fleet = Fleet(workspace, self._policy())
        self.sidecar = self.fleet.start_sidecars()
        self.gateway = Up(workspace, self.fleet.policy, workers=workers)
        self.envoy_pid = only_child(self.gateway.process.pid)
        eventually(lambda: self.gateway.http.get("/sluice/ready").is_success)

    def _policy(self) -> dict:
        scarce = {"windows": [{"requests": max(int(0.8 * FLOWS["queued"][0] * self.rate), 1), "per": "1s"}]}
        accounts = {
            "a": {"models": {MODEL: COUNTED}},
            "b": {"models": {MODEL: COUNTED}},
            "scarce": {"models": {"scarce": scarce}},
            "rough": {"models": {"rough": COUNTED, "crowded": {"concurrency": 2}, "gate": {"concurrency": 1}}},
        }
        tenants = {name: {"api_keys": key.entry, "class": "agent"} for name, key in self.keys.items()}
        tenants["plain"]["share"] = "30%"
        tenants["queued"]["class"] = "interactive"
        team = {"end_users": {"by": "header", "limits": COUNTED}, "api_keys": tenants["users"].pop("api_keys")}
        tenants["users"]["teams"] = {"app": team}
        return {
            "providers": {"openai": self.provider.entry(accounts)},
            "classes": {"batch": {"queue": {"max_bytes": "2GiB"}}},
            "tenants": tenants,
        }

    def flows(self, calls: int, number: int) -> dict[str, dict]:
        """One round's traffic."""

        def flow(name: str, part: float, fields: dict) -> dict:
            workload = WORKLOAD | fields.get("workload", {}) | {"rate": part * self.rate}
            bounds = {"max_calls": round(part * calls), "duration_ms": 600_000, "seed": number}
            headers = {"x-sluice-user": f"user-{number}"}
            return self.gateway.flow(
                self.keys[name].secret, **fields | bounds | {"workload": workload}, headers=headers
            )

        return {name: flow(name, part, fields) for name, (part, fields) in FLOWS.items()}

    def reset_connections(self) -> None:
        self.provider.fault("a", times=20, reset=True)

    def reload_policy(self) -> None:
        limits = self.fleet.policy["tenants"]["plain"].setdefault("limits", {"rpd": 10**9})
        limits["rpd"] += 1
        verdict = self.gateway.reload(self.fleet.policy)
        assert verdict.startswith("reloaded"), verdict

    def kill_sidecar(self) -> None:
        self.sidecar.process.kill()
        self.sidecar.process.wait()
        self.fleet.start_sidecars()

    def restart_sidecar(self) -> None:
        self.sidecar.process.stop()
        self.fleet.start_sidecars()
