"""Three real Envoys under overload, while the sidecar, the store and an Envoy get `kill -9`.

Traffic keeps flowing, the provider refuses nothing, and the books add up afterwards. An Envoy takes seconds to
start, so one fleet goes through all the scenes of its store.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import MODEL, Simulator, eventually, run_load
from harness.fleet import Fleet, Sidecar

# A call that takes over 100 ms from admission to the provider falls into a later window there. Other tests' Envoys,
# which compile the module on every core as they start, cause such delays.
pytestmark = pytest.mark.alone

WINDOW_MS = 4000
QUOTAS = {"large": 20_000, "medium": 12_000, "small": 8_000}
QUOTA = sum(QUOTAS.values())
DAILY_REQUESTS = 100_000
# Three times the quota, in calls of about 400 tokens.
WORKLOAD = {"rate": 75, "mean_prompt_tokens": 360, "median_output_tokens": 30, "max_tokens": 128}


def test_on_sqlite(workspace):
    stage = Stage(workspace, "sqlite", sidecars=1)
    stage.fill_the_limit()

    sidecar = stage.active
    with stage.traffic():
        stage.until_served(0.5)
        sidecar.process.kill()
        stage.until_served(1.2)
        sidecar.start(stage.fleet.policy_path)
        eventually(lambda: len(sidecar.live_proxies()) == 3)
        stage.until_served(1)
    stage.check_books()
    stage.kill_an_envoy()


def test_on_redis_with_a_standby(workspace):
    stage = Stage(workspace, "redis", sidecars=2)
    stage.fill_the_limit()

    redis, (first, second) = stage.fleet.redis, stage.fleet.sidecars
    with stage.traffic():
        stage.until_served(0.3)
        redis.process.kill()
        stage.until_served(1.2)
        assert (first.is_active(), second.is_active()) == (True, False)
        redis.start()
        first.process.until_logged("can write to the store again")

        first.process.kill()
        killed_at = time.monotonic()
        eventually(second.is_active)
        print(f"measured: the standby took over in {time.monotonic() - killed_at:.2f} s")
        stage.active = second
        stage.until_served(1.2)
    stage.check_books()
    stage.kill_an_envoy()


class Stage:
    def __init__(self, workspace, store, sidecars):
        def account(tokens):
            return {"rules": {"limits": {"tpm": tokens}, "window_ms": WINDOW_MS}, "limit_headers": False}

        def entry(tokens):
            return {"models": {MODEL: {"windows": [{"tokens": tokens, "per": f"{WINDOW_MS}ms"}]}}}

        self.provider = Simulator(workspace, {name: account(tokens) for name, tokens in QUOTAS.items()})
        policy = {
            "identity": "none",
            "providers": {"openai": self.provider.entry({name: entry(tokens) for name, tokens in QUOTAS.items()})},
            "organization": {"limits": {"rpd": DAILY_REQUESTS}},
        }
        self.fleet = Fleet(workspace, policy, store, sidecars)
        self.active: Sidecar = self.fleet.start(envoys=3)

    def served(self, *kinds):
        return sum(account["completed"][kind] for account in self.provider.totals().values() for kind in kinds)

    def until_served(self, windows):
        """Waits until traffic has used the quota of so many more windows."""
        goal = self.served("input_tokens", "output_tokens") + windows * QUOTA
        eventually(lambda: self.served("input_tokens", "output_tokens") >= goal)

    def check_answers(self, reports):
        assert [account["refused"] for account in self.provider.totals().values()] == [0, 0, 0]
        for report in reports:
            assert set(report["by_status"]) <= {"200", "429"}
            assert report["transport_errors"] == 0

    def check_books(self):
        totals = self.served("input_tokens"), self.served("output_tokens")
        eventually(lambda: self.active.stored_tokens() == totals)
        eventually(lambda: self.active.used("organization", "rpd") == self.served("calls"))
        eventually(lambda: len(self.active.live_proxies()) == 3)

    @contextmanager
    def traffic(self, gateways=None):
        """Overload until the block ends. It gives the list that its reports go to."""
        reports, going = [], True

        def send():
            while going:
                flow = self.fleet.flow(gateways, workload=WORKLOAD, duration_ms=1000, seed=len(reports))
                reports.append(run_load(calls=flow)["calls"])

        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(send)
            try:
                yield reports
            finally:
                going = False
        sending.result()
        self.check_answers(reports)

    def fill_the_limit(self):
        """For three windows, in each of which another Envoy gets 80% of the traffic."""
        gateways, flows = self.fleet.gateways, {}
        for turn in range(3):
            timing = {"start_delay_ms": turn * WINDOW_MS, "duration_ms": WINDOW_MS, "seed": turn}
            flows[f"window-{turn}"] = self.fleet.flow(gateways[turn:] + gateways[:turn], workload=WORKLOAD, **timing)
        self.check_answers(run_load(**flows).values())
        used = self.served("input_tokens", "output_tokens") / (3 * QUOTA)
        print(f"measured: {used:.1%} of the quota was used")
        assert used >= 0.95
        self.check_books()

    def kill_an_envoy(self):
        doomed, *survivors = self.fleet.gateways
        stored_before, served_before = self.active.stored_tokens()[0], self.served("input_tokens")
        with self.traffic(survivors) as reports, ThreadPoolExecutor(1) as pool:
            pool.submit(run_load, calls=doomed.flow(workload=WORKLOAD, duration_ms=4000))
            self.until_served(0.5)
            doomed.process.kill()
            eventually(lambda: len(self.active.live_proxies()) == 2)
            self.until_served(1.2)

        # Its open lease counts as spent: at most twice three seconds of its demand.
        calls = sum(account["calls"] for account in self.provider.totals().values())
        eventually(lambda: calls <= self.active.used("organization", "rpd") <= calls + 6 * WORKLOAD["rate"])
        # The history lacks at most what the dead Envoy served.
        total = self.served("input_tokens") - served_before
        by_survivors = sum(report["input_tokens"] for report in reports)
        eventually(lambda: by_survivors <= self.active.stored_tokens()[0] - stored_before <= total)
