"""Real processes for the end-to-end tests. `conftest.py` offers them as fixtures.

def test_the_second_call_is_refused(simulator, up):
    provider = simulator(a={"rules": {"limits": {"rpm": 1}}})
    key = new_key()
    gateway = up({
        "providers": {"openai": provider.entry(limits={"rpm": 1})},
        "tenants": {"shop": {"api_keys": key.entry}},
    })
    assert [gateway.chat(key=key.secret).status_code for _ in range(2)] == [200, 429]
    assert provider.totals()["a"]["refused"] == 0
"""

from harness.gateway import MODEL, Gateway, Key, Up, chat_body, events, new_key, plain_envoy, run_envoy
from harness.process import ENVOY, ROOT, SLUICE, Process, Workspace, eventually, free_port
from harness.simulator import Simulator, run_load

__all__ = [
    "ENVOY",
    "MODEL",
    "ROOT",
    "SLUICE",
    "Gateway",
    "Key",
    "Process",
    "Simulator",
    "Up",
    "Workspace",
    "chat_body",
    "events",
    "eventually",
    "free_port",
    "new_key",
    "plain_envoy",
    "run_envoy",
    "run_load",
]
