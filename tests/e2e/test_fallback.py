"""Tiers take overflow at once; a fallback is used only where the class, the request and the tenant allow it."""

import pytest

from harness import MODEL, Simulator, Up, eventually
from harness.calls import Call, attempts, by, by_header, hang_up, occupy, refusal, words

CHANGES = ["quality", "context", "tools", "structured_output", "residency", "retention", "cost", "latency"]
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}
IMAGE = {"type": "image_url", "image_url": {"url": "https://images.example/cat.png"}}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}
ACCOUNTS = {
    "eu": {
        "region": "eu",
        "models": {
            "spent": {"rpd": 1},
            "provisioned": {"rpm": 2},
            "slot": {"concurrency": 1},
            "eu-spare": {},
            "us-hosted": {"region": "us"},
        },
    },
    "us": {
        "region": "us",
        "models": {
            "spare": {},
            "last": {},
            "once": {"rpd": 1},
            "short": {"base_model": MODEL, "context": 1000},
            "text-only": {"capabilities": []},
            "with-tools": {"capabilities": ["tools"]},
        },
    },
    "down": {"region": "eu", "models": {"down": {}}},
    "limited": {"models": {"limited": {}}},
    "nowhere": {"models": {"anywhere": {}}},
}


def falls_back(first, *others, changes=("quality",)):
    return {"targets": f"openai/{first}", "fallback": [{"target": f"openai/{it}", "changes": changes} for it in others]}


PROFILES = {f"changes-{it}": falls_back("spent", "spare", changes=["quality", it]) for it in CHANGES} | {
    "tiered": {"targets": ["openai/provisioned", {"target": "openai/spare", "tier": 2}]},
    "waits": falls_back("slot", "spare"),
    "failing": falls_back("down", "spare"),
    "in-order": falls_back("spent", "once", "last"),
    "short-fallback": falls_back("spent", "short"),
    "capable": falls_back("spent", "text-only", "with-tools"),
    "abroad": falls_back("spent", "spare", "anywhere", "us-hosted"),
    "abroad-on-failure": {"targets": ["openai/down", {"target": "openai/spare", "tier": 2}]},
    "at-home": falls_back("spent", "spare", "eu-spare"),
    "mixed": {"targets": ["openai/spent", "openai/limited", "openai/short"]},
}
CLASSES = {
    "interactive": {"accepts": ["quality"]},
    "agent": {"accepts": ["quality"]},
    "anything": {"priority": 2, "max_wait": "300ms", "accepts": CHANGES},
    "nothing": {"priority": 2, "max_wait": "300ms"},
}


@pytest.fixture(scope="module")
def provider(shared):
    broken = {"down": {"simulate": {"reply": {"status": 413}}}, "limited": {"simulate": {"reply": {"status": 429}}}}
    return Simulator(shared, {name: {} for name in ACCOUNTS} | broken)


@pytest.fixture(scope="module")
def gateway(shared, provider):
    tenants = {"shop": {}, "clinic": {"regions": ["eu"], "class": "anything"}, "capped": {"limits": {"rpm": 1}}}
    policy = {"providers": {"openai": provider.entry(ACCOUNTS)}, "profiles": PROFILES, "classes": CLASSES}
    gateway = Up(shared, policy | by_header(tenants) | {"failover_timeout": "2s"})
    assert gateway.chat(headers=by("shop"), model="spent").status_code == 200
    return gateway


