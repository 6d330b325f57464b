"""Requests and replies are held to the end of a turn of Envoy's loop, whatever pieces they come in."""

import json
import socket
import time
from collections import Counter

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from harness import MODEL, chat_body, eventually, new_key, plain_envoy
from harness.calls import Call, attempts, refusal
from harness.rig import WIRINGS
from harness.wire import Http2

KEY = new_key()
BEARER = {"authorization": f"Bearer {KEY.secret}"}
SLOTS = 90
USAGE = {"prompt_tokens": 11, "completion_tokens": 7}
# Each has a model of its own, since it leaves that model closed.
MISHAPS = ["breaks-off", "caller-leaves"]


def listen(shared) -> socket.socket:
    listener = shared.enter_context(socket.create_server(("127.0.0.1", 0), backlog=2 * SLOTS))
    listener.settimeout(60)
    return listener


@pytest.fixture(scope="module")
def provider(shared):
    """A socket on which the test answers by hand."""
    return listen(shared)


@pytest.fixture(scope="module")
def http2_provider(shared):
    return listen(shared)


@pytest.fixture(scope="module", params=WIRINGS)
def gateway(shared, provider, http2_provider, request):
    def entry(listener, models):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        return {"kind": "openai", "url": url, "keys": ["KEY"], "models": models}

    def speak_http2(bootstrap):
        (cluster,) = (it for it in bootstrap["static_resources"]["clusters"] if it["name"].endswith(http2_port))
        (options,) = cluster["typed_extension_protocol_options"].values()
        options["explicit_http_config"] = {"http2_protocol_options": {}}

    http2_port = str(http2_provider.getsockname()[1])
    policy = {
        "failover": request.param == WIRINGS[0],
        "providers": {
            "one": entry(provider, {MODEL: {"concurrency": SLOTS}, "used-up": {}} | {it: {} for it in MISHAPS}),
            "two": entry(http2_provider, {"h2": {}}),
        },
        "classes": {"interactive": {"max_wait": "0s"}},
        "tenants": {"shop": {"api_keys": KEY.entry}},
    }
    return plain_envoy(shared, policy, workers=1, env={"KEY": "sk-provider"}, edit=speak_http2)


def accept(provider) -> tuple[socket.socket, str]:
    """The next call, and its prompt."""
    connection, received = provider.accept()[0], b""
    while not received.endswith(b"]}"):
        received += (more := connection.recv(1 << 16))
        assert more, received
    return connection, json.loads(received.partition(b"\r\n\r\n")[2])["messages"][0]["content"]


def head(status: int, framing: str) -> bytes:
    return f"HTTP/1.1 {status} X\r\nconnection: close\r\nopenai-project: secret\r\n{framing}\r\n\r\n".encode()


def answer(text: str, status: int = 200) -> tuple[bytes, bytes]:
    content = {"choices": [{"message": {"content": text}}], "usage": USAGE} if status == 200 else {"error": text}
    body = json.dumps(content).encode()
    return head(status, f"content-length: {len(body)}"), body


def logged(gateway, model: str) -> dict:
    """The entry of the first call for this model."""
    return eventually(lambda: [it for line in gateway.access_log() if (it := line["sluice"]).get("profile") == model])[
        0
    ]


def tokens(gateway, reply) -> tuple[int, int]:
    (line,) = attempts(gateway, reply)
    return line["input_tokens"], line["output_tokens"]


@pytest.mark.parametrize(("status", "charged"), [(200, (11, 7)), (400, (0, 0))])
@pytest.mark.parametrize(("size", "cuts"), [(9, []), (9, [0]), (9, [5]), (9, [5, 9]), (50_000, []), (500_000, [5])])
def test_a_reply_in_any_pieces_arrives_whole_and_is_charged_once(gateway, provider, status, charged, size, cuts):
    call = Call(gateway, headers=BEARER)
    start, body = answer("x" * size, status)
    with accept(provider)[0] as connection:
        for begin, end in zip([0, *cuts], [*cuts, None], strict=True):
            connection.sendall(start + body[begin:end])
            start = b""
            time.sleep(0.03)
        reply = call.reply()
    assert (reply.status_code, reply.content, reply.headers.get("openai-project")) == (status, body, None)
    assert tokens(gateway, reply) == charged


