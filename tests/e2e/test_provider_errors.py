"""What a provider's errors and limit headers lead to."""

import re
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from time import time

import pytest

from harness import chat_body, eventually
from harness.calls import closed_port
from harness.rig import Lane, Rig, ran_out, verdict

REJECTED = "admitted_then_provider_rejected"
PRIVATE = "org-private"


def error(status, message="", headers=None, **fields):
    body = {"error": {"message": f"{message} ({PRIVATE})", **fields}}
    return {"status": status, "headers": headers or {}, "body": body}


def gemini_quota(quota_id):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota_id}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "48s"},
    ]
    return error(429, "You exceeded your current quota, check your billing details", code=429, details=details)


# The kind, its reply, the cause, the status of a later call, and the seconds that this is told to wait.
COOLDOWNS = {
    "seconds": ("anthropic", error(429, headers={"retry-after": "40"}), "minute_limit", 429, 40),
    "millis": ("azure", error(429, headers={"retry-after-ms": "45000"}), "minute_limit", 429, 45),
    "message": ("groq", error(429, "Please try again in 41.724s."), "minute_limit", 429, 42),
    "unstated": ("mistral", error(429, "Quota and billing"), "minute_limit", 429, 90),
    "retry-info": ("gemini", gemini_quota("RequestsPerMinutePerProject"), "minute_limit", 429, 48),
    "refill": (
        "groq",
        error(429, "Limit on tokens per day (TPD). Please try again in 9m38s."),
        "daily_limit",
        429,
        578,
    ),
    "ladder": ("cerebras", error(429, "Tokens per day limit exceeded"), "daily_limit", 429, 120),
    "no-credit": ("openai", error(429, code="insufficient_quota"), "no_credit", 502, 120),
    "no-balance": ("deepseek", error(402), "no_credit", 502, 120),
    "bad-key": ("openai", error(401, code="invalid_api_key"), "bad_key", 502, 300),
    "bad-key-400": ("xai", error(400, "Incorrect API key provided"), "bad_key", 502, 300),
}
HARMLESS = {
    "malformed": error(
        400, "thinking.signature: Field required", {"request-id": "req_1"}, type="invalid_request_error"
    ),
    "context": error(400, "prompt is too long: 300000 tokens"),
    "oversized": error(413, type="request_too_large"),
}
# What headers teach takes one report to the sidecar to come back, which is less than a real call takes.
UNHURRIED = {"stream": True, "simulate": {"event_gap_ms": 100}}
PLAIN = ["date", "above-limit", "overloaded", "burst", "probed", "in-stream", "in-body", "redirected"]


@pytest.fixture(scope="module")
def rig(shared):
    kinds = {name: row[0] for name, row in COOLDOWNS.items()} | dict.fromkeys(HARMLESS, "anthropic")
    kinds |= dict.fromkeys(PLAIN, "openai") | {"midnight": "gemini", "quota-id": "gemini", "in-messages": "anthropic"}
    lanes = {name: Lane(kind, account={"models": {name: {}, f"{name}-other": {}}}) for name, kind in kinds.items()}
    five_a_minute = {"rules": {"limits": {"rpm": 5}}}
    lanes |= {
        "unreachable": Lane(provider={"url": closed_port(shared)}),
        "spare-key": Lane(account={"keys": ["REVOKED_KEY", "KEY_SPARE_KEY"]}),
        "left-out": Lane(simulated=five_a_minute),
        "too-high": Lane("anthropic", {"rpm": 500}, simulated=five_a_minute),
        "lower": Lane(model={"rpm": 5}, simulated={"rules": {"limits": {"rpm": 500}}}),
        "outsider": Lane(model={"rpm": 20}, simulated={"rules": {"limits": {"rpm": 20}}}),
    }
    return Rig(shared, lanes, env={"REVOKED_KEY": "sk-revoked-key"})


def call(rig, lane, **fields):
    """Through the API that the lane's kind is known for."""
    if rig.policy["providers"][lane]["kind"] != "anthropic":
        return rig.chat(lane, **fields)
    return rig.post(lane, "/v1/messages", json=chat_body(**{"model": lane, "max_tokens": 20, **fields}))


def cooling_for(rig, lane) -> float:
    """The seconds that a call is told to wait, by a refusal that spares the provider."""
    reply = eventually(lambda: not (it := call(rig, lane)).is_success and it)
    assert verdict(reply)[1:3] == ("rejected_locally", "cooldown")
    return int(reply.headers["retry-after-ms"]) / 1000


@pytest.mark.parametrize("lane", COOLDOWNS)
def test_a_cooldown_follows_its_cause(rig, lane):
    _, reply, cause, status, seconds = COOLDOWNS[lane]
    first = call(rig, lane, simulate={"reply": reply})
    assert verdict(first)[:2] == (status, REJECTED)
    assert PRIVATE not in first.text
    assert rig.line(first)["cause"] == cause
    assert (rig.line(first)["input_tokens"], rig.line(first)["output_tokens"]) == (0, 0)
    assert seconds - 15 < cooling_for(rig, lane) <= seconds + 2
    # A limit is the model's. Credit and keys are the account's.
    assert call(rig, lane, model=f"{lane}-other").status_code == (200 if status == 429 else 502)


def test_a_wait_can_be_a_date(rig):
    call(rig, "date", simulate={"reply": error(429, headers={"retry-after": formatdate(time() + 50, usegmt=True)})})
    assert 30 < cooling_for(rig, "date") < 52


