"""Calls that stay open while a test goes on, and what became of a call."""

import http.client
import json
import select
import socket
from urllib.parse import urlsplit

import httpx

from harness.gateway import Gateway, chat_body
from harness.process import Workspace, eventually
from harness.simulator import Simulator


class Call:
    """A chat call on a connection of its own. It is sent at once, and read only by `reply()`."""

    def __init__(self, gateway: Gateway, prompt: str = "Hello", *, headers: dict | None = None, **fields):
        self._connection = http.client.HTTPConnection(urlsplit(gateway.url).netloc, timeout=90)
        self._connection.request("POST", "/v1/chat/completions", json.dumps(chat_body(prompt, **fields)), headers or {})

    def is_answered(self) -> bool:
        poll = select.poll()
        poll.register(self._connection.sock, select.POLLIN)
        return bool(poll.poll(0))

    def reply(self) -> httpx.Response:
        try:
            response = self._connection.getresponse()
            return httpx.Response(response.status, headers=response.getheaders(), content=response.read())
        finally:
            self.hang_up()

    def hang_up(self) -> None:
        self._connection.close()


def occupy(gateway: Gateway, provider: Simulator, count: int = 1, **call) -> list[Call]:
    """Calls that have reached the provider, and stay in flight until they hang up."""

    def started() -> int:
        return sum(account["calls"] for account in provider.totals().values())

    goal = started() + count
    calls = [Call(gateway, simulate={"hang": True}, **call) for _ in range(count)]
    eventually(lambda: started() >= goal)
    return calls


def hang_up(calls: list[Call]) -> None:
    for call in calls:
        call.hang_up()


def by(tenant: str, request_class: str | None = None) -> dict[str, str]:
    """The headers of a tenant whose policy entry is `by_header`'s."""
    return {"x-sluice-tenant": tenant} | ({"x-sluice-class": request_class} if request_class else {})


def by_header(tenants: dict[str, dict]) -> dict:
    """The part of a policy that knows each tenant by its name in a header."""
    return {"identity": "header", "tenants": {name: {"match": {"header": name}, **it} for name, it in tenants.items()}}


def refusal(response: httpx.Response, *fields: str) -> tuple:
    """The status, then these fields of the error."""
    assert response.is_error, response.headers
    return (response.status_code, *(response.json()["error"][field] for field in fields))


def attempts(gateway: Gateway, response: httpx.Response) -> list[dict]:
    """The filter's log entries for one request, in order."""

    def complete() -> list[dict] | None:
        entries = (line["sluice"] or {} for line in gateway.access_log())
        own = [it for it in entries if it.get("trace_id") == response.headers["x-sluice-trace-id"]]
        return own if any(it["decision"] != "failed_over" for it in own) else None

    return eventually(complete)


def closed_port(workspace: Workspace, port: int = 0) -> str:
    """A base URL whose port the test holds without listening, so that connections are refused."""
    holder = workspace.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", port))
    return f"http://127.0.0.1:{holder.getsockname()[1]}/v1"


def words(tokens: int, word: str = "word") -> str:
    """A prompt of so many tokens."""
    return f" {word}" * tokens
