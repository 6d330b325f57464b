"""Waiting for quota: in the workers of one Envoy, and in the sidecar."""

import json
import time

import pytest

from harness import MODEL, Simulator, Up, eventually, plain_envoy
from harness.calls import Call, attempts, by, by_header, hang_up, occupy, refusal, words

ONE_SLOT = ["order", "arrival", "fair", "count", "bytes", "hog", "leaver", "patient", "timeout"]
MODELS = {name: {"concurrency": 1} for name in ONE_SLOT} | {
    "minute": {"rpm": 1},
    "streams": {},
    "large": {"base_model": MODEL, "windows": [{"tokens": 1000, "per": "1s"}]},
}
CLASSES = {
    "urgent": {"priority": 1, "max_wait": "60s"},
    "hasty": {"priority": 2, "max_wait": "100ms"},
    "few": {"priority": 2, "max_wait": "60s", "queue": {"max_requests": 4}},
    "small": {"priority": 2, "max_wait": "60s", "queue": {"max_bytes": "250KB"}},
}


def with_short_idle_timeout(bootstrap):
    """Envoy's own default is five minutes, which would end a wait unless the routes override it."""
    for listener in bootstrap["static_resources"]["listeners"]:
        listener["filter_chains"][0]["filters"][0]["typed_config"]["stream_idle_timeout"] = "0.5s"


@pytest.fixture(scope="module", params=["alone", "sidecar"])
def has_sidecar(request):
    return request.param == "sidecar"


@pytest.fixture(scope="module")
def provider(shared, has_sidecar):
    """Each gateway has its own, since the tests read the order of all that it has received."""
    return Simulator(shared, {"a": {}})


@pytest.fixture(scope="module")
def gateway(shared, provider, has_sidecar):
    tenants = {name: {"class": "urgent"} for name in ("heavy", "light")}
    tenants["light"]["teams"] = {"single": {"match": {"header": {"x-team": "single"}}, "limits": {"concurrency": 1}}}
    policy = by_header(tenants) | {"providers": {"openai": provider.entry(models=MODELS)}, "classes": CLASSES}
    if has_sidecar:
        return Up(shared, policy, workers=3)
    return plain_envoy(shared, policy, workers=3, edit=with_short_idle_timeout)


@pytest.fixture
def until_waiting(gateway):
    def until_waiting(count):
        eventually(lambda: gateway.metric("sluice_waiting_requests") == count)

    until_waiting(0)
    return until_waiting


def served_in_order(provider, model):
    """The prompts that reached the provider, after that of the call which held the slot."""
    bodies = [json.loads(it["body"]) for it in provider.requests()]
    return [body["messages"][0]["content"] for body in bodies if body["model"] == model][1:]


def test_classes_go_by_priority_across_workers(gateway, provider, until_waiting):
    held = occupy(gateway, provider, headers=by("heavy"), model="order")
    names = [name for name in ("urgent", "agent", "batch", "evaluation", "background") for _ in range(4)]
    calls = [Call(gateway, name, headers=by("heavy", name), model="order") for name in reversed(names)]
    until_waiting(len(calls))
    assert gateway.metric("sluice_waiting_requests", **{"class": "batch"}) == 4
    assert sum(count > 0 for count in gateway.stats(r"127.0.0.1_0.worker_\d.downstream_cx_total").values()) > 1
    hang_up(held)
    replies = [call.reply() for call in calls]
    assert served_in_order(provider, "order") == names
    assert {it.headers["x-sluice-decision"] for it in replies} == {"queued"}
    assert attempts(gateway, replies[0])[0]["wait_ms"] == int(replies[0].headers["x-sluice-wait-ms"]) > 0


def test_one_tenant_is_served_in_order_of_arrival(gateway, provider, until_waiting):
    held, calls = occupy(gateway, provider, headers=by("heavy"), model="arrival"), []
    for number in range(5):
        calls.append(Call(gateway, str(number), headers=by("heavy"), model="arrival"))
        until_waiting(len(calls))
        # Requests within one tick count as equal.
        time.sleep(0.02)
    hang_up(held)
    assert all(call.reply().is_success for call in calls)
    assert served_in_order(provider, "arrival") == list("01234")


def test_a_light_tenant_does_not_wait_behind_a_heavy_one(gateway, provider, until_waiting):
    held, calls = occupy(gateway, provider, headers=by("heavy"), model="fair"), []
    for tenant, count in [("heavy", 16), ("light", 3)]:
        calls += [Call(gateway, tenant, headers=by(tenant), model="fair") for _ in range(count)]
        until_waiting(len(calls))
    hang_up(held)
    assert all(call.reply().is_success for call in calls)
    assert served_in_order(provider, "fair")[:8].count("light") == 3


def test_small_requests_do_not_starve_a_large_one(gateway):
    def flood():
        call = {"headers": by("heavy", "hasty"), "model": "large", "max_tokens": 16}
        return {it.reply().status_code for it in [Call(gateway, words(200), **call) for _ in range(10)]}

    eventually(lambda: 429 in flood())
    large = Call(gateway, words(900), headers=by("light", "agent"), model="large", max_tokens=16)
    eventually(lambda: flood() and large.is_answered(), timeout=20)
    assert large.reply().status_code == 200


