"""Guaranteed shares, borrowing and reclaiming."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MODEL, Simulator, Up, eventually, run_load
from harness.calls import attempts, by, by_header, refusal

# A minute of the provider's quota, shrunk to this window.
WINDOW_MS, QUOTA = 3000, 120_000
CALL = {"mean_prompt_tokens": 1500, "median_output_tokens": 150, "max_tokens": 1024, "streamed_share": 0}
MEAN_TOKENS = 1700
TENANTS = {
    "owner": {"share": "30%", "profiles": [MODEL, "minute"]},
    "borrower": {"class": "batch", "profiles": [MODEL, "minute"]},
    "company": {
        "limits": {"rpm": 40},
        "profiles": ["open"],
        "teams": {
            "owner": {"match": {"header": {"x-team": "owner"}}, "share": "50%"},
            "borrower": {"match": {"header": {"x-team": "borrower"}}},
        },
    },
    "guest": {"profiles": ["minute"]},
}
CLASSES = {"batch": {"max_wait": "1s"}}


@pytest.fixture(scope="module")
def provider(shared):
    strict = {"rules": {"limits": {"tpm": QUOTA}, "window_ms": WINDOW_MS}, "limit_headers": False}
    return Simulator(shared, {"strict": strict, "a": {}})


@pytest.fixture(scope="module")
def gateway(shared, provider):
    accounts = {
        "strict": {"models": {MODEL: {"windows": [{"tokens": QUOTA, "per": f"{WINDOW_MS}ms"}]}}},
        "a": {"models": {"minute": {"rpm": 100}, "open": {}}},
    }
    return Up(shared, by_header(TENANTS) | {"providers": {"openai": provider.entry(accounts)}, "classes": CLASSES})


def until_refused(gateway, headers, model):
    replies = [gateway.chat(headers=headers, model=model)]
    while replies[-1].is_success:
        replies.append(gateway.chat(headers=headers, model=model))
    return replies[:-1], replies[-1]


def test_borrowed_guaranteed_and_reclaimed_use_is_told_apart(gateway):
    def standing(reply):
        return reply.headers["x-sluice-decision"], attempts(gateway, reply)[0]["standing"]

    assert standing(gateway.chat(headers=by("owner"), model="minute")) == ("admitted", "guaranteed")
    borrowed, refused = until_refused(gateway, by("guest"), "minute")
    reclaimed = gateway.chat(headers=by("owner"), model="minute")
    assert 55 <= len(borrowed) <= 70
    assert standing(borrowed[-1]) == ("borrowed", "borrowed")
    assert "kept for guaranteed traffic" in refusal(refused, "message")[1]
    assert standing(reclaimed) == ("admitted", "reclaimed")

    def counted(tenant, name, standing):
        return gateway.metric("sluice_share_tokens_total", tenant=tenant, standing=standing, **{"class": name})

    each = borrowed[0].json()["usage"]["total_tokens"]
    eventually(lambda: counted("guest", "interactive", "borrowed") == each * len(borrowed))
    eventually(lambda: [counted("owner", "interactive", it) for it in ("guaranteed", "reclaimed")] == [each, each])


def test_a_team_keeps_its_share_of_its_tenant(gateway):
    borrowed, refused = until_refused(gateway, by("company") | {"x-team": "borrower"}, "open")
    assert refusal(refused, "scope") == (429, "tenant")
    guaranteed, _ = until_refused(gateway, by("company") | {"x-team": "owner"}, "open")
    assert 15 <= len(borrowed) <= 20
    assert 8 <= len(guaranteed) <= 40 - len(borrowed)


def test_a_batch_flood_uses_an_idle_share_and_gives_it_back(gateway, provider):
    def flow(tenant, load, **fields):
        rate = load * QUOTA / MEAN_TOKENS / (WINDOW_MS / 1000)
        return gateway.flow(headers=by(tenant), workload=CALL | {"rate": rate}, **fields)

    def flood():
        while not done:
            decisions.update(run_load(calls=flow("borrower", 3, duration_ms=7000))["calls"]["by_decision"])

    decisions, done = set(), False
    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(flood)
        try:
            eventually(lambda: provider.totals()["strict"]["peak_use"].get("tpm", 0) > 0.8 * QUOTA, timeout=60)
            owner = run_load(calls=flow("owner", 0.8 * 0.3, duration_ms=WINDOW_MS, seed=1))["calls"]
        finally:
            done = True
    flooding.result()
    assert provider.totals()["strict"]["refused"] == 0
    assert owner["by_status"]["200"] > 0.9 * owner["sent"]
    assert {"borrowed"} < decisions <= {"borrowed", "rejected_locally", "queue_timeout"}
