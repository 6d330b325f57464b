"""The official SDKs, with only their base URL and key changed."""

import json
from contextlib import ExitStack

import anthropic
import openai
import pytest
from google import genai

from harness.rig import Lane, Rig, caller_key

HELLO = [{"role": "user", "content": "Hello"}]
KINDS = ["openai", "azure", "anthropic", "gemini"]


@pytest.fixture(scope="module")
def rig(shared):
    lanes = {kind: Lane(kind) for kind in KINDS}
    lanes |= {f"{kind}-daily": Lane(kind, {"rpd": 1}, tenant={"profiles": [f"{kind}-daily"]}) for kind in KINDS}
    lanes |= {f"{kind}-counting": Lane(kind, {"tpm": 200}, tenant={"limits": {"tpm": 200}}) for kind in KINDS}
    lanes["paced"] = Lane(model={"windows": [{"requests": 1, "per": "1500ms"}]})
    lanes["prefixed"] = Lane()
    return Rig(shared, lanes)


@pytest.fixture
def sdk(rig):
    """`sdk(kind, lane=kind, path=…)` is a client with the lane's key."""
    with ExitStack() as clients:

        def connect(kind, lane=None, path=None):
            key = caller_key(lane or kind)
            url = rig.url + (path if path is not None else "/v1" if kind == "openai" else "")
            make = {
                "openai": lambda: openai.OpenAI(base_url=url, api_key=key),
                "azure": lambda: openai.AzureOpenAI(azure_endpoint=url, api_key=key, api_version="2024-10-21"),
                "anthropic": lambda: anthropic.Anthropic(base_url=url, api_key=key),
                "gemini": lambda: genai.Client(api_key=key, http_options={"base_url": url}),
            }
            return clients.enter_context(make[kind]())

        yield connect


def ask(client, model):
    if isinstance(client, openai.OpenAI):
        return client.chat.completions.create(model=model, messages=HELLO, max_tokens=20)
    if isinstance(client, anthropic.Anthropic):
        return client.messages.create(model=model, messages=HELLO, max_tokens=20)
    return client.models.generate_content(model=model, contents="Hello", config={"max_output_tokens": 20})


