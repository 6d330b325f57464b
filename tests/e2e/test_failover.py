"""A failed call goes on to the next best target before the caller sees a byte."""

import hashlib
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from harness import MODEL, Simulator, Up, chat_body, events, eventually, run_load
from harness.calls import Call, attempts, by, by_header, closed_port, hang_up, occupy, refusal


def error(status, code="", headers=None):
    return {"reply": {"status": status, "headers": headers or {}, "body": {"error": {"message": "No", "code": code}}}}


# By name: what the first target does, and the cause that is logged.
FAULTS = {
    "limit": (error(429, "rate_limit_exceeded"), "minute_limit"),
    "credit": (error(429, "insufficient_quota"), "no_credit"),
    "key": (error(401, "invalid_api_key"), "bad_key"),
    "retired": (error(404, "model_not_found"), "model_gone"),
    "context": (error(400, "context_length_exceeded"), "too_large"),
    "size": (error(413), "too_large"),
    "broken": (error(500), "overloaded"),
    "overload": (error(529), "overloaded"),
    # Many providers stand behind an Envoy of their own, whose headers would talk ours out of a retry.
    "envoy": (error(503, headers={"x-envoy-ratelimited": "true", "x-envoy-overloaded": "true"}), "overloaded"),
    "reset": ({"reset": True}, "unreachable"),
    "refused": ({}, "unreachable"),
}
CASES = [f"{fault}-{mode}" for fault, mode in product(FAULTS, ["whole", "stream"])]
SIMULATED = {case: {"simulate": FAULTS[case.split("-")[0]][0]} for case in CASES} | {
    "spare": {},
    "slot": {},
    "small": {"simulate": error(413)},
    "crowded": {"simulate": error(429) | {"first_byte_ms": 1000}},
    "dead-key": {"simulate": error(401, "invalid_api_key")},
    **{f"small-{number}": {"simulate": error(413)} for number in range(6)},
    **{name: {} for name in ("limiting", "healthy", "cut", "faulty")},
}


@pytest.fixture(scope="module")
def provider(shared):
    return Simulator(shared, SIMULATED, keep_requests=20)


@pytest.fixture(scope="module")
def mortal(shared):
    return Simulator(shared, {"mortal": {}})


@pytest.fixture(scope="module")
def gateway(shared, provider, mortal):
    def first(account, then="other/spare"):
        return {"targets": [f"openai/{account}", {"target": then, "tier": 2}]}

    accounts = {name: {"models": {name: {}}} for name in SIMULATED}
    for case in ("refused-whole", "refused-stream"):
        accounts[case]["url"] = closed_port(shared)
    accounts["slot"]["models"]["slot"] = {"concurrency": 1}
    accounts["dead-key"]["keys"] = ["KEY_DEAD_KEY", "KEY_SPARE"]
    accounts["mortal"] = {"url": f"{mortal.url}/v1"}
    for name in ("limiting", "healthy", "mortal"):
        accounts[name]["models"] = {MODEL: {}}
    profiles = {name: first(name) for name in [*CASES, "small", "crowded", "cut", "faulty"]} | {
        "hopeless": {"targets": [f"openai/small-{number}" for number in range(6)]},
        "twice": {"targets": ["openai/small-0", "openai/small-1"], "fallback": ["openai/small-0", "openai/small-1"]},
        "then-full": first("small", "openai/slot"),
    }
    other = provider.entry({"spare": {"models": {"spare": {}}}}, kind="openai-compatible")
    tenants = {case: {"limits": {"rpm": 2, "concurrency": 1}, "class": "agent"} for case in CASES} | {"shop": {}}
    policy = {"providers": {"openai": provider.entry(accounts), "other": other}, "profiles": profiles}
    classes = {"brief": {"priority": 2, "max_wait": "600ms"}}
    return Up(shared, policy | by_header(tenants) | {"classes": classes})


def routes(gateway, reply):
    """The model of each attempt."""
    return [it.get("provider_scope", "").split("/")[-1] for it in attempts(gateway, reply)]


@pytest.mark.parametrize("case", CASES)
def test_each_cause_fails_over_to_another_provider_and_the_tenant_pays_once(gateway, case):
    fault, mode = case.split("-")
    reply = gateway.chat(headers=by(case), model=case, stream=mode == "stream")
    assert (reply.status_code, reply.headers["x-sluice-target"]) == (200, "other/spare")
    assert "x-sluice-retry" not in reply.headers
    assert (events(reply)[-1] if mode == "stream" else reply.json())["choices"][0]["finish_reason"] == "stop"
    failed, served = attempts(gateway, reply)
    assert (failed["decision"], failed["cause"], failed["input_tokens"]) == ("failed_over", FAULTS[fault][1], 0)
    assert (served["attempts"], served["output_tokens"]) == (2, 16)
    # The second of its two requests a minute is still there.
    assert gateway.chat(headers=by(case), model="spare").status_code == 200


def test_failed_attempts_count_as_no_request_of_the_tenant(gateway):
    before = gateway.metric("sluice_provider_failures_total", account="small", cause="too_large")
    assert all(gateway.chat(headers=by("shop", "evaluation"), model="small").is_success for _ in range(3))
    eventually(lambda: gateway.metric("sluice_provider_failures_total", account="small") == before + 3)
    eventually(lambda: gateway.metric("sluice_requests_total", **{"class": "evaluation"}) == 3)


def test_a_dead_key_gives_way_to_the_next_key_of_its_account(gateway):
    replies = [gateway.chat(headers=by("shop"), model="dead-key") for _ in range(20)]
    assert all(it.is_success for it in replies)
    assert sum(len(attempts(gateway, it)) - 1 for it in replies) == 1


