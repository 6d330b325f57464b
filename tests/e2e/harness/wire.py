"""Requests that an HTTP library would not send, or not in this way."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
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


def post_http2(url: str, headers: dict, body: bytes, trailers: dict | None = None) -> httpx.Response:
    """A chat call over cleartext HTTP/2, with no `content-length`. It stops sending once it is answered."""
    client, rest = H2Connection(), memoryview(body)
    client.initiate_connection()
    start = {":method": "POST", ":scheme": "http", ":authority": "sluice", ":path": CHAT}
    client.send_headers(1, list((start | headers).items()))
    head, content = {}, b""
    with _connect(url) as connection:
        while True:
            while rest and not head and (room := min(client.local_flow_control_window(1), 16_384)):
                client.send_data(1, bytes(rest[:room]), end_stream=len(rest) <= room and not trailers)
                if not (rest := rest[room:]) and trailers:
                    client.send_headers(1, list(trailers.items()), end_stream=True)
            connection.sendall(client.data_to_send())
            received = connection.recv(1 << 16)
            assert received, "the connection was closed"
            for event in client.receive_data(received):
                if isinstance(event, events.ResponseReceived):
                    head = dict(event.headers)
                elif isinstance(event, events.DataReceived):
                    content += event.data
                elif isinstance(event, events.StreamEnded):
                    return httpx.Response(int(head.pop(b":status")), headers=head, content=content)


def _connect(url: str) -> socket.socket:
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60)
