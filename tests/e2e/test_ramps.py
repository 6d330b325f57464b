"""Traffic that starts gently, and rollouts that stop by themselves."""

import time

import httpx
import pytest

from harness import MODEL, Simulator, chat_body, eventually, new_key, plain_envoy
from harness.calls import Call, by, by_header, hang_up, occupy, refusal, words
from harness.fleet import Fleet

RAMP = {"ramp": {"requests": 3}}
KEY = new_key(**RAMP)
# A minute, shrunk.
PERIOD_MS = 1500
ACCELERATING = {"rules": {"acceleration": {"floor": 1200, "factor": 1.8}, "window_ms": PERIOD_MS}}
SIMULATED = {name: {} for name in ("a", "ramped", "warming")} | {
    "accelerating": ACCELERATING,
    "unguarded": ACCELERATING,
    "limiting": {"simulate": {"reply": {"status": 429, "headers": {"retry-after-ms": "1"}}}},
    "broken": {"simulate": {"reply": {"status": 500}}},
    "slow": {"simulate": {"first_byte_ms": 100}},
}
ACCOUNTS = {name: {"models": {name: {"base_model": MODEL}}} for name in ("limiting", "broken", "slow")} | {
    "a": {"models": {"old": {}, "new": {}}},
    "ramped": {"models": {"ramped": {}}, **RAMP},
    "accelerating": {"models": {MODEL: {}}, "ramp": {"tokens": 1000, "growth": "50%", "per": f"{PERIOD_MS}ms"}},
    "warming": {"models": {"warming": {}}, "ramp": {"requests": 4, "growth": "100%", "per": f"{PERIOD_MS}ms"}},
}


def rolling(to="new", over="1s", **fields):
    return {"targets": "openai/old", "rollout": {"to": f"openai/{to}", "over": over, **fields}}


PROFILES = {
    "by-tenant": rolling(tenants=["early"]),
    "by-route": rolling(routes=["/beta/"]),
    "by-half": rolling(percent="50%"),
    "changing": {
        "targets": "openai/old",
        "rollout": {"to": {"target": "openai/new", "changes": ["cost"]}, "over": "1s"},
    },
    "limiting": rolling("limiting", "20s", pause_when={"fallback": "100%"}),
    "broken": rolling("broken", "20s"),
    "slow": rolling("slow", "20s", pause_when={"p95_latency": "50ms"}),
    "crowded": rolling(over="1h", pause_when={"queue_depth": 2}) | {"limits": {"concurrency": 1}},
}


@pytest.fixture(scope="module")
def provider(shared):
    return Simulator(shared, SIMULATED)


@pytest.fixture(scope="module")
def fleet(shared, provider):
    tenants = {"shop": {}, "early": {}, "ramped": RAMP, "keyed": {"api_keys": KEY.entry}}
    classes = {"gentle": {"priority": 2, "max_wait": "300ms", **RAMP}, "agent": {"accepts": ["cost"]}}
    policy = {"providers": {"openai": provider.entry(ACCOUNTS)}, "profiles": PROFILES, "classes": classes}
    return Fleet(shared, policy | by_header(tenants) | {"identity": ["api_key", "header"]})


@pytest.fixture(scope="module")
def sidecar(fleet):
    return fleet.start_sidecars()


@pytest.fixture(scope="module")
def gateway(shared, fleet, sidecar):
    gateway = plain_envoy(shared, fleet.policy)
    eventually(lambda: gateway.http.get("/sluice/ready").is_success)
    return gateway


def rollout(sidecar, profile):
    return next(it for it in sidecar.status()["rollouts"] if it["profile"] == profile)


def steer(sidecar, profile, action):
    sidecar.admin.post("/api/v1/rollouts/steer", json={"profile": profile, "action": action}).raise_for_status()


def targets(gateway, model, count, headers=None):
    """Where so many calls at once are served."""
    replies = [it.reply() for it in [Call(gateway, headers=headers or by("shop"), model=model) for _ in range(count)]]
    assert [it.text for it in replies if it.is_error] == []
    return [it.headers["x-sluice-target"].removeprefix("openai/") for it in replies]


@pytest.mark.parametrize(
    ("level", "headers", "model"),
    [
        ("tenant", by("ramped"), "old"),
        ("key", {"x-api-key": KEY.secret}, "old"),
        ("class", by("shop", "gentle"), "old"),
        ("account", by("shop"), "ramped"),
    ],
)
def test_a_ramp_bounds_the_first_minute(gateway, level, headers, model):
    assert all(gateway.chat(headers=headers, model=model).is_success for _ in range(3))
    assert refusal(gateway.chat(headers=headers, model=model), "limiter", "scope") == (429, "ramp", level)