def test_a_daily_quota_at_gemini_lasts_until_midnight_whatever_it_says(rig):
    first = call(rig, "midnight", simulate={"reply": gemini_quota("RequestsPerDayPerProject")})
    seconds = cooling_for(rig, "midnight")
    # Pacific time is a whole number of hours from UTC.
    assert seconds <= 61 or min((time() + seconds) % 3600, -(time() + seconds) % 3600) < 15
    assert rig.line(first)["cause"] == "daily_limit"


@pytest.mark.parametrize("lane", HARMLESS)
def test_an_error_about_the_request_passes_unchanged_and_cools_nothing(rig, lane):
    sent = HARMLESS[lane]
    reply = call(rig, lane, simulate={"reply": sent})
    assert (reply.status_code, reply.json()) == (sent["status"], sent["body"])
    assert sent["headers"].items() <= reply.headers.items()
    assert call(rig, lane).headers["x-sluice-decision"] == "admitted"


def test_a_429_that_no_wait_can_cure_cools_nothing(rig):
    reply = call(rig, "above-limit", simulate={"reply": error(429, "Request too large for gpt-4o")})
    assert (verdict(reply)[:2], reply.headers["x-should-retry"]) == ((429, REJECTED), "false")
    assert call(rig, "above-limit").headers["x-sluice-decision"] == "admitted"


def test_the_back_off_from_an_overload_grows_and_ends(rig):
    rig.simulator.fault("overloaded", times=2, reply=error(503, code="server_is_overloaded"))
    eventually(lambda: call(rig, "overloaded").is_success)
    first, second, third = (request["at_ms"] for request in rig.received("overloaded"))
    assert second - first >= 990
    assert third - second >= 1990


def test_a_provider_that_cannot_be_reached_is_explained(rig):
    reply = call(rig, "unreachable")
    assert verdict(reply)[:2] == (502, REJECTED)
    assert (rig.line(reply)["cause"], rig.line(reply)["input_tokens"]) == ("unreachable", 0)


def test_a_burst_is_one_step_and_a_shorter_wait_shortens_nothing(rig):
    def fail(delay):
        wait = {"retry-after": "1"} if delay > 1000 else {}
        return call(rig, "burst", simulate={"reply": error(429, "Limit per day", wait), "first_byte_ms": delay})

    with ThreadPoolExecutor(5) as pool:
        assert {reply.status_code for reply in pool.map(fail, [1500, 1000, 1000, 1000, 1000])} == {429}
    assert 100 < cooling_for(rig, "burst") <= 120


def test_one_request_probes_before_traffic_returns(rig):
    call(rig, "probed", simulate={"reply": error(429, headers={"retry-after-ms": "700"})})

    def insist(_):
        return eventually(lambda: call(rig, "probed", simulate={"first_byte_ms": 500}).is_success)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(insist, range(4)))
    refused, probe, *others = (request["at_ms"] for request in rig.received("probed"))
    assert probe - refused >= 690
    assert min(others) - probe >= 490


@pytest.mark.parametrize(
    ("lane", "stream", "code"),
    [
        ("in-stream", True, {"code": "rate_limit_exceeded"}),
        ("in-messages", True, {"type": "rate_limit_error"}),
        ("in-body", False, {"code": 429}),
    ],
)
def test_an_error_inside_a_200_counts(rig, lane, stream, code):
    sent = error(200, "Please try again in 40s.", **code)
    simulate = {"error_after_events": 2, "error": sent["body"]} if stream else {"reply": sent}
    reply = call(rig, lane, stream=stream, simulate=simulate)
    assert (reply.status_code, '"error"' in reply.text) == (200, True)
    assert rig.line(reply)["cause"] == "minute_limit"
    assert 25 < cooling_for(rig, lane) < 42


def test_a_bad_key_is_benched_and_the_next_one_serves(rig):
    assert all(call(rig, "spare-key").is_success for _ in range(20))
    assert sum(request["account"] is None for request in rig.simulator.requests()) == 1
    assert rig.gateway.process.until_logged("of account spare-key answered 401: cause=bad_key")


def test_a_redirect_is_not_passed_on(rig):
    redirect = {"status": 307, "headers": {"location": f"{rig.simulator.url}/elsewhere"}}
    reply = call(rig, "redirected", simulate={"reply": redirect})
    assert (reply.status_code, reply.headers.get("location")) == (502, None)


def test_a_429_is_logged_without_the_providers_text(rig):
    call(rig, "quota-id", simulate={"reply": gemini_quota("TokensPerMinute")})
    line = rig.gateway.process.until_logged(r"of account quota-id answered 429: (.*)\n")[1]
    assert re.fullmatch(r"cause=minute_limit code=\S+ quota_id=TokensPerMinute wait=4[89]\S*s", line)
    assert PRIVATE not in rig.gateway.process.log


@pytest.mark.parametrize("lane", ["left-out", "too-high", "lower"])
def test_headers_supply_or_lower_a_limit_and_never_raise_one(rig, lane):
    assert all(call(rig, lane, **UNHURRIED).is_success for _ in range(5))
    assert [ran_out(call(rig, lane)) for _ in range(3)] == [("rpm", "model")] * 3


def test_headers_reveal_a_consumer_outside_sluice(rig):
    for _ in range(10):
        direct = {"json": chat_body(), "headers": {"authorization": "Bearer sk-sim-outsider"}}
        assert rig.http.post(f"{rig.simulator.url}/v1/chat/completions", **direct).is_success
    assert 5 <= sum(call(rig, "outsider", **UNHURRIED).is_success for _ in range(20)) <= 10
    assert rig.totals("outsider")["refused"] == 0
