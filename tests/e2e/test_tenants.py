"""The hierarchy of limits, counted by one Envoy alone and with a sidecar."""

from collections import Counter
from itertools import product

import pytest

from harness import MODEL, Simulator, Up, eventually, new_key, plain_envoy
from harness.calls import Call, attempts, by, by_header, hang_up, occupy, refusal, words

LEVELS = ["tenant", "team", "key", "class", "profile", "model", "account"]
# Each has room for one call of 600 tokens in and 600 out, at $0.001 a token, and not for two.
LIMITS = {
    "rpm": {"rpm": 1},
    "rpd": {"rpd": 1},
    "tpm": {"tpm": 2000},
    "tpd": {"tpd": 2000},
    "input_tpm": {"input_tpm": 1000},
    "output_tpm": {"output_tpm": 1000},
    "concurrency": {"concurrency": 1},
    "usd_per_day": {"usd_per_day": 2},
    "usd_per_month": {"usd_per_month": 2},
    "requests_per_1h": {"windows": [{"requests": 1, "per": "1h"}]},
}
KEYS = {f"{level}-{limit}": new_key() for level, limit in product(LEVELS, LIMITS)}
TIGHT, ROOMY = new_key("tight", limits={"rpm": 1}), new_key("roomy")
NARROW = new_key("narrow", profiles=["open", "five-keys"])
ORGANIZATION_SLOTS = 40
TENANTS = {
    "guest": {"profiles": ["open"]},
    "plain": {},
    "whole": {"limits": {"rpm": 3}, "api_keys": TIGHT.entry | ROOMY.entry},
    "listed": {"profiles": ["open", "tenant-*"], "api_keys": NARROW.entry},
    "burst": {"limits": {"tpm": 100}},
    "steady": {"limits": {"windows": [{"requests": 2, "per": "400ms"}]}},
    "slots": {"limits": {"concurrency": 10}, "class": "agent"},
    "priced": {"limits": {"usd_per_day": 10}},
    "app": {
        "teams": {
            "body": {"match": {"header": {"x-team": "body"}}, "end_users": {"limits": {"rpm": 1}}},
            "header": {"match": {"header": {"x-team": "header"}}, "end_users": {"by": "header", "limits": {"rpm": 1}}},
        }
    },
}


def add_chain(policy, level, limit):
    """A path of its own from a tenant down to an account, with one limit on one level."""
    name, own = f"{level}-{limit}", {it: {"limits": LIMITS[limit] if it == level else {}} for it in LEVELS}
    key = {"main": {"sha256": KEYS[name].sha256, **own["key"]}}
    policy["tenants"][name] = {**own["tenant"], "class": name, "teams": {"main": {**own["team"], "api_keys": key}}}
    policy["classes"][name] = {**own["class"], "priority": 1, "max_wait": "300ms"}
    policy["profiles"][name] = {**own["profile"], "targets": f"openai/{name}"}
    models = {name: {"base_model": MODEL, **own["model"]["limits"]}}
    policy["providers"]["openai"]["accounts"][name] = {**own["account"], "keys": ["KEY_A"], "models": models}


@pytest.fixture(scope="module")
def provider(shared):
    return Simulator(shared, {"a": {}} | {f"k{number}": {} for number in range(5)})