def test_a_cold_start_at_full_load_passes_no_acceleration_limit(gateway, provider):
    call = {"prompt": words(77), "max_tokens": 16}
    with httpx.Client(headers={"authorization": "Bearer sk-sim-unguarded"}, trust_env=False) as direct:
        statuses = {
            direct.post(f"{provider.url}/v1/chat/completions", json=chat_body(**call)).status_code for _ in range(45)
        }
    assert 429 in statuses

    # In a shrunk minute, a busy machine could otherwise push a call into the provider's next one.
    time.sleep(-time.time() % (PERIOD_MS / 1000))
    calls = [Call(gateway, headers=by("shop", "batch"), **call) for _ in range(45)]
    assert all(call.reply().is_success for call in calls)
    totals = provider.totals()["accelerating"]
    assert totals["refused"] == 0
    assert totals["peak_use"]["tpm"] > 1200


def test_an_account_warms_up_again_after_a_cooldown(gateway, provider, sidecar):
    def limit():
        return next(it for it in sidecar.status()["scopes"] if it["key"] == "account/openai/warming")["limits"][0]

    targets(gateway, "warming", 4, by("shop", "agent"))
    eventually(lambda: limit()["limit"] == 8)
    provider.fault("warming", times=1, reply={"status": 429, "headers": {"retry-after-ms": "50"}})
    assert gateway.chat(headers=by("shop", "agent"), model="warming").status_code == 429
    targets(gateway, "warming", 7, by("shop", "agent"))
    times = [it["at_ms"] for it in provider.requests()[-7:]]
    assert sum(at < times[0] + PERIOD_MS / 2 for at in times) <= 4


def test_a_rollout_moves_only_its_tenants_routes_and_percentage(gateway):
    eventually(lambda: set(targets(gateway, "by-tenant", 10, by("early"))) == {"new"})
    assert set(targets(gateway, "by-tenant", 10)) == {"old"}
    assert 20 <= targets(gateway, "by-half", 100).count("new") <= 80
    for prefix, target in [("/beta/v1", "openai/new"), ("/v1", "openai/old")]:
        reply = gateway.http.post(f"{prefix}/chat/completions", json=chat_body(model="by-route"), headers=by("shop"))
        assert reply.headers["x-sluice-target"] == target


def test_a_rollout_moves_only_the_classes_that_accept_its_changes(gateway):
    eventually(lambda: set(targets(gateway, "changing", 10, by("shop", "agent"))) == {"new"})
    assert set(targets(gateway, "changing", 10)) == {"old"}


def test_a_long_queue_pauses_a_rollout(gateway, provider, sidecar):
    call = {"headers": by("shop", "agent"), "model": "crowded"}
    calls = occupy(gateway, provider, **call) + [Call(gateway, **call) for _ in range(3)]
    try:
        eventually(lambda: rollout(sidecar, "crowded")["state"] == "paused")
    finally:
        hang_up(calls)
    assert "3 requests were waiting" in rollout(sidecar, "crowded")["reason"]


def test_a_rollout_onto_a_bad_target_pauses_and_stays_so_through_a_restart(gateway, fleet, sidecar):
    reasons = {"limiting": "got a 429", "broken": "not served by the new target", "slow": "slower than p95_latency"}

    def send_until_paused():
        running = [name for name in reasons if rollout(sidecar, name)["state"] == "running"]
        for name in running:
            targets(gateway, name, 10, by("shop", "agent"))
        return not running

    for name in reasons:
        steer(sidecar, name, "rollback")
        steer(sidecar, name, "resume")
    eventually(send_until_paused)
    paused = {name: rollout(sidecar, name) for name in reasons}
    for name, reason in reasons.items():
        assert paused[name]["state"] == "paused"
        assert reason in paused[name]["reason"]
        assert 0 < paused[name]["part"] < 1

    sidecar.process.stop()
    fleet.start_sidecars()
    for name, before in paused.items():
        assert rollout(sidecar, name) == before | {"part": pytest.approx(before["part"])}
    steer(sidecar, "slow", "resume")
    eventually(lambda: rollout(sidecar, "slow")["part"] > paused["slow"]["part"])
    steer(sidecar, "slow", "rollback")
    eventually(lambda: set(targets(gateway, "slow", 50, by("shop", "agent"))) == {"old"})
