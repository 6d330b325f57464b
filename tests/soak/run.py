"""Sends mixed traffic through real Envoy while things go wrong, then checks the books and the memory.

Traffic goes in rounds of five seconds. In each, the provider resets connections or the policy is reloaded, or, in
the first half of the run, the sidecar is killed or restarted. BINARIES names a folder of binaries to use as they are.
"""

import argparse
import math
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from memory import MIB, growth, largest_vm_mib, resident_mib
from rig import ANSWERED, EXACT_ACCOUNTS, Rig

from harness import Workspace, eventually, run_load
from harness.calls import Call, hang_up, occupy

ROUND_SECONDS = 5
LARGE_BODIES, LARGE_BODY_MIB = 96, 8
VM_CAP_MIB = 1024


class Soak:
    def __init__(self, rig: Rig):
        self.rig, self.passed = rig, True
        self.outcomes: dict[str, Counter] = defaultdict(Counter)
        self.memory: dict[str, list[float]] = defaultdict(list)

    def check(self, claim: str, holds: bool, figures: object) -> None:
        print(f"{'ok  ' if holds else 'FAIL'} {claim}: {figures}", flush=True)
        self.passed &= holds

    def check_settles(self, claim: str, measure: Callable[[], tuple]) -> None:
        """The two things that `measure` gives must become equal."""
        deadline = time.monotonic() + 30
        while (pair := measure())[0] != pair[1] and time.monotonic() < deadline:
            time.sleep(0.5)
        self.check(claim, pair[0] == pair[1], pair[0] if pair[0] == pair[1] else f"{pair[0]} against {pair[1]}")

    def send(self, requests: int) -> None:
        rig, rounds = self.rig, math.ceil(requests / (ROUND_SECONDS * self.rig.rate))
        lasting = [rig.reset_connections, rig.reload_policy]
        for number in range(rounds):
            # Later rounds leave the sidecar running, or a leak in it could not show.
            restarts = number < rounds / 2
            troubles = [*lasting, rig.kill_sidecar, rig.restart_sidecar] if restarts else lasting
            trouble = troubles[number % len(troubles)]
            with ThreadPoolExecutor(1) as pool:
                sending = pool.submit(run_load, **rig.flows(requests // rounds, number))
                time.sleep(1)
                trouble()
            for name, report in sending.result().items():
                self.outcomes[name].update(report["by_status"], sent=report["sent"], broken=report["transport_errors"])
            sizes = {"Envoy": resident_mib(rig.envoy_pid), "a VM": largest_vm_mib(rig.envoy_pid)}
            sizes |= {} if restarts else {"the sidecar": resident_mib(rig.sidecar.process.pid)}
            for name, size in sizes.items():
                self.memory[name].append(size)
            shown = ", ".join(f"{name} {size:.0f} MiB" for name, size in sizes.items())
            print(f"round {number + 1}/{rounds}, {trouble.__name__.replace('_', ' ')}: {shown}", flush=True)

    def check_callers(self) -> None:
        for name in ANSWERED:
            seen = self.outcomes[name]
            answered = seen["200"] + (seen["429"] if name == "queued" else 0)
            self.check(
                f"every `{name}` call was answered", answered == seen["sent"] and not seen["broken"], dict(+seen)
            )
        for name, outcome in [("leaving", "200"), ("impatient", "broken"), ("cut", "broken")]:
            self.check(f"`{name}` calls broke off", self.outcomes[name][outcome] > 0, dict(+self.outcomes[name]))

    def in_flight(self) -> dict[str, int]:
        rig, status = self.rig, self.rig.sidecar.status()
        counts = {f"{scope['key']} {it['name']}": it["held"] for scope in status["scopes"] for it in scope["limits"]}
        counts |= {f"provider {name}": totals["in_flight"] for name, totals in rig.provider.totals().items()}
        counts |= rig.gateway.stats(r"sluice_(gateway|hop)\.downstream_rq_active|sluice_waiting_requests")
        counts |= {"waiting in the sidecar": sum(queue["waiting"] for queue in status["queues"])}
        return {name: count for name, count in counts.items() if count}

    def totals(self) -> tuple[list[int], list[int]]:
        """Calls, input and output: as stored, and as the provider completed them."""
        query = {"step": "hour", "by": "account,decision"}
        rows = self.rig.sidecar.admin.get("/api/v1/usage", params=query).raise_for_status().json()["rows"]
        served = ("admitted", "queued", "borrowed")
        rows = [row for row in rows if row["account"] in EXACT_ACCOUNTS and row["decision"] in served]
        completed = [it["completed"] for name, it in self.rig.provider.totals().items() if name in EXACT_ACCOUNTS]
        return (
            [sum(row[field] for row in rows) for field in ("requests", "input_tokens", "output_tokens")],
            [sum(it[field] for it in completed) for field in ("calls", "input_tokens", "output_tokens")],
        )

    def check_memory(self) -> None:
        for name, samples in self.memory.items():
            early, late = growth(samples)
            self.check(f"the memory of {name} is flat", late <= 1.1 * early + 8, f"{early:.0f}, then {late:.0f} MiB")

    def check_large_bodies(self) -> None:
        rig, gateway = self.rig, self.rig.gateway
        call = {"headers": {"x-api-key": rig.keys["slow"].secret, "x-sluice-class": "batch"}, "model": "gate"}
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * LARGE_BODY_MIB * MIB}}
        held = occupy(gateway, rig.provider, **call)
        calls = [Call(gateway, [image], **call) for _ in range(LARGE_BODIES)]
        eventually(lambda: gateway.metric("sluice_waiting_requests") == LARGE_BODIES, timeout=120)
        hang_up(held)
        statuses, size = Counter(call.reply().status_code for call in calls), largest_vm_mib(rig.envoy_pid)
        claim = f"{LARGE_BODIES} bodies of {LARGE_BODY_MIB} MiB waited together, far from a VM's cap"
        self.check(claim, set(statuses) == {200} and size < VM_CAP_MIB / 4, f"{size:.0f} of {VM_CAP_MIB} MiB")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("requests", type=int, nargs="?", default=1_000_000, help="default: %(default)s")
    parser.add_argument("--rate", type=int, default=1000, help="requests a second (default: %(default)s)")
    parser.add_argument("--workers", type=int, default=2, help="Envoy's (default: %(default)s)")
    arguments = parser.parse_args()
    if min(arguments.rate, arguments.workers) < 1 or arguments.requests < 8 * ROUND_SECONDS * arguments.rate:
        parser.error("--rate and --workers must be positive, and there must be requests for 40 s at that rate")

    folder = Path(tempfile.mkdtemp(prefix="sluice-soak-"))
    print(f"If it fails, the logs stay in {folder}", flush=True)
    with Workspace(folder, shows_logs=False) as workspace:
        soak = Soak(Rig(workspace, arguments.rate, arguments.workers))
        soak.send(arguments.requests)
        soak.check_callers()
        soak.check_settles("stored calls, input and output equal the provider's", soak.totals)
        soak.check_memory()
        soak.check_large_bodies()
        soak.check_settles("nothing is in flight", lambda: (soak.in_flight(), {}))
    if soak.passed:
        shutil.rmtree(folder)
    return 0 if soak.passed else 1


if __name__ == "__main__":
    sys.exit(main())