@pytest.fixture(scope="module", params=[plain_envoy, Up], ids=["alone", "sidecar"])
def gateway(shared, provider, request):
    openai = provider.entry(
        {
            "a": {"models": {"open": {"base_model": MODEL}, "sixteen": {"concurrency": 16}, "secret": {}}},
            "five": {"keys": [f"KEY_K{number}" for number in range(5)], "models": {"five-keys": {"rpm": 12}}},
        }
    )
    prices = {"input": 8, "output": 40, "cache_read": 0.5, "cache_write": 12}
    policy = by_header(TENANTS) | {
        "identity": ["api_key", "header"],
        "default_tenant": "guest",
        "providers": {
            "openai": openai | {"prices": {"*": {"input": 1000, "output": 1000}}},
            "anthropic": provider.entry({"a": {"models": {"claude": {}}}}) | {"prices": {"claude": prices}},
        },
        "organization": {
            "limits": {"concurrency": ORGANIZATION_SLOTS},
            "profiles": ["open", "sixteen", "claude", "*-*"],
        },
        "classes": {},
        "profiles": {},
    }
    for level, limit in product(LEVELS, LIMITS):
        add_chain(policy, level, limit)
    return request.param(shared, policy)


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("level", LEVELS)
def test_every_level_takes_every_kind_of_limit(gateway, provider, level, limit):
    name = f"{level}-{limit}"
    call = {"headers": {"x-api-key": KEYS[name].secret}, "model": name, "prompt": words(600), "max_tokens": 600}
    held = occupy(gateway, provider, **call) if limit == "concurrency" else []
    assert held or gateway.chat(**call, simulate={"output_tokens": 600}).status_code == 200
    refused = gateway.chat(**call)
    hang_up(held)
    assert refusal(refused, "scope", "limiter", "tenant_id", "api_key_id") == (429, level, limit, name, "main")


def test_the_organization_bounds_all_tenants_together(gateway, provider):
    held = occupy(gateway, provider, ORGANIZATION_SLOTS, headers=by("plain", "agent"), model="open")
    refused = gateway.chat(model="open")
    hang_up(held)
    assert refusal(refused, "scope", "limiter", "tenant_id") == (429, "organization", "concurrency", "guest")
    assert gateway.chat(model="open", headers=by("guest", "agent")).status_code == 200


def test_a_request_that_one_level_refuses_takes_from_none(gateway):
    assert gateway.chat(key=TIGHT.secret, model="open").status_code == 200
    calls = [Call(gateway, headers={"x-api-key": TIGHT.secret}, model="open") for _ in range(10)]
    assert {refusal(call.reply(), "scope") for call in calls} == {(429, "key")}
    served = [gateway.chat(key=ROOMY.secret, model="open") for _ in range(2)]
    assert [it.headers["x-ratelimit-remaining-requests"] for it in served] == ["1", "0"]
    assert refusal(gateway.chat(key=ROOMY.secret, model="open"), "scope") == (429, "tenant")


def test_calls_at_once_cannot_pass_a_token_limit_together(gateway):
    calls = [Call(gateway, words(10), headers=by("burst"), model="open", max_tokens=16) for _ in range(100)]
    replies = [call.reply() for call in calls]
    assert Counter(it.status_code for it in replies) == {200: 3, 429: 97}
    assert sum(it.json()["usage"]["total_tokens"] for it in replies if it.is_success) <= 100


def test_steady_calls_do_not_keep_a_window_from_passing(gateway):
    served = []
    eventually(lambda: served.append(gateway.chat(headers=by("steady"), model="open").is_success) or sum(served) == 6)


def test_calls_that_time_out_or_are_reset_give_their_slots_back(gateway, provider):
    hang_up(occupy(gateway, provider, 10, headers=by("slots"), model="open"))
    broken = {"headers": by("slots"), "model": "open", "stream": True, "simulate": {"hang_after_events": 1}}
    calls = [Call(gateway, **broken) for _ in range(10)]
    eventually(lambda: all(call.is_answered() for call in calls))
    hang_up(calls)
    hang_up(occupy(gateway, provider, 10, headers=by("slots"), model="open"))


def test_a_tenant_with_long_calls_leaves_the_other_slots_free(gateway, provider):
    held = occupy(gateway, provider, 10, headers=by("slots"), model="sixteen")
    waiting = [Call(gateway, headers=by("slots"), model="sixteen") for _ in range(6)]
    eventually(lambda: gateway.metric("sluice_waiting_requests", **{"class": "agent"}) == 6)
    assert gateway.chat(headers=by("plain"), model="sixteen").headers["x-sluice-decision"] == "admitted"
    hang_up(held)
    assert {call.reply().headers["x-sluice-decision"] for call in waiting} == {"queued"}


