"""Requests as clients send them, and bad ones, which are explained and cost nothing."""

import gzip
import json

import pytest

from harness import Simulator, chat_body
from harness.rig import WIRINGS, Lane, Rig, bearer
from harness.wire import CHAT, post_head, post_http2, read_reply

MAX_BODY = 32 << 20
GOOD = json.dumps(chat_body(model="good")).encode()


@pytest.fixture(scope="module", params=WIRINGS)
def rig(shared, request):
    waits = {"model": {"windows": [{"requests": 1, "per": "300ms"}]}, "tenant": {"class": "agent"}}
    lanes = {"good": Lane(), "large": Lane(), "bad": Lane(tenant={"limits": {"rpd": 1000}}), "waits": Lane(**waits)}
    return Rig(shared, lanes, request.param)


@pytest.fixture
def refused(rig):
    """Checks a reply's status and code. Afterwards, the lane `bad` must have spent nothing."""

    def requests_left():
        return int(rig.chat("bad").headers["x-ratelimit-remaining-requests"])

    def check(reply, status, code):
        assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)
        assert reply.json()["error"]["message"]
        assert reply.headers["x-should-retry"] == "false"

    left, calls = requests_left(), rig.totals("bad")["calls"]
    yield check
    assert (requests_left(), rig.totals("bad")["calls"]) == (left - 1, calls + 1)


def padded(lane: str, size: int) -> bytes:
    body = json.dumps(chat_body(model=lane, padding="")).encode()
    return body[:-2] + b"x" * (size - len(body)) + body[-2:]


def test_a_bad_body_is_a_400(rig, refused):
    for body in [
        b"",
        b" ",
        b"model=bad",
        b"[]",
        b"{}",
        b'{"model": "bad", "messages": [',
        b'{"model": "bad"} {}',
        b'{"model": "bad", "model": "good"}',
        b'{"model": "bad", "mod\\u0065l": "good"}',
        b'{"model": "bad", "Model": "good"}',
        b'{"model": "bad", "max_tokens": 1, "max_tokens": 9999}',
        b'{"model": "bad", "stream": "yes"}',
        b'{"model": "bad", "models": ["good"]}',
        b'{"model": "bad", "route": "fallback"}',
        b'{"model": 7}',
        b'{"model": "bad\\r\\nx-injected: 1"}',
        b'{"model": "' + b"m" * 1000 + b'"}',
        b'{"model": "bad", "messages": "\xff\xfe"}',
        b'{"model": "bad", "messages": ' + b"[" * 100_000,
        '{"model": "bad"}'.encode("utf-16"),
    ]:
        refused(rig.post("bad", CHAT, content=body), 400, "invalid_body")


def test_what_is_not_served_is_explained(rig, refused):
    refused(rig.chat("bad", model="no-such-model"), 404, "model_not_found")
    refused(rig.chat("bad", headers={"x-sluice-class": "no-such-class"}), 400, "unknown_class")
    refused(rig.http.get(CHAT, headers=bearer("bad")), 405, "method_not_allowed")
    refused(rig.post("bad", "/v1/files", json=chat_body(model="bad")), 404, "unknown_path")
    refused(rig.post("stranger", CHAT, json=chat_body(model="bad")), 401, "invalid_api_key")
    refused(rig.gateway.chat(model="bad"), 401, "invalid_api_key")
    upgrade = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    refused(rig.http.get("/v1/responses", headers=bearer("bad") | upgrade), 426, "upgrade_not_supported")


def test_a_header_that_is_not_utf8_is_a_400(rig, refused):
    for name in ("authorization", "user-agent", "x-sluice-class", "x-other"):
        with post_head(rig.url, bearer("bad") | {name: "\xff\xfe", "content-length": len(GOOD)}) as connection:
            refused(read_reply(connection), 400, "invalid_header")


def test_a_bad_encoding_is_explained(rig, refused):
    def post(encoding, body):
        return rig.post("bad", CHAT, {"content-encoding": encoding}, content=body)

    refused(post("br", GOOD), 415, "unsupported_encoding")
    refused(post("gzip", GOOD), 400, "invalid_body")
    refused(post("gzip", gzip.compress(GOOD)[:-9]), 400, "invalid_body")
    refused(post("gzip", gzip.compress(padded("bad", MAX_BODY + 1), 1)), 413, "request_too_large")


def test_a_body_above_the_limit_is_a_413(rig, refused):
    with post_head(rig.url, bearer("bad") | {"content-length": MAX_BODY + 1}) as connection:
        refused(read_reply(connection), 413, "request_too_large")
    for excess in (1, 4 << 20):
        body = padded("bad", MAX_BODY + excess)
        refused(rig.post("bad", CHAT, content=body), 413, "request_too_large")
        refused(rig.post("bad", CHAT, content=iter([body])), 413, "request_too_large")
        refused(post_http2(rig.url, bearer("bad"), body), 413, "request_too_large")


