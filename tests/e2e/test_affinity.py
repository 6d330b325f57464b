"""Conversations stay with their prompt cache, and stored state with its account and tenant, on any proxy."""

import json
from itertools import cycle

import pytest

from harness import MODEL, Simulator, events, plain_envoy
from harness.calls import attempts, by, by_header, refusal, words

ACCOUNTS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def provider(shared):
    return Simulator(shared, {name: {"rules": {"cache": {}}} for name in [*ACCOUNTS, "g1", "g2"]})


@pytest.fixture(scope="module")
def proxies(shared, provider):
    models = {MODEL: {}, "scarce": {"base_model": MODEL, "rpm": 4}, "fragile": {}}
    gemini = provider.entry({"g1": {}, "g2": {}}, models={"gemini-2.5-flash": {}}) | {"url": provider.url}
    tenants = {
        "shop": {},
        "rival": {},
        "archive": {"stored_state": "openai/b"},
        "cacher": {"stored_state": "gemini/g2"},
    }
    providers = {"openai": provider.entry({name: {} for name in ACCOUNTS}, models=models), "gemini": gemini}
    return [plain_envoy(shared, by_header(tenants) | {"providers": providers}) for _ in range(2)]


def converse(proxies, opening, turns, model=MODEL):
    """The reply to each turn. Turns go to the proxies in rotation."""
    messages, replies = [{"role": "system", "content": words(1200)}, {"role": "user", "content": opening}], []
    for proxy, _ in zip(cycle(proxies), range(turns)):
        replies.append(proxy.chat(headers=by("shop"), model=model, messages=messages))
        messages += [replies[-1].json()["choices"][0]["message"], {"role": "user", "content": "Go on"}]
    return replies


def respond(proxy, tenant, **fields):
    return proxy.http.post("/v1/responses", json={"model": MODEL, "input": "Hello", **fields}, headers=by(tenant))


def final(reply):
    assert reply.status_code == 200, reply.text
    return events(reply)[-1]["response"] if "event-stream" in reply.headers["content-type"] else reply.json()


def account(reply):
    return reply.headers["x-sluice-account"]


def test_each_conversation_stays_with_its_cache_and_they_spread_over_the_accounts(proxies):
    conversations = [converse(proxies, f"Topic {number}", 4) for number in range(12)]
    for first, *later in conversations:
        assert {account(it) for it in later} == {account(first)}
        assert all(it.json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 1200 for it in later)
    assert len({account(first) for first, *_ in conversations}) > 1


def test_a_conversation_leaves_an_account_that_is_full(proxies):
    accounts = [account(it) for it in converse(proxies[:1], "Topic", 8, model="scarce")]
    assert len(set(accounts[:3])) == 1
    assert accounts.count(accounts[0]) <= 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_of_responses_reaches_its_account_from_any_proxy(proxies, stream):
    for _ in range(4):
        first = last = respond(proxies[0], "shop", stream=stream)
        for proxy in (proxies[1], proxies[0], proxies[1]):
            previous = final(last)["id"]
            last = respond(proxy, "shop", previous_response_id=previous, stream=stream)
            assert final(last)["previous_response_id"] == previous
            assert account(last) == account(first)


@pytest.mark.parametrize("stream", [False, True])
def test_encrypted_reasoning_reaches_its_account_and_is_its_tenants_alone(proxies, stream):
    for _ in range(4):
        first = respond(proxies[0], "shop", store=False, include=["reasoning.encrypted_content"], stream=stream)
        history = [*final(first)["output"], {"role": "user", "content": "Go on"}]
        second = respond(proxies[1], "shop", input=history, store=False)
        assert (second.status_code, account(second)) == (200, account(first))
    assert refusal(respond(proxies[1], "rival", input=history), "code") == (403, "stored_state_not_allowed")


def test_no_tenant_can_use_the_stored_state_of_another(proxies, provider):
    sealed = final(respond(proxies[0], "shop"))["id"]
    assert respond(proxies[1], "shop", previous_response_id=sealed).status_code == 200
    sent = provider.requests()[-1]
    bare = json.loads(sent["body"])["previous_response_id"]
    own = final(respond(proxies[0], "rival"))["id"]
    calls = sum(it["calls"] for it in provider.totals().values())
    references = [
        {"previous_response_id": sealed},
        {"previous_response_id": bare},
        {"previous_response_id": sealed[:-25] + own[-25:]},
        {"conversation": "conv_1"},
        {"conversation": {"id": "conv_1"}},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}]},
        {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]},
        {"previous_response_id": own, "input": [{"id": "msg_1"}]},
    ]
    for reference in references:
        assert refusal(respond(proxies[1], "rival", **reference), "code") == (403, "stored_state_not_allowed")
    # Providers read the last of two equal keys, and resolve escapes in them.
    for second_key in ("previous_response_id", r"previous\u005fresponse_id"):
        body = f'{{"model":"{MODEL}","input":"Hi","previous_response_id":"{own}","{second_key}":"{bare}"}}'
        assert proxies[1].http.post("/v1/responses", content=body, headers=by("rival")).status_code in (400, 403)
    assert sum(it["calls"] for it in provider.totals().values()) == calls


def test_a_tenant_with_stored_state_is_pinned_to_that_account(proxies):
    for proxy in proxies * 3:
        assert account(respond(proxy, "archive")) == "b"
        assert account(respond(proxy, "archive", conversation="conv_1")) == "b"


def test_cached_content_goes_to_the_account_that_the_tenant_names(proxies):
    def generate(proxy, tenant):
        body = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}], "cachedContent": "cachedContents/1"}
        return proxy.http.post("/v1beta/models/gemini-2.5-flash:generateContent", json=body, headers=by(tenant))

    assert {account(generate(proxy, "cacher")) for proxy in proxies * 3} == {"g2"}
    assert generate(proxies[0], "shop").status_code == 403


def test_a_request_that_needs_stored_state_never_fails_over(proxies, provider):
    first = respond(proxies[0], "shop", model="fragile")
    provider.fault(account(first), times=1, reply={"status": 429, "headers": {"retry-after": "30"}})
    call = {"model": "fragile", "previous_response_id": final(first)["id"]}
    failed = respond(proxies[1], "shop", **call)
    assert refusal(failed, "gateway_decision") == (429, "admitted_then_provider_rejected")
    assert len(attempts(proxies[1], failed)) == 1
    assert refusal(respond(proxies[1], "shop", **call), "limiter") == (429, "cooldown")
    assert account(respond(proxies[1], "shop", model="fragile")) != account(first)
