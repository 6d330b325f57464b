"""The simulated scenes of tenants' shares, in real time. Each has a real Envoy of its own, with four workers."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness import MODEL, Simulator, Up, run_load
from harness.calls import by, by_header

MINUTES = 10
MEAN_OUTPUT = 207
FLOOD = {"owner": {"share": "30%"}, "flood": {"class": "batch"}}
RIVAL = {"owner": {"share": "30%"}, "flood": {"class": "batch", "share": "70%"}}
SHARES = [2, 3, 5, 6, 8, 10, 12, 15, 18, 21]


@dataclass
class Scene:
    name: str
    tenants: dict[str, dict]
    # By tenant: its load as a multiple of the quota, its mean prompt, and the second at which it starts.
    flows: dict[str, tuple[float, int, int]]
    quota: int = 200_000


def owner_wakes(name, prompt, tenants=FLOOD, at=100, quota=200_000):
    return Scene(name, tenants, {"flood": (10, 1500, 0), "owner": (0.8 * 0.3, prompt, at)}, quota)


SCENES = [
    Scene("Owner idle", FLOOD, {"flood": (10, 1500, 0)}),
    owner_wakes("Owner wakes, prompts of 300", 300),
    owner_wakes("Owner wakes, prompts of 1,500", 1500),
    owner_wakes("The same on 2M TPM", 1500, quota=2_000_000),
    owner_wakes("Owner wakes in the first minute of a flood that owns 70%", 1500, RIVAL, at=20),
    Scene(
        "Ten greedy tenants with shares",
        {f"t{share}": {"share": f"{share}%"} for share in SHARES},
        {f"t{share}": (0.5, 1500, 0) for share in SHARES},
    ),
]


class Stage:
    def __init__(self, workspace, scene: Scene):
        self.scene = scene
        self.provider = Simulator(workspace, {"a": {"rules": {"limits": {"tpm": scene.quota}}}}, keep_requests=0)
        providers = {"openai": self.provider.entry(models={MODEL: {"tpm": scene.quota}})}
        self.gateway = Up(workspace, by_header(scene.tenants) | {"providers": providers}, workers=4)

    def flow(self, seed: int, tenant: str) -> dict:
        load, prompt, start = self.scene.flows[tenant]
        workload = {"rate": load * self.scene.quota / 60 / (prompt + MEAN_OUTPUT), "mean_prompt_tokens": prompt}
        timing = {"start_delay_ms": start * 1000, "duration_ms": (MINUTES * 60 - start) * 1000, "timeout_ms": 3_600_000}
        simulate = {"first_byte_ms": 200, "event_gap_ms": 15}
        return self.gateway.flow(headers=by(tenant), workload=workload, simulate=simulate, seed=seed, **timing)

    def play(self) -> list[str]:
        with ThreadPoolExecutor(1) as pool:
            flows = {tenant: self.flow(seed, tenant) for seed, tenant in enumerate(self.scene.flows)}
            sending = pool.submit(run_load, **flows)
            time.sleep(MINUTES * 60)
            totals = self.provider.totals()["a"]
            # Whatever still waits after the last short wait is cut off.
            time.sleep(20)
            self.gateway.process.stop()
        reports = sending.result()
        used = (totals["completed"]["input_tokens"] + totals["completed"]["output_tokens"]) / self.scene.quota / MINUTES
        return [self.scene.name, f"{totals['refused']} of {totals['calls']:,}", f"{used:.1%}", _verdict(reports)]


def cold_burst(workspace) -> list[str]:
    """A lone tenant sends half a minute's quota at once."""
    stage = Stage(workspace, Scene("Cold burst", {"lone": {}}, {}))
    workload = {"rate": 10_000, "mean_prompt_tokens": 1500}
    calls = round(stage.scene.quota / 2 / (1500 + MEAN_OUTPUT))
    flow = stage.gateway.flow(headers=by("lone"), workload=workload, max_calls=calls, simulate={"first_byte_ms": 200})
    report, totals = run_load(lone=flow)["lone"], stage.provider.totals()["a"]
    used = (report["input_tokens"] + report["output_tokens"]) / stage.scene.quota
    verdict = f"{report['by_decision'].get('admitted', 0)} of {report['sent']} admitted without queueing"
    return [stage.scene.name, f"{totals['refused']} of {totals['calls']}", f"{used:.1%} of a minute's", verdict]


def _verdict(reports: dict[str, dict]) -> str:
    if "owner" in reports:
        return f"{reports['owner']['by_status']['200'] / reports['owner']['sent']:.1%} of the owner's calls admitted"
    if "flood" in reports:
        return ""
    parts = [sum(reports[f"t{share}"][kind] for kind in ("input_tokens", "output_tokens")) for share in SHARES]
    error = max(abs(part / sum(parts) / (share / 100) - 1) for part, share in zip(parts, SHARES, strict=True))
    return f"each within {error:.1%} of its share"


def play_all(workspace) -> list[list[str]]:
    burst = cold_burst(workspace)
    stages = [Stage(workspace, scene) for scene in SCENES]
    with ThreadPoolExecutor(len(stages)) as pool:
        return [*pool.map(Stage.play, stages), burst]
