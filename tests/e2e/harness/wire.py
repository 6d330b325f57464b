"""Requests that an HTTP library would not send, or not in this way."""

import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from http.client import HTTPResponse

import httpx
from h2 import events
from h2.connection import H2Connection

CHAT = "/v1/chat/completions"


@contextmanager
def post_head(url: str, headers: dict, path: str = CHAT) -> Iterator[socket.socket]:
    """An HTTP/1.1 connection on which the head of a POST has been sent, in Latin-1."""
    lines = [f"POST {path} HTTP/1.1", "host: sluice", *(f"{name}: {value}" for name, value in headers.items())]
    with _connect(url) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
        yield connection


def read_reply(connection: socket.socket) -> httpx.Response:
    with HTTPResponse(connection) as reply:
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


class Http2(AbstractContextManager):
    """Chat calls on one cleartext HTTP/2 connection, with no `content-length`."""

    def __init__(self, url: str):
        self._socket, self._client = _connect(url), H2Connection()
        self._client.initiate_connection()
        self._unsent, self._heads, self._bodies, self._ended = {}, {}, defaultdict(bytes), {}

    def __exit__(self, *_):
        self._socket.close()

    def post(self, headers: dict, body: bytes | str, trailers: dict | None = None) -> int:
        """Gives the stream's id. What does not fit the window goes on in `replies`, until it is answered."""
        stream = self._client.get_next_available_stream_id()
        start = {":method": "POST", ":scheme": "http", ":authority": "sluice", ":path": CHAT}
        self._client.send_headers(stream, list((start | headers).items()))
        self._unsent[stream] = (memoryview(body.encode() if isinstance(body, str) else body), trailers)
        self._send()
        return stream

    def cancel(self, stream: int) -> None:
        self._client.reset_stream(stream)
        self._send()

    def replies(self, count: int) -> dict[int, httpx.Response]:
        """By stream, the next so many to end, or more."""
        while len(self._ended) < count:
            received = self._socket.recv(1 << 16)
            assert received, "the connection was closed"
            for event in self._client.receive_data(received):
                self._note(event)
            self._send()
        ended, self._ended = self._ended, {}
        return ended

    def _note(self, event: events.Event) -> None:
        if isinstance(event, events.ResponseReceived):
            self._heads[event.stream_id] = dict(event.headers)
            self._unsent.pop(event.stream_id, None)
        elif isinstance(event, events.DataReceived):
            self._bodies[event.stream_id] += event.data
            self._client.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, events.StreamEnded):
            head, body = self._heads[event.stream_id], self._bodies[event.stream_id]
            self._ended[event.stream_id] = httpx.Response(int(head.pop(b":status")), headers=head, content=body)

    def _send(self) -> None:
        client, unsent, self._unsent = self._client, self._unsent, {}
        for stream, (rest, trailers) in unsent.items():
            while rest and (room := min(client.local_flow_control_window(stream), 16_384)):
                client.send_data(stream, bytes(rest[:room]), end_stream=len(rest) <= room and not trailers)
                rest = rest[room:]
            if rest:
                self._unsent[stream] = (rest, trailers)
            elif trailers:
                client.send_headers(stream, list(trailers.items()), end_stream=True)
        self._socket.sendall(client.data_to_send())


def post_http2(url: str, headers: dict, body: bytes, trailers: dict | None = None) -> httpx.Response:
    with Http2(url) as client:
        stream = client.post(headers, body, trailers)
        return client.replies(1)[stream]


def _connect(url: str) -> socket.socket:
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60)