def test_the_keys_of_one_account_share_its_limit(gateway, provider):
    statuses = [gateway.chat(headers=by("plain"), model="five-keys").status_code for _ in range(14)]
    assert statuses == [200] * 12 + [429] * 2
    assert len({it["account"] for it in provider.requests()[-12:]}) > 1


def test_usd_is_counted_at_the_price_of_each_kind_of_token(gateway):
    def message(**usage):
        reply = {"type": "message", "content": [], "usage": {"input_tokens": 0, "output_tokens": 0} | usage}
        body = {"model": "claude", "max_tokens": 1, "messages": [], "simulate": {"reply": {"body": reply}}}
        return gateway.http.post("/v1/messages", json=body, headers=by("priced"))

    # $2 + $2 + $2 + $3.60, and then $0.48.
    tokens = {"cache_read_input_tokens": 4_000_000, "cache_creation_input_tokens": 300_000}
    assert message(input_tokens=250_000, output_tokens=50_000, **tokens).status_code == 200
    eventually(lambda: gateway.metric("gen_ai_client_token_usage_total", tenant="priced") > 0)
    assert message(cache_creation_input_tokens=40_000).status_code == 200
    assert refusal(message(), "limiter") == (429, "usd_per_day")


def test_a_request_must_be_in_the_profile_list_of_every_level(gateway):
    def listed(headers):
        return {model["id"] for model in gateway.http.get("/v1/models", headers=headers).json()["data"]}

    narrow = {"x-api-key": NARROW.secret}
    assert listed(narrow) == {"open"}
    assert listed(by("listed")) == {"open"} | {f"tenant-{limit}" for limit in LIMITS}
    for headers, model in [(narrow, "five-keys"), (narrow, "tenant-rpm"), (by("plain"), "secret")]:
        assert refusal(gateway.chat(headers=headers, model=model), "code") == (403, "model_not_allowed")
    assert gateway.chat(headers=narrow, model="open").status_code == 200


def test_unknown_callers_get_the_default_tenant_and_its_bounds(gateway):
    for headers in ({}, by("nobody"), {"x-api-key": "sk-unknown"}):
        assert attempts(gateway, gateway.chat(headers=headers, model="open"))[0]["tenant"] == "guest"
        assert gateway.chat(headers=headers, model="sixteen").status_code == 403


@pytest.mark.parametrize("team", ["body", "header"])
def test_each_end_user_has_a_limit_and_the_nameless_share_one(gateway, team):
    def chat(user, decoy):
        in_body, in_header = (user, decoy) if team == "body" else (decoy, user)
        headers = by("app") | {"x-team": team} | ({"x-sluice-user": in_header} if in_header else {})
        return gateway.chat(headers=headers, model="open", user=in_body)

    for user in ("ann", "bob", None):
        assert chat(user, "one").status_code == 200
        assert refusal(chat(user, "another"), "scope", "limiter") == (429, "user", "rpm")


@pytest.mark.parametrize(
    ("tenants", "message"),
    [
        ({"a": {"share": "60%"}, "b": {"share": "50%"}}, "add up to 110"),
        ({"a": {"teams": {"x": {"share": 0.9}, "y": {"share": 0.2}}}}, "add up to 110"),
        ({"a": {"limits": {"usd_per_month": 5}}}, "has no price"),
    ],
)
def test_check_refuses_what_cannot_be_kept(workspace, provider, tenants, message):
    policy = by_header(tenants) | {"providers": {"openai": provider.entry({"a": {"models": {MODEL: {}}}})}}
    result = workspace.sluice("check", workspace.write("sluice.yaml", policy), check=False)
    assert result.returncode != 0
    assert message in result.stderr