def served(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers["x-sluice-target"].removeprefix("openai/"), reply.headers["x-sluice-decision"]


def test_the_second_tier_takes_at_once_what_the_first_has_no_room_for(gateway):
    replies = [gateway.chat(headers=by("shop", "batch"), model="tiered") for _ in range(4)]
    assert [served(it) for it in replies] == [("provisioned", "admitted")] * 2 + [("spare", "admitted")] * 2


@pytest.mark.parametrize("change", CHANGES[1:])
def test_a_class_must_accept_every_change_of_a_fallback(gateway, change):
    reply = gateway.chat(headers=by("shop", "anything"), model=f"changes-{change}")
    assert served(reply) == ("spare", "fallback")
    assert attempts(gateway, reply)[0]["decision"] == "fallback"
    refused = gateway.chat(headers=by("shop"), model=f"changes-{change}")
    assert refusal(refused, "limiter", "fallback_allowed") == (429, "rpd", False)


def test_a_fallback_comes_after_the_wait_where_waiting_can_help(gateway, provider):
    held = occupy(gateway, provider, headers=by("shop"), model="waits")
    patient = Call(gateway, headers=by("shop", "agent"), model="waits")
    eventually(lambda: gateway.metric("sluice_waiting_requests") == 1)
    hasty = gateway.chat(headers=by("shop"), model="waits")
    hang_up(held)
    assert served(hasty) == ("spare", "fallback")
    assert served(patient.reply()) == ("slot", "queued")


def test_a_patient_class_does_not_wait_for_a_day_to_end(gateway):
    reply = gateway.chat(headers=by("shop", "agent"), model="changes-quality")
    assert served(reply) == ("spare", "fallback")
    assert int(reply.headers["x-sluice-wait-ms"]) < 30_000


def test_a_failing_target_falls_back_only_for_a_class_that_accepts_it(gateway):
    assert served(gateway.chat(headers=by("shop"), model="failing")) == ("spare", "fallback")
    assert gateway.chat(headers=by("shop", "nothing"), model="failing").status_code == 413


def test_no_attempt_starts_after_the_failover_timeout(gateway):
    reply = gateway.chat(headers=by("shop"), model="failing", simulate={"first_byte_ms": 2400})
    assert (reply.status_code, len(attempts(gateway, reply))) == (413, 1)


def test_fallbacks_are_tried_in_order(gateway):
    assert [served(gateway.chat(headers=by("shop"), model="in-order"))[0] for _ in range(2)] == ["once", "last"]


def test_a_fallback_does_not_lift_the_callers_own_limit(gateway):
    assert served(gateway.chat(headers=by("capped"), model="changes-quality")) == ("spare", "fallback")
    assert refusal(gateway.chat(headers=by("capped"), model="changes-quality"), "scope") == (429, "tenant")


def test_a_request_must_fit_the_context_of_a_fallback(gateway):
    call = {"headers": by("shop"), "model": "short-fallback"}
    assert served(gateway.chat(words(500), max_tokens=400, **call)) == ("short", "fallback")
    for tokens, cap in [(1100, None), (500, 600)]:
        refused = gateway.chat(words(tokens), max_tokens=cap, **call)
        assert refusal(refused, "limiter", "fallback_allowed") == (429, "rpd", False)


def test_a_request_must_fit_the_capabilities_of_a_fallback(gateway):
    call = {"headers": by("shop"), "model": "capable"}
    assert served(gateway.chat(**call))[0] == "text-only"
    assert served(gateway.chat(tools=[TOOL], **call))[0] == "with-tools"
    for needs in ({"prompt": [IMAGE]}, {"response_format": SCHEMA}):
        assert refusal(gateway.chat(**needs, **call), "fallback_allowed") == (429, False)


def test_regions_bind_fallbacks_failovers_and_bare_model_names(gateway):
    clinic = by("clinic")
    assert served(gateway.chat(headers=clinic, model="at-home")) == ("eu-spare", "fallback")
    assert refusal(gateway.chat(headers=clinic, model="abroad"), "fallback_allowed") == (429, False)
    assert gateway.chat(headers=clinic, model="abroad-on-failure").status_code == 413
    for model in ("spare", "anywhere", "us-hosted"):
        assert refusal(gateway.chat(headers=clinic, model=model), "limiter") == (403, "region")
    listed = {model["id"] for model in gateway.http.get("/v1/models", headers=clinic).json()["data"]}
    assert listed & {"spare", "anywhere", "eu-spare"} == {"eu-spare"}


def test_with_every_target_out_for_another_reason_the_refusal_names_the_nearest(gateway):
    assert gateway.chat(headers=by("shop"), model="limited").status_code == 429
    refused = gateway.chat(words(1100), headers=by("shop"), model="mixed")
    assert refusal(refused, "limiter", "scope", "provider_model") == (429, "cooldown", "model", "limited")
    assert 60 < int(refused.headers["retry-after"]) <= 90
