"""After a stall, a worker finds much to do at once."""

import time

from harness import MODEL, eventually, plain_envoy
from harness.calls import Call, hang_up, occupy

WAITING, MAX_WAIT_SECONDS = 900, 4


def test_hundreds_of_waits_that_end_together_are_all_answered(workspace, simulator):
    provider = simulator()
    policy = {
        "identity": "none",
        "providers": {"openai": provider.entry(models={MODEL: {"concurrency": 1}})},
        "classes": {"interactive": {"max_wait": f"{MAX_WAIT_SECONDS}s"}},
    }
    gateway = plain_envoy(workspace, policy, workers=1)
    held = occupy(gateway, provider)
    calls = [Call(gateway) for _ in range(WAITING)]
    eventually(lambda: gateway.metric("sluice_waiting_requests") + sum(map(Call.is_answered, calls)) >= WAITING)
    with gateway.process.paused():
        time.sleep(MAX_WAIT_SECONDS)
    assert {call.reply().headers.get("x-sluice-decision") for call in calls} == {"queue_timeout"}
    hang_up(held)