def assert_usage_is_the_providers(rig, lane):
    served = rig.totals(lane)["completed"]
    lines = rig.logged(lane, served["calls"])
    for name in ("input_tokens", "output_tokens"):
        assert sum(line[name] for line in lines) == served[name]


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("kind", ["openai", "azure"])
def test_openai(rig, sdk, kind):
    client = sdk(kind)
    text = ask(client, kind).choices[0].message.content
    assert text
    chunks = client.chat.completions.create(model=kind, messages=HELLO, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == text
    with client.chat.completions.stream(model=kind, messages=HELLO, stream_options={"include_usage": True}) as stream:
        assert stream.get_final_completion().usage.completion_tokens == 16

    assert client.completions.create(model=kind, prompt="Hello").choices[0].text == text
    chunks = client.completions.create(model=kind, prompt=[[1, 2, 3]], stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == text
    assert len(client.embeddings.create(model=kind, input=["one", "two"]).data) == 2

    first = client.responses.create(model=kind, input="Hello")
    assert first.output_text == text
    with client.responses.stream(model=kind, input="And then?", previous_response_id=first.id) as stream:
        assert stream.get_final_response().output_text == text
    compacted = client.responses.compact(model=kind, input="Hello")
    history = [item.model_dump(exclude_none=True) for item in compacted.output]
    assert client.responses.create(model=kind, input=history + HELLO).output_text == text
    assert_usage_is_the_providers(rig, kind)


def test_anthropic(rig, sdk):
    client = sdk("anthropic")
    text = ask(client, "anthropic").content[0].text
    with client.messages.stream(model="anthropic", messages=HELLO, max_tokens=20) as stream:
        assert "".join(stream.text_stream) == text
        assert stream.get_final_message().usage.output_tokens == 16
    assert ask(sdk("openai", "anthropic"), "anthropic").choices[0].message.content == text

    # As a coding agent calls it.
    with anthropic.Anthropic(base_url=rig.url, auth_token=caller_key("anthropic")) as agent:
        betas = {"betas": ["one-2026", "two-2026"], "extra_query": {"beta": "true"}}
        agent.beta.messages.create(model="anthropic", messages=HELLO, max_tokens=20, **betas)
    sent = rig.received("anthropic")[-1]
    assert sent["path"] == "/v1/messages?beta=true"
    assert sent["headers"]["anthropic-beta"] == "one-2026,two-2026"
    assert sent["headers"]["anthropic-version"] == client.default_headers["anthropic-version"]
    assert (sent["headers"]["x-api-key"], sent["headers"].get("authorization")) == ("sk-sim-anthropic", None)
    assert_usage_is_the_providers(rig, "anthropic")


def test_gemini(rig, sdk):
    client = sdk("gemini")
    text = ask(client, "gemini").text
    assert text
    assert "".join(it.text or "" for it in client.models.generate_content_stream(model="gemini", contents="Hi")) == text
    assert ask(sdk("openai", "gemini", "/v1beta/openai"), "gemini").choices[0].message.content == text

    # No SDK asks for the array, or puts its key in the query.
    path, body = "/v1beta/models/gemini:streamGenerateContent", {"contents": [{"parts": [{"text": "Hi"}]}]}
    pieces = json.loads(rig.http.post(path, params={"key": caller_key("gemini")}, json=body).text)
    assert pieces[-1]["usageMetadata"]["candidatesTokenCount"] == 16
    assert rig.received("gemini")[-1]["path"] == path
    assert_usage_is_the_providers(rig, "gemini")

    assert client.models.embed_content(model="gemini", contents="one two three").embeddings[0].values
    # Gemini reports no usage for embeddings, so the estimate stands.
    line = rig.logged("gemini", 5)[-1]
    assert (line["input_tokens"], line["output_tokens"]) == (line["estimated_input_tokens"], 0)
    assert line["input_tokens"] >= 3


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini"])
def test_counting_costs_no_token_quota(rig, sdk, kind):
    lane, text = f"{kind}-counting", "word " * 1000
    client = sdk(kind, lane)
    count = {
        "openai": lambda: client.responses.input_tokens.count(model=lane, input=text).input_tokens,
        "anthropic": lambda: client.messages.count_tokens(model=lane, messages=HELLO, system=text).input_tokens,
        "gemini": lambda: client.models.count_tokens(model=lane, contents=text).total_tokens,
    }[kind]
    assert min(count(), count()) > 1000
    ask(client, lane)
    assert sorted(line["output_tokens"] + line["input_tokens"] for line in rig.logged(lane, 3)) == [0, 0, 24]


@pytest.mark.parametrize("kind", KINDS)
def test_a_caller_lists_the_models_that_it_may_use(sdk, kind):
    lane = f"{kind}-daily"
    client = sdk(kind, lane)
    if kind == "gemini":
        assert [model.name for model in client.models.list()] == [client.models.get(model=lane).name]
    else:
        assert [model.id for model in client.models.list()] == [client.models.retrieve(lane).id] == [lane]


@pytest.mark.parametrize("kind", KINDS)
def test_refusals_raise_the_usual_exceptions(rig, sdk, kind):
    lane = f"{kind}-daily"
    client = sdk(kind, lane)
    ask(client, lane)
    for status, name, caller, model in [
        (401, "AuthenticationError", sdk(kind, "stranger"), lane),
        (403, "PermissionDeniedError", client, kind),
        (404, "NotFoundError", client, "no-such-model"),
        (429, "RateLimitError", client, lane),
    ]:
        usual = {"gemini": genai.errors.ClientError, "anthropic": getattr(anthropic, name)}
        with pytest.raises(usual.get(kind, getattr(openai, name))) as raised:
            ask(caller, model)
        assert raised.value.response.status_code == status
    error = raised.value.response.json()["error"]
    assert (error["limiter"], error["tenant_id"]) == ("rpd", lane)
    assert error["type"] == ("rate_limit_error" if kind == "anthropic" else "rate_limited")
    assert kind != "gemini" or raised.value.status == "RESOURCE_EXHAUSTED"
    # Told not to, the SDK neither retried nor slept until tomorrow.
    assert len(rig.logged(lane, 2)) == 2


def test_an_sdk_waits_out_a_short_refusal_by_itself(rig, sdk):
    client = sdk("openai", "paced")
    assert all(ask(client, "paced").choices for _ in range(2))
    assert rig.totals("paced")["calls"] == 2


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/llm/team-a/v1"])
def test_any_base_url_works(rig, sdk, path):
    client = sdk("openai", "prefixed", path)
    assert "prefixed" in [model.id for model in client.models.list()]
    assert ask(client, "prefixed").choices
    assert rig.received("prefixed")[-1]["path"] == "/v1/chat/completions"
