"""Three accounts are offered three times their quota, under each way that a provider can meter.

So few windows show how fully each is packed. What is lost between windows shows in the virtual-time simulations.
"""

from datetime import datetime

import pytest

from harness import Simulator, run_load

METERINGS = ["sliding", "bucket", "fixed"]
# Tokens a window.
ACCOUNTS = {"large": 50_000, "medium": 30_000, "small": 20_000}
WINDOW_SECONDS, WINDOWS = 8, 3
WORKLOAD = {"mean_prompt_tokens": 750, "median_output_tokens": 75, "max_tokens": 512, "streamed_share": 0.5}
MEAN_TOKENS = 853


def tokens_served(entries: list[dict]) -> int:
    """By the calls that ended in time. On a busy machine, later ones would draw on a further window."""

    def start(entry):
        return datetime.fromisoformat(entry["time"]).timestamp()

    end = min(map(start, entries)) + WINDOWS * WINDOW_SECONDS
    lines = [entry["sluice"] for entry in entries if start(entry) + entry["duration_ms"] / 1000 < end]
    return sum(line["input_tokens"] + line["output_tokens"] for line in lines)


@pytest.mark.alone
def test_the_quota_is_used_and_the_provider_refuses_next_to_nothing(workspace, up):
    quota, accounts, providers = sum(ACCOUNTS.values()), {}, {}
    for metering in METERINGS:
        for size, tokens in ACCOUNTS.items():
            rules = {"limits": {"tpm": tokens}, "metering": metering, "window_ms": WINDOW_SECONDS * 1000}
            accounts[f"{metering}-{size}"] = {"rules": rules, "limit_headers": False}
    simulator = Simulator(workspace, accounts, keep_requests=0)
    for metering in METERINGS:
        limits = {size: {"windows": [{"tokens": it, "per": f"{WINDOW_SECONDS}s"}]} for size, it in ACCOUNTS.items()}
        models = {f"{metering}-{size}": {"models": {metering: limits[size]}} for size in ACCOUNTS}
        providers[metering] = simulator.entry(models, kind="openai")
    gateway = up({"identity": "none", "providers": providers})

    traffic = {
        "workload": WORKLOAD | {"rate": 3 * quota / WINDOW_SECONDS / MEAN_TOKENS},
        "duration_ms": WINDOWS * WINDOW_SECONDS * 1000,
        "simulate": {"first_byte_ms": 20, "tokens_per_event": 32},
    }
    reports = run_load(**{metering: gateway.flow(model=metering, **traffic) for metering in METERINGS})

    log = gateway.access_log(sum(report["sent"] for report in reports.values()))
    totals, figures = simulator.totals(), {}
    for metering, report in reports.items():
        assert (set(report["by_status"]), report["transport_errors"]) == ({"200", "429"}, 0)
        calls, refused = (sum(totals[f"{metering}-{size}"][name] for size in ACCOUNTS) for name in ("calls", "refused"))
        used = tokens_served([entry for entry in log if entry["sluice"]["profile"] == metering]) / (WINDOWS * quota)
        print(f"{metering}: {refused} of {calls} calls got a provider 429, and {used:.1%} of the quota was used")
        figures[metering] = refused / calls, used
    assert all(refused <= 0.001 and used >= 0.95 for refused, used in figures.values()), figures
