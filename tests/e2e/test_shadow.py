"""`mode: shadow` shows what a policy would do, and delays and refuses nothing for quota."""

import pytest

from harness import MODEL, Simulator, Up, eventually
from harness.calls import attempts, by, by_header, hang_up, occupy, refusal, words

TENANTS = {
    "capped": {"limits": {"rpm": 2}},
    "tiny": {"limits": {"tpm": 100}},
    "batch": {"class": "batch"},
    "fenced": {"profiles": [MODEL], "regions": ["eu"]},
}


@pytest.fixture(scope="module")
def provider(shared):
    return Simulator(shared, {"a": {}, "b": {}})


@pytest.fixture(scope="module")
def gateway(shared, provider):
    accounts = {"a": {"models": {MODEL: {}, "slot": {"concurrency": 1}}}, "b": {"models": {"limited": {}}}}
    classes = {"batch": {"queue": {"max_requests": 1}}}
    policy = {"mode": "shadow", "providers": {"openai": provider.entry(accounts)}, "classes": classes}
    return Up(shared, policy | by_header(TENANTS))


def test_what_would_be_refused_is_served_and_shows_in_headers_log_and_metrics(gateway):
    replies = [gateway.chat(headers=by("capped")) for _ in range(5)]
    assert [it.status_code for it in replies] == [200] * 5
    assert [it.headers.get("x-sluice-shadow") for it in replies] == [None] * 2 + ["rejected_locally"] * 3
    expected = {"shadow": True, "limiter": "rpm", "limited_scope": "tenant/capped", "output_tokens": 16}
    assert attempts(gateway, replies[-1])[0].items() >= expected.items()
    eventually(lambda: gateway.metric("sluice_shadow_refusals_total", tenant="capped") == 3)
    eventually(lambda: gateway.metric("sluice_requests_total", tenant="capped") == 2)
    assert gateway.metric("sluice_refusals_total", tenant="capped") == 0


def test_a_request_above_a_whole_limit_is_served(gateway):
    reply = gateway.chat(words(200), headers=by("tiny"))
    assert (reply.status_code, reply.headers["x-sluice-shadow"]) == (200, "too_large")


def test_what_would_wait_goes_at_once(gateway, provider):
    held = occupy(gateway, provider, 3, headers=by("batch"), model="slot")
    reply = gateway.chat(headers=by("batch"), model="slot")
    hang_up(held)
    assert (reply.status_code, reply.headers["x-sluice-decision"]) == (200, "queued")


def test_a_cooldown_holds_nothing_back(gateway, provider):
    provider.fault("b", times=1, reply={"status": 429, "headers": {"retry-after": "50"}})
    assert gateway.chat(headers=by("batch"), model="limited").status_code == 429
    assert [gateway.chat(headers=by("batch"), model="limited").status_code for _ in range(3)] == [200] * 3


def test_identity_profiles_and_regions_are_still_enforced(gateway):
    assert gateway.chat(headers=by("stranger")).status_code == 401
    assert refusal(gateway.chat(headers=by("fenced"), model="slot"), "code") == (403, "model_not_allowed")
    assert refusal(gateway.chat(headers=by("fenced")), "limiter") == (403, "region")