def test_the_callers_own_mistake_is_not_sent_elsewhere(gateway):
    reply = gateway.chat(headers=by("shop"), model="faulty", simulate=error(400, "invalid_value"))
    assert refusal(reply, "code") == (400, "invalid_value")
    assert routes(gateway, reply) == ["faulty"]


def test_a_stream_that_has_begun_is_not_sent_again(gateway, provider):
    reply = gateway.chat(headers=by("shop"), model="cut", stream=True, simulate={"error_after_events": 2})
    assert "error" in events(reply)[-1]
    assert routes(gateway, reply) == ["cut"]


def test_a_provider_cannot_ask_for_a_retry_or_speak_for_the_gateway(gateway):
    forged = {"x-sluice-retry": "1", "x-sluice-target": "forged", "x-sluice-decision": "forged"}
    for status in (200, 400):
        reply = gateway.chat(headers=by("shop"), model="faulty", simulate=error(status, "invalid_value", forged))
        assert (reply.status_code, reply.headers["x-sluice-target"]) == (status, "openai/faulty")
        assert reply.headers["x-sluice-decision"] == "admitted"
        assert routes(gateway, reply) == ["faulty"]


def test_a_caller_cannot_steer_retries_or_the_cluster(gateway):
    steering = {"x-envoy-max-retries": "0", "x-sluice-cluster": "sluice_sidecar", "x-envoy-attempt-count": "9"}
    assert routes(gateway, gateway.chat(headers=by("shop") | steering, model="small")) == ["small", "spare"]
    steering = {"x-envoy-retry-on": "5xx,retriable-4xx", "x-envoy-max-retries": "9", "x-sluice-retry": "1"}
    assert routes(gateway, gateway.chat(headers=by("shop") | steering, model="faulty", simulate=error(409))) == [
        "faulty"
    ]


def test_attempts_are_bounded_and_no_route_is_tried_twice(gateway):
    reply = gateway.chat(headers=by("shop"), model="hopeless")
    tried = routes(gateway, reply)
    assert (reply.status_code, len(tried), len(set(tried))) == (413, 4, 4)
    assert "x-sluice-retry" not in reply.headers
    assert sorted(routes(gateway, gateway.chat(headers=by("shop"), model="twice"))) == ["small-0", "small-1"]


def test_the_deadline_spans_all_attempts(gateway, provider):
    held = occupy(gateway, provider, headers=by("shop"), model="slot")
    late = gateway.chat(headers=by("shop", "brief"), model="then-full", simulate={"first_byte_ms": 700})
    in_time = Call(gateway, headers=by("shop", "agent"), model="then-full")
    eventually(lambda: gateway.metric("sluice_waiting_requests") == 1)
    hang_up(held)
    # With a deadline of its own, the second attempt would have waited and ended as a `queue_timeout`.
    assert refusal(late, "limiter", "gateway_decision") == (429, "concurrency", "rejected_locally")
    assert attempts(gateway, late)[-1]["wait_ms"] >= 700
    assert routes(gateway, in_time.reply()) == ["small", "slot"]


def test_a_25_mib_body_fails_over_whole(gateway, provider):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (25 << 20)}}
    body = json.dumps(chat_body([image], model="small")).encode()
    reply = gateway.http.post("/v1/chat/completions", content=body, headers=by("shop"))
    assert routes(gateway, reply) == ["small", "spare"]
    assert provider.requests()[-1]["body_sha256"] == hashlib.sha256(body.replace(b'"small"', b'"spare"')).hexdigest()


def test_300_requests_fail_over_at_once(gateway):
    calls = [Call(gateway, headers=by("shop"), model="crowded", stream=number % 2 == 0) for number in range(300)]
    replies = [call.reply() for call in calls]
    assert Counter((it.status_code, it.headers.get("x-sluice-target")) for it in replies) == {(200, "other/spare"): 300}
    # Envoy's default would let three through.
    eventually(lambda: gateway.metric("sluice_provider_failures_total", account="crowded") > 30)


def test_callers_see_no_error_while_two_of_three_accounts_fail(shared, gateway, provider, mortal):
    def failures(account, cause):
        return gateway.metric("sluice_provider_failures_total", account=account, cause=cause)

    def send():
        workload = {"rate": 100, "mean_prompt_tokens": 50, "median_output_tokens": 16}
        while not done:
            flow = gateway.flow(headers=by("shop"), workload=workload, duration_ms=700, seed=len(reports))
            reports.append(run_load(calls=flow)["calls"])

    reports, done = [], False
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            eventually(lambda: all((provider.totals() | mortal.totals())[it]["calls"] for it in ("limiting", "mortal")))
            provider.fault("limiting", **error(429, "rate_limit_exceeded", {"retry-after": "1"}))
            # A stream that has begun cannot fail over, so none may be running when the process dies.
            mortal.fault("mortal", reset=True)
            time.sleep(0.1)
            eventually(lambda: mortal.totals()["mortal"]["in_flight"] == 0)
            mortal.process.kill()
            mortal.process.wait()
            closed_port(shared, int(mortal.address.split(":")[1]))
            eventually(lambda: gateway.stats(f"{mortal.address.split(':')[1]}.upstream_cx_connect_fail").popitem()[1])
            eventually(lambda: failures("limiting", "minute_limit") > 1 and failures("mortal", "unreachable") > 0)
        finally:
            done = True
    sending.result()
    assert all(it["by_status"] == {"200": it["sent"]} and not it["transport_errors"] for it in reports)
