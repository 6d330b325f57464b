"""What each kind of provider is sent, and what counts against its limits."""

import base64
import json
import struct

import pytest

from harness import chat_body, eventually
from harness.rig import Lane, Rig, ran_out, verdict

# The path of its documented base URL, the path of chat there, and the header with the key.
KINDS = {
    "openai": ("/v1", "/v1/chat/completions", "authorization"),
    "azure": ("", "/openai/v1/chat/completions", "api-key"),
    "anthropic": ("", "/v1/chat/completions", "authorization"),
    "gemini": ("", "/v1beta/openai/chat/completions", "authorization"),
    "groq": ("/openai/v1", "/openai/v1/chat/completions", "authorization"),
    "openrouter": ("/api/v1", "/api/v1/chat/completions", "authorization"),
    "mistral": ("/v1", "/v1/chat/completions", "authorization"),
    "cerebras": ("/v1", "/v1/chat/completions", "authorization"),
    "deepseek": ("", "/chat/completions", "authorization"),
    "xai": ("/v1", "/v1/chat/completions", "authorization"),
    "ollama": ("/v1", "/v1/chat/completions", "authorization"),
    "openai-compatible": ("/llm", "/llm/chat/completions", "authorization"),
}
KEY_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}

# A call that fills a limit of 1,000 tokens only if that part of it counts.
LOADS = {
    "input": {"max_tokens": 1, "simulate": {"input_tokens": 1500}},
    "cache": {"max_tokens": 1, "simulate": {"input_tokens": 1500, "cached_tokens": 1400}},
    "output": {"simulate": {"output_tokens": 1500}},
    "cap": {"max_tokens": 950, "simulate": {"output_tokens": 1}},
}
COUNTED = dict.fromkeys(KINDS, frozenset({"input", "cache", "output"})) | {
    "azure": {"output", "cap"},
    "anthropic": {"input", "output"},
    "gemini": {"input", "cache"},
    "groq": {"input", "output"},
}
# Each is filled by one call of 600 input and 600 output tokens.
LIMITS = {"rpm": 1, "rpd": 1, "tpm": 1000, "tpd": 1000, "input_tpm": 500, "output_tpm": 500}


@pytest.fixture(scope="module")
def rig(shared):
    lanes = {}
    for kind, (base_path, *_) in KINDS.items():
        models = {kind: {}} | {f"{kind}-{load}": {"tpm": 1000, "rpm": 600} for load in [*LOADS, "huge"]}
        lanes[kind] = Lane(kind, account={"models": models}, base_path=base_path)
    for name, amount in LIMITS.items():
        for level, account in {"model": {}, "account": {"limits": {name: amount}}}.items():
            lane = f"{level}-{name}"
            models = {lane: {} if account else {name: amount}, f"{lane}-other": {}}
            lanes[lane] = Lane(account={"models": models, **account})
    overrides = {"credential_header": "x-api-key", "stream_usage": False, "apis": ["chat"]}
    lanes |= {
        "overridden": Lane(provider=overrides),
        "weighted": Lane(model={"tpm": 1000, "multiplier": 2}, provider={"counts": {"output_multiplier": 5}}),
        "derived": Lane("azure", {"tpm": 2000}),
        "capped": Lane("anthropic", {"max_output": 4000}),
        "compacting": Lane("anthropic", {"input_tpm": 50_000}),
        "calibrated": Lane("anthropic"),
        "cached": Lane("anthropic", {"input_tpm": 20_000}, simulated={"rules": {"cache": {"exempt": True}}}),
        "two-keys": Lane(model={"rpm": 4}, account={"keys": ["KEY_TWO_KEYS", "SECOND_KEY"]}),
        "second-key": Lane(),
        "vision": Lane(model={"base_model": "gpt-4o", "tpm": 5000}),
    }
    profiles = {"alias": {"targets": ["openai/openai"]}, "deployment": {"targets": ["azure/azure"]}}
    profiles["flash"] = {"targets": ["gemini/gemini"]}
    return Rig(shared, lanes, env={"SECOND_KEY": "sk-sim-second-key"}, profiles=profiles)


def message(rig, lane, prompt="Hello", **fields):
    return rig.post(lane, "/v1/messages", json=chat_body(prompt, **{"model": lane, "max_tokens": 20, **fields}))


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_sets_the_path_and_the_credential(rig, kind):
    reply = rig.chat(kind, stream=True)
    assert (reply.status_code, reply.headers["x-sluice-target"]) == (200, f"{kind}/{kind}")
    sent, (_, path, header) = rig.received(kind)[-1], KINDS[kind]
    assert (sent["path"], sent["headers"]["host"]) == (path, rig.simulator.address)
    assert KEY_HEADERS & set(sent["headers"]) == {header}
    assert sent["headers"][header] == ("Bearer " if header == "authorization" else "") + f"sk-sim-{kind}"
    # Mistral refuses the option.
    assert ("stream_options" in json.loads(sent["body"])) == (kind != "mistral")


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_sets_what_counts(rig, kind):
    counted = set()
    for load, fields in LOADS.items():
        first = rig.chat(kind, model=f"{kind}-{load}", **fields)
        assert first.status_code == 200, first.text
        second = rig.chat(kind, "word " * 100, model=f"{kind}-{load}", max_tokens=1)
        if second.status_code != 200:
            assert ran_out(second) == ("tpm", "model")
            counted.add(load)
    assert counted == COUNTED[kind]
    # Whatever the provider charges, the tenant is billed what was used.
    assert rig.line(first)["output_tokens"] == 1

    huge = rig.chat(kind, model=f"{kind}-huge", max_tokens=5000)
    takes_the_cap = kind in ("azure", "groq", "cerebras")
    assert verdict(huge)[:2] == ((429, "too_large") if takes_the_cap else (200, None))


