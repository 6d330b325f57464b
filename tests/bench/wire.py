"""A provider and a client that do as little as HTTP/1.1 allows, so that one core keeps a proxy busy."""

import asyncio
import json
import re
import time

LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
LIMIT_HEADERS = "".join(
    f"x-ratelimit-{field}-{meter}: {value}\r\n"
    for meter in ("requests", "tokens")
    for field, value in [("limit", 10**13), ("remaining", 10**13 - 1), ("reset", "1ms")]
)
# A request whose user agent starts with this is answered with so many events.
EVENTS_AGENT = b"user-agent: events "
# By a reply's `x-stream`, what sends its next event. The client calls it, so no two events ever travel together.
STREAMS = {}
STREAM_ID = re.compile(rb"x-stream: (\d+)")


def _event(data, name=None):
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(data, separators=(',', ':'))}\n\n").encode()


def _replies():
    """By the end of a path: the whole reply, a stream's repeated event, and its last."""
    text = "The quick brown fox jumps over the lazy dog."
    head = {"id": "chatcmpl-0123456789abcdef", "created": 1798761600, "model": "gpt-4o-mini-2024-07-18"}
    chunk = head | {"object": "chat.completion.chunk", "system_fingerprint": "fp_0123456789", "usage": None}
    usage = {"prompt_tokens": 250, "completion_tokens": 10, "total_tokens": 260}
    chat = (
        head | {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}], "usage": usage},
        _event(chunk | {"choices": [{"index": 0, "delta": {"content": " fox"}, "finish_reason": None}]}),
        _event(chunk | {"choices": [], "usage": usage}) + b"data: [DONE]\n\n",
    )
    tokens = {"input_tokens": 250, "output_tokens": 10}
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    response = {"id": "resp_" + "ab" * 24, "object": "response", "output": output, "usage": tokens}
    delta = {"type": "response.output_text.delta", "item_id": "msg_" + "ab" * 24, "output_index": 0, "delta": " fox"}
    block = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " fox"}}
    counts = {"promptTokenCount": 250, "candidatesTokenCount": 10, "totalTokenCount": 260}
    gemini = {"candidates": [{"content": {"parts": [{"text": " fox"}], "role": "model"}}], "usageMetadata": counts}
    return {
        b"/completions": chat,
        b"/embeddings": ({"data": [{"embedding": [0.0123456789] * 256}], "usage": {"prompt_tokens": 250}}, b"", b""),
        b"/responses": (
            response,
            _event(delta, delta["type"]),
            _event({"type": "response.completed", "response": response}, "response.completed"),
        ),
        b"/messages": (
            {"type": "message", "content": [{"type": "text", "text": text}], "usage": tokens},
            _event(block, block["type"]),
            _event({"type": "message_delta", "usage": tokens}, "message_delta"),
        ),
        b"Content": (gemini, _event(gemini), _event(gemini)),
    }


def _head(kind, framing):
    return f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\n{LIMIT_HEADERS}{framing}\r\n\r\n".encode()


def _whole(reply):
    body = json.dumps(reply).encode()
    return _head("application/json", f"content-length: {len(body)}") + body


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


REPLIES = {end: (_whole(whole), _chunk(event), _chunk(last)) for end, (whole, event, last) in _replies().items()}


class Provider(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer, self.head, self.missing = transport, b"", None, 0

    def data_received(self, data):
        if self.head is None:
            self.buffer += data
            head, found, data = self.buffer.partition(b"\r\n\r\n")
            if not found:
                return
            if not head.startswith(b"POST "):
                # A gateway may ask for the list of models.
                self.buffer = b""
                return self.transport.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            self.buffer, self.head, self.missing = b"", head, int(LENGTH.search(head)[1])
        self.missing -= len(data)
        if self.missing == 0:
            head, self.head = self.head, None
            path = head.split(b" ", 2)[1].split(b"?")[0]
            whole, event, last = next(replies for end, replies in REPLIES.items() if path.endswith(end))
            if EVENTS_AGENT in head:
                self.stream(int(head.split(EVENTS_AGENT)[1].split()[0]), event, last)
            else:
                self.transport.write(whole)

    def stream(self, events, event, last):
        def send():
            for _ in range(events):
                yield self.transport.write(event)
            self.transport.write(last + _chunk(b""))

        STREAMS[id(self)] = send()
        self.transport.write(_head("text/event-stream", f"x-stream: {id(self)}\r\ntransfer-encoding: chunked"))


def request(path, body, **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    head = f"POST {path} HTTP/1.1\r\nhost: gateway\r\ncontent-type: application/json\r\naccept: application/json\r\n"
    return f"{head}{lines}content-length: {len(body)}\r\n\r\n".encode() + body


async def exchange(reader, writer, message):
    """Sends one request and gives the body of its reply, which must be a 200."""
    writer.write(message)
    head = await reader.readuntil(b"\r\n\r\n")
    length, stream = LENGTH.search(head), STREAM_ID.search(head)
    for _ in STREAMS.pop(int(stream[1])) if stream else ():
        await reader.readuntil(b"\n\n")
    body = await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n"))
    assert head.startswith(b"HTTP/1.1 200"), head + body
    return body


async def connect(port):
    return await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)


async def send_all(connections, messages):
    """Sends the messages over the connections, and gives how long each took and the last reply."""
    times, queue, replies = [], iter(messages), []

    async def work(connection):
        for message in queue:
            started = time.perf_counter()
            replies[:] = [await exchange(*connection, message)]
            times.append(time.perf_counter() - started)

    await asyncio.gather(*map(work, connections))
    return times, replies[0]