@pytest.mark.parametrize(("status", "charged"), [(200, (11, 7)), (400, (0, 0))])
@pytest.mark.parametrize("last_frame", ["empty", "trailers"])
@pytest.mark.parametrize("pause_after", [None, "headers", "body"])
def test_a_reply_over_http2_can_end_after_its_body(gateway, http2_provider, status, charged, last_frame, pause_after):
    call, body = Call(gateway, headers=BEARER, model="h2"), answer("Hi", status)[1]
    server = H2Connection(H2Configuration(client_side=False))
    server.initiate_connection()
    with http2_provider.accept()[0] as connection:
        while not any(isinstance(it, events.StreamEnded) for it in server.receive_data(connection.recv(1 << 16))):
            connection.sendall(server.data_to_send())
        frames = {
            "headers": lambda: server.send_headers(1, [(":status", str(status))]),
            "body": lambda: server.send_data(1, body),
            "empty": lambda: server.end_stream(1),
            "trailers": lambda: server.send_headers(1, [("x-sum", "1")], end_stream=True),
        }
        for frame in ("headers", "body", last_frame):
            frames[frame]()
            if frame == pause_after:
                connection.sendall(server.data_to_send())
                time.sleep(0.03)
        # The next test gets a connection of its own.
        server.close_connection()
        connection.sendall(server.data_to_send())
        reply = call.reply()
    assert (reply.status_code, reply.content, tokens(gateway, reply)) == (status, body, charged)


def test_a_provider_that_sends_blanks_while_it_thinks_is_heard(gateway, provider):
    call, body = Call(gateway, headers=BEARER), answer("Hi")[1]
    with accept(provider)[0] as connection:
        connection.sendall(head(200, "transfer-encoding: chunked") + b"1\r\n \r\n")
        gateway.process.until(lambda: connection.sendall(b"1\r\n \r\n") or call.is_answered())
        connection.sendall(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
        reply = call.reply()
    assert (reply.content.lstrip(), tokens(gateway, reply)) == (body, (11, 7))


def test_usage_counts_in_a_reply_that_breaks_off_while_it_is_held(gateway, provider):
    call, body = Call(gateway, headers=BEARER), answer("Hi")[1].replace(b": 7", b": 777")
    with accept(provider)[0] as connection:
        connection.sendall(head(200, f"content-length: {len(body) + 1}") + body)
    gateway.process.until(lambda: any(line["sluice"].get("output_tokens") == 777 for line in gateway.access_log()))
    call.hang_up()


def test_limit_headers_count_in_a_reply_that_breaks_off_while_it_is_held(gateway, provider):
    limits = "x-ratelimit-limit-requests: 1\r\nx-ratelimit-remaining-requests: 0\r\nx-ratelimit-reset-requests: 59s"
    call = Call(gateway, headers=BEARER, model="used-up")
    with accept(provider)[0] as connection:
        connection.sendall(head(200, f"{limits}\r\ncontent-length: 99") + b"{")
    logged(gateway, "used-up")
    call.hang_up()
    assert refusal(gateway.chat(key=KEY.secret, model="used-up"), "gateway_decision") == (429, "rejected_locally")


@pytest.mark.parametrize("mishap", MISHAPS)
def test_an_error_that_is_cut_short_costs_nothing_and_starts_its_cooldown(gateway, provider, mishap):
    def heard() -> int:
        return sum(gateway.stats("upstream_cx_rx_bytes_total").values())

    before, call = heard(), Call(gateway, headers=BEARER, model=mishap)
    with accept(provider)[0] as connection:
        connection.sendall(head(429, "retry-after: 50\r\ncontent-length: 99") + b"<h1>Too many requests, so wait")
        if mishap == "breaks-off":
            connection.close()
        else:
            eventually(lambda: heard() > before)
            call.hang_up()
        line = logged(gateway, mishap)
    call.hang_up()
    assert (line["input_tokens"], line["output_tokens"], line.get("cause")) == (0, 0, "minute_limit")
    assert refusal(gateway.chat(key=KEY.secret, model=mishap), "limiter") == (429, "cooldown")


def test_hundreds_in_one_turn_each_get_their_own_answer_and_leave_nothing_in_flight(gateway, provider):
    for _ in range(2):
        with Http2(gateway.url) as client:
            with gateway.process.paused():
                calls = {client.post(BEARER, json.dumps(chat_body(f"#{n}"))): f"#{n}" for n in range(SLOTS + 30)}
                others = [client.post(headers, "{") for headers in [BEARER, {}] * 40]
                client.cancel(client.post(BEARER, "{"))
            refused = client.replies(len(others) + 30)
            assert Counter(reply.status_code for reply in refused.values()) == {400: 40, 401: 40, 429: 30}

            admitted = [accept(provider) for _ in range(SLOTS)]
            with gateway.process.paused():
                for number, (connection, prompt) in enumerate(admitted):
                    with connection:
                        connection.sendall(b"".join(answer(prompt, 200 if number % 3 else 400)))
                client.cancel(next(stream for stream in calls if stream not in refused))
            replies = client.replies(SLOTS - 1)
            assert all(f'"{calls[stream]}"' in reply.text for stream, reply in replies.items())