@pytest.mark.parametrize("level", ["model", "account"])
@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_holds_for_one_model_or_for_all(rig, level, limit):
    lane = f"{level}-{limit}"
    assert rig.chat(lane, simulate={"input_tokens": 600, "output_tokens": 600}).status_code == 200
    assert ran_out(rig.chat(lane, max_tokens=5)) == (limit, level)
    assert rig.chat(lane, model=f"{lane}-other", max_tokens=5).status_code == (200 if level == "model" else 429)


def test_the_keys_of_one_account_share_its_limits(rig):
    assert [rig.chat("two-keys").status_code for _ in range(6)] == [200] * 4 + [429] * 2


def test_a_policy_overrides_a_row(rig):
    assert rig.chat("overridden", stream=True).status_code == 200
    sent = rig.received("overridden")[-1]
    assert sent["headers"]["x-api-key"] == "sk-sim-overridden"
    assert "stream_options" not in sent["body"]
    refused = rig.post("overridden", "/v1/responses", json={"model": "overridden", "input": "Hello"})
    assert verdict(refused)[::2] == (400, "api")

    assert rig.line(rig.chat("weighted", simulate={"output_tokens": 100}))["output_tokens"] == 100
    assert verdict(rig.chat("weighted", max_tokens=1))[2] == "tpm"


def test_azure_derives_a_request_limit_and_paces_it(rig):
    # 2,000 TPM brings 12 RPM, which is 2 in any 10 seconds.
    replies = [rig.chat("derived", max_tokens=1) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert replies[-1].json()["error"]["retry_after_ms"] < 11_000


def test_a_model_in_the_path_is_rewritten(rig):
    path = "/openai/deployments/{}/chat/completions?api-version=2024-10-21"
    body = b'{"messages": [{"role": "user", "content": "Hello"}]}'
    assert rig.post("azure", path.format("deployment") + "&x=1", content=body).status_code == 200
    sent = rig.received("azure")[-1]
    assert (sent["path"], sent["body"].encode()) == (path.format("azure"), body)

    body = {"model": "models/flash", "content": {"parts": [{"text": "Hello"}]}}
    assert rig.post("gemini", "/v1beta/models/flash:embedContent", json=body).status_code == 200
    sent = rig.received("gemini")[-1]
    assert sent["path"] == "/v1beta/models/gemini:embedContent"
    assert json.loads(sent["body"]) == body | {"model": "models/gemini"}
    assert KEY_HEADERS & set(sent["headers"]) == {"x-goog-api-key"}


def test_all_other_bytes_stay_as_they_are(rig):
    body = (
        '{ "z":1.50e0,\t"seed":123456789012345678901, "metadata":{"model":"alias"},\r\n'
        '"messages":[{"content":"caf\\u00e9 é 漢 \\/ <|endoftext|>","role":"user"}] ,"model" : "%s", "a":[ ] }\n'
    )
    for model in ("openai", "alias"):
        assert rig.post("openai", "/v1/chat/completions", content=body % model).status_code == 200
        assert rig.received("openai")[-1]["body"] == body % "openai"


def test_max_output_lowers_the_cap_and_the_thinking_budget(rig):
    reply = message(rig, "capped", max_tokens=32_000, thinking={"type": "enabled", "budget_tokens": 31_999})
    assert reply.status_code == 200
    sent = json.loads(rig.received("capped")[-1]["body"])
    assert (sent["max_tokens"], sent["thinking"]["budget_tokens"]) == (4000, 2000)


def test_a_compaction_pass_counts(rig):
    own = {"input_tokens": 162, "output_tokens": 9}
    passes = [{"type": "compaction", "input_tokens": 99_195, "output_tokens": 300}, {"type": "message", **own}]
    reply = message(rig, "compacting", simulate={"reply": {"body": {"usage": {**own, "iterations": passes}}}})
    line = rig.line(reply)
    assert (line["input_tokens"], line["output_tokens"]) == (162, 9)
    assert (line["passes"]["input"], line["passes"]["output"]) == (99_195, 300)
    assert verdict(message(rig, "compacting"))[2] == "input_tpm"


def test_estimates_are_calibrated_by_reported_usage(rig):
    replies = [message(rig, "calibrated", "word " * 1000, simulate={"input_tokens": 2000}) for _ in range(60)]
    first, last = (rig.line(reply)["estimated_input_tokens"] for reply in (replies[0], replies[-1]))
    assert first < 1600
    assert 1800 < last < 2200


def test_expected_cache_reads_need_no_room_where_they_are_exempt(rig):
    def next_turn():
        turns.extend([{"role": "assistant", "content": "Yes"}, {"role": "user", "content": "Go on"}])
        return message(rig, "cached", messages=turns, cache_control={"type": "ephemeral"})

    turns = [{"role": "user", "content": "word " * 6000}]
    # Until cache reads are expected, each turn is charged in full, and the sidecar hears of the refund a little later.
    for _ in range(40):
        eventually(lambda: next_turn().is_success)
    # This leaves about 3,000 of the 20,000.
    eventually(lambda: message(rig, "cached", "other " * 10_000).is_success)
    assert rig.line(next_turn())["cache_read_tokens"] > 6000


def test_an_image_counts_by_its_dimensions(rig):
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 512, 512) + bytes(500_000)
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"}}
    assert rig.line(rig.chat("vision", [image]))["estimated_input_tokens"] == 85 + 170 + 7
