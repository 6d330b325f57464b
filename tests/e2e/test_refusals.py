"""Quota is reserved before a call leaves, and a refusal says why and until when."""

import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from harness import eventually
from harness.rig import Lane, Rig, ran_out, verdict

DAYS = {"gemini": "America/Los_Angeles", "openrouter": "UTC", "openai": "Asia/Tokyo"}


@pytest.fixture(scope="module")
def rig(shared):
    lanes = {f"day-{kind}": Lane(kind, {"rpd": 1}) for kind in DAYS}
    lanes["day-openai"].provider["day"] = DAYS["openai"]
    lanes |= {
        "day-rolling": Lane(model={"rpd": 1}),
        "tokens": Lane(model={"tpm": 1000}),
        "requests": Lane(account={"limits": {"rpm": 7}}),
        "slots": Lane(tenant={"limits": {"concurrency": 3}}),
        "explained": Lane(model={"tpm": 1000}, account={"scope": {"project": "shop"}}),
        "timed": Lane(model={"windows": [{"tokens": 1000, "per": "3s"}]}),
        "steady": Lane(model={"windows": [{"requests": 3, "per": "1s"}]}),
        "small": Lane(model={"tpm": 1000}),
        "refunded": Lane(model={"tpm": 1000}),
        "learned": Lane(),
        "allowance": Lane(tenant={"limits": {"rpm": 10, "tpm": 5000}}, simulated={"rules": {"limits": {"rpm": 777}}}),
    }
    return Rig(shared, lanes)


@pytest.mark.parametrize(("lane", "fitting"), [("tokens", 10), ("requests", 7)])
def test_calls_at_once_take_no_more_than_the_limit(rig, lane, fitting):
    # Each is 8 tokens of input and 90 of output.
    fields = {"max_tokens": 90, "simulate": {"output_tokens": 90, "first_byte_ms": 200}}
    with ThreadPoolExecutor(60) as pool:
        statuses = Counter(pool.map(lambda _: rig.chat(lane, **fields).status_code, range(60)))
    assert statuses == {200: fitting, 429: 60 - fitting}
    assert rig.totals(lane)["calls"] == fitting


def test_calls_at_once_take_no_more_than_the_slots(rig):
    with ThreadPoolExecutor(40) as pool:
        replies = pool.map(lambda _: rig.chat("slots", simulate={"first_byte_ms": 500}), range(40))
        assert {reply.status_code for reply in replies} == {200, 429}
    assert rig.totals("slots")["peak_concurrency"] == 3


def test_a_refusal_explains_itself(rig):
    assert rig.chat("explained", simulate={"output_tokens": 990}).is_success
    assert ran_out(rig.chat("explained", max_tokens=100)) == ("tpm", "model")
    reply = rig.chat("explained", max_tokens=100)
    error = reply.json()["error"]
    wait = error["retry_after_ms"]
    assert reply.status_code == 429
    assert error == {
        "type": "rate_limited",
        "code": "rate_limit_exceeded",
        "param": None,
        "message": f"the provider's tpm limit is used up; retry in {wait / 1000:.1f}s",
        "limiter": "tpm",
        "scope": "model",
        "scope_labels": {"project": "shop"},
        "provider": "explained",
        "model_profile": "explained",
        "provider_model": "explained",
        "retry_after_ms": wait,
        "tenant_id": "explained",
        "api_key_id": "main",
        "request_class": "interactive",
        "estimated_input_tokens": 8,
        "estimated_output_tokens": 100,
        "gateway_decision": "rejected_locally",
        "fallback_allowed": False,
        "trace_id": reply.headers["x-sluice-trace-id"],
    }
    assert 30_000 < wait < 62_000
    assert (reply.headers["retry-after-ms"], reply.headers["retry-after"]) == (str(wait), str(math.ceil(wait / 1000)))
    assert "x-should-retry" not in reply.headers
    assert rig.line(reply)["limiter"] == "tpm"


def test_the_retry_time_is_true(rig):
    # It must fit beside a lease of a quarter of the limit. A larger call would wait for that to be taken back.
    fields = {"max_tokens": 600, "simulate": {"output_tokens": 600}}
    assert rig.chat("timed", **fields).is_success
    wait = rig.chat("timed", **fields).json()["error"]["retry_after_ms"]
    assert wait < 3300
    time.sleep(wait / 1000)
    reply = rig.chat("timed", **fields)
    assert (reply.status_code, reply.headers["x-sluice-decision"]) == (200, "admitted")


def test_steady_traffic_does_not_keep_a_window_full(rig):
    eventually(lambda: rig.chat("steady").status_code == 429)
    eventually(lambda: rig.chat("steady").is_success and rig.totals("steady")["calls"] > 6)


@pytest.mark.parametrize("kind", [*DAYS, "rolling"])
def test_a_daily_limit_lasts_until_the_providers_day_ends(rig, kind):
    # One more, in case the day ends between two.
    reply = [rig.chat(f"day-{kind}") for _ in range(3)][-1]
    now = datetime.now(ZoneInfo(DAYS.get(kind, "UTC")))
    ends = now + timedelta(days=1)
    ends = ends if kind == "rolling" else ends.replace(hour=0, minute=0, second=0)
    assert verdict(reply)[2] == "rpd"
    # A rolling day moves in sixty steps.
    assert int(reply.headers["retry-after"]) == pytest.approx(
        ends.timestamp() - now.timestamp(), abs=1500 if kind == "rolling" else 60
    )


def test_only_what_is_certain_makes_a_request_too_large(rig):
    reply = rig.chat("small", "word " * 2000)
    assert verdict(reply) == (429, "too_large", "tpm", "model")
    assert (reply.headers["x-should-retry"], reply.headers.get("retry-after")) == ("false", None)
    assert rig.chat("small", max_tokens=100_000).is_success


def test_what_was_not_used_is_refunded(rig):
    assert all(rig.chat("refunded", max_tokens=700).is_success for _ in range(10))


def test_the_output_that_is_held_is_learned(rig):
    replies = [rig.chat("learned", max_tokens=4000, simulate={"output_tokens": 100}) for _ in range(80)]
    first, last = (rig.line(reply)["estimated_output_tokens"] for reply in (replies[0], replies[-1]))
    assert first == 4000
    assert 100 <= last < 150


def test_a_reply_shows_the_callers_allowance_and_not_the_providers(rig):
    headers = rig.chat("allowance", max_tokens=92).headers
    assert (headers["x-sluice-decision"], headers["x-sluice-target"]) == ("admitted", "allowance/allowance")
    assert int(headers["x-sluice-wait-ms"]) >= 0
    assert (headers["x-ratelimit-limit-requests"], headers["x-ratelimit-remaining-requests"]) == ("10", "9")
    assert (headers["x-ratelimit-limit-tokens"], headers["x-ratelimit-remaining-tokens"]) == ("5000", "4900")