@pytest.mark.parametrize(("model", "name", "size", "places"), [("count", "few", 1, 4), ("bytes", "small", 20_000, 2)])
def test_a_queue_is_bounded_for_all_workers_together(gateway, provider, until_waiting, model, name, size, places):
    call = {"prompt": words(size), "headers": by("heavy", name), "model": model}
    held = occupy(gateway, provider, headers=by("heavy"), model=model)
    calls = [Call(gateway, **call) for _ in range(places)]
    until_waiting(places)
    for _ in range(6):
        refused = gateway.chat(**call)
        assert refusal(refused, "limiter", "scope", "request_class") == (429, "queue_full", "class", name)
        assert int(refused.headers["retry-after"]) > 0
    hang_up(held)
    assert all(call.reply().is_success for call in calls)


def test_a_tenant_that_fills_a_queue_makes_way_for_another(gateway, provider, until_waiting):
    held = occupy(gateway, provider, headers=by("heavy"), model="hog")
    heavy = [Call(gateway, headers=by("heavy", "few"), model="hog") for _ in range(4)]
    until_waiting(4)
    light = Call(gateway, headers=by("light", "few"), model="hog")
    eventually(lambda: any(call.is_answered() for call in [*heavy, light]))
    hang_up(held)
    assert light.reply().status_code == 200
    assert sorted(call.reply().status_code for call in heavy) == [200, 200, 200, 429]


def test_a_caller_who_leaves_frees_its_place_and_is_never_sent(gateway, provider, until_waiting):
    held = occupy(gateway, provider, headers=by("heavy"), model="leaver")
    gone = [Call(gateway, "gone", headers=by("heavy", "few"), model="leaver") for _ in range(4)]
    until_waiting(4)
    hang_up(gone)
    until_waiting(0)
    calls = [Call(gateway, "stays", headers=by("heavy", "few"), model="leaver") for _ in range(4)]
    until_waiting(4)
    hang_up(held)
    assert all(call.reply().is_success for call in calls)
    assert served_in_order(provider, "leaver") == ["stays"] * 4

    def abandoned():
        return [it for it in gateway.access_log() if (it["sluice"] or {}).get("decision") == "abandoned"]

    eventually(lambda: [it["sluice"]["profile"] for it in abandoned()].count("leaver") == 4)


def test_a_request_that_the_window_cannot_serve_in_time_is_refused_at_once(gateway):
    assert gateway.chat(headers=by("heavy"), model="minute").status_code == 200
    # Until the proxy has reported that call, a sidecar must allow for its never having been sent.
    call = {"headers": by("heavy", "hasty"), "model": "minute"}
    eventually(lambda: refusal(gateway.chat(**call), "gateway_decision") == (429, "rejected_locally"), timeout=10)
    refused = gateway.chat(**call)
    assert refusal(refused, "gateway_decision", "limiter") == (429, "rejected_locally", "rpm")
    assert 30 < int(refused.headers["retry-after"]) <= 62


def test_a_request_that_no_slot_will_be_free_for_is_refused_at_once(gateway, provider):
    call = {"headers": by("light", "hasty"), "model": "streams", "stream": True}
    lessons = [Call(gateway, **call, simulate={"first_byte_ms": 1500}) for _ in range(60)]
    assert all(lesson.reply().is_success for lesson in lessons)
    call["headers"]["x-team"] = "single"
    held = occupy(gateway, provider, **call)
    refused = gateway.chat(**call)
    hang_up(held)
    assert refusal(refused, "gateway_decision", "limiter") == (429, "rejected_locally", "concurrency")


def test_a_wait_that_ends_unserved_is_a_queue_timeout(gateway, provider):
    held = occupy(gateway, provider, headers=by("heavy"), model="timeout")
    refused = gateway.chat(headers=by("heavy", "hasty"), model="timeout")
    hang_up(held)
    assert refusal(refused, "gateway_decision", "limiter") == (429, "queue_timeout", "concurrency")
    assert attempts(gateway, refused)[0]["wait_ms"] >= 100


def test_no_timeout_of_envoy_ends_a_batch_wait(gateway, provider, until_waiting):
    def values(tree, name):
        children = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else []
        own = [tree[name]] if isinstance(tree, dict) and name in tree else []
        return own + [value for child in children for value in values(child, name)]

    dump = gateway.admin.get("/config_dump").json()
    routes = values(dump, "route")
    assert {it["timeout"] for it in routes} == {"0s"}
    # At 0s a timer is off.
    (idle_timeout,) = {it["idle_timeout"] for it in routes} - {"0s"}
    assert int(idle_timeout.removesuffix("s")) > 20 * 60
    assert not [
        it for name in ("per_try_timeout", "request_timeout", "max_stream_duration") for it in values(dump, name)
    ]

    held = occupy(gateway, provider, headers=by("heavy"), model="patient")
    patient = Call(gateway, words(30_000), headers=by("heavy", "batch"), model="patient")
    until_waiting(1)
    time.sleep(0.7)
    hang_up(held)
    assert patient.reply().headers["x-sluice-decision"] == "queued"
    assert served_in_order(provider, "patient") == [words(30_000)]