def test_a_caller_that_leaves_half_way_costs_nothing(rig, refused):
    with post_head(rig.url, bearer("bad") | {"content-length": 1000}) as connection:
        connection.sendall(b'{"model": "bad", "messages": []}')


@pytest.mark.parametrize("way", ["chunked", "HTTP/2"])
def test_a_body_at_the_limit_is_served(rig, way):
    body = padded("large", MAX_BODY)
    if way == "chunked":
        reply = rig.post("large", CHAT, content=iter([body]))
    else:
        reply = post_http2(rig.url, bearer("large"), body)
    assert reply.status_code == 200, reply.text
    # The simulator's journal would hash the body whenever it is read.
    rig.simulator.reset()


def test_every_framing_brings_the_same_body(rig):
    def chunked_with_trailers():
        with post_head(rig.url, bearer("good") | {"transfer-encoding": "chunked", "trailer": "x-sum"}) as connection:
            connection.sendall(b"%x\r\n%s\r\n0\r\nx-sum: 1\r\n\r\n" % (len(GOOD), GOOD))
            return read_reply(connection)

    def after_100_continue():
        headers = bearer("good") | {"expect": "100-continue", "content-length": len(GOOD)}
        with post_head(rig.url, headers) as connection:
            assert connection.recv(1000).startswith(b"HTTP/1.1 100 ")
            connection.sendall(GOOD)
            return read_reply(connection)

    for send in [
        chunked_with_trailers,
        after_100_continue,
        lambda: rig.post("good", CHAT, content=(bytes([byte]) for byte in GOOD)),
        lambda: rig.post("good", CHAT, {"content-encoding": "gzip"}, content=gzip.compress(GOOD)),
        lambda: rig.post("good", CHAT, {"content-type": "application/x-www-form-urlencoded"}, content=GOOD),
        # As Java's client and `curl --http2` begin.
        lambda: rig.post("good", CHAT, {"connection": "upgrade, http2-settings", "upgrade": "h2c"}, content=GOOD),
        lambda: post_http2(rig.url, bearer("good"), GOOD),
        lambda: post_http2(rig.url, bearer("good"), GOOD, trailers={"x-sum": "1"}),
    ]:
        assert send().json()["usage"]["prompt_tokens"] == 8
        sent = rig.received("good")[-1]
        assert (sent["body"].encode(), sent["headers"]["content-length"]) == (GOOD, str(len(GOOD)))
        assert not {"content-encoding", "transfer-encoding", "expect", "upgrade"} & set(sent["headers"])


def test_a_request_that_waits_keeps_its_framing(rig):
    body = json.dumps(chat_body(model="waits", stream=True)).encode()
    for trailers in (None, {"x-sum": "1"}, None):
        reply = post_http2(rig.url, bearer("waits") | {"content-encoding": "gzip"}, gzip.compress(body), trailers)
        assert reply.text.endswith("data: [DONE]\n\n")


def test_odd_bodies_reach_the_provider_as_they_are(rig):
    calls = [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    for path, fields in [
        (CHAT, {"messages": [{"role": "assistant", "content": None, "tool_calls": calls}]}),
        (CHAT, {"messages": [{"role": "user", "content": "<|endoftext|><|im_start|> \0"}]}),
        (CHAT, {"messages": [{"role": "user", "content": "\ud83d alone \udc00"}]}),
        (CHAT, {"messages": [], "max_tokens": None, "n": None, "stream": None, "new": {"model": [1e300]}}),
        (CHAT, {"messages": [7, None, {"content": {"text": []}}], "tools": "none", "max_tokens": 10**30, "n": -1}),
        ("/v1/completions", {"prompt": [[1, 2, 3], [4]]}),
        ("/v1/embeddings", {"input": [1, 2, 3]}),
    ]:
        body = json.dumps({"model": "good", **fields})
        assert rig.post("good", path, content=body).headers["x-sluice-decision"] == "admitted"
        assert rig.received("good")[-1]["body"] == body


def test_a_miswired_envoy_says_so(workspace, envoy):
    def forget_the_flag(bootstrap):
        for listener in bootstrap["static_resources"]["listeners"]:
            first = listener["filter_chains"][0]["filters"][0]["typed_config"]["http_filters"][0]
            first["typed_config"].get("config", {}).pop("allow_on_headers_stop_iteration", None)

    provider = Simulator(workspace, {"a": {}})
    gateway = envoy({"identity": "none", "providers": {"openai": provider.entry()}}, edit=forget_the_flag)
    body = json.dumps(chat_body()).encode()
    for reply in (gateway.chat(), gateway.chat("word " * 100_000), post_http2(gateway.url, {}, body)):
        assert (reply.status_code, reply.json()["error"]["code"]) == (500, "gateway_miswired")
        assert "allow_on_headers_stop_iteration" in reply.text
    assert provider.requests() == []
