"""Streams pass as they come, and every call is settled once, however it ends."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import chat_body, events, eventually
from harness.rig import WIRINGS, Lane, Rig, bearer, ran_out, verdict
from harness.wire import post_head

ALLOWANCE = 1_000_000
ONE_AT_A_TIME = ["whole", "left", "left-early", "reset", "reset-early", "silent", "silent-early", "long", "too-long"]


@pytest.fixture(scope="module", params=WIRINGS)
def rig(shared, request):
    metered = {"limits": {"tpd": ALLOWANCE, "concurrency": 1}}
    lanes = {name: Lane(model={"concurrency": 1}, tenant=metered) for name in ONE_AT_A_TIME}
    lanes["too-long"].model["max_stream_duration"] = "500ms"
    lanes |= {"openai": Lane(), "anthropic": Lane("anthropic"), "gemini": Lane("gemini"), "unreported": Lane()}
    lanes["overdrawn"] = Lane(model={"tpm": 100})
    return Rig(shared, lanes, request.param, idle_timeout="2s")


def assert_settled_once(rig, lane) -> dict:
    """The lane's one call so far has freed its slot, and its tenant has paid what the log says. Gives that line."""
    line = rig.logged(lane)[0]
    eventually(lambda: rig.totals(lane)["in_flight"] == 0)
    reply = eventually(lambda: (it := rig.chat(lane, max_tokens=1)).is_success and it)
    own = rig.line(reply)
    paid = ALLOWANCE - int(reply.headers["x-ratelimit-remaining-tokens"])
    paid -= own["estimated_input_tokens"] + own["estimated_output_tokens"]
    assert paid == line["input_tokens"] + line["output_tokens"]
    return line


@pytest.mark.parametrize("options", [{}, {"stream_options": None}, {"stream_options": {"include_usage": False}}])
def test_usage_is_asked_for_and_kept_from_the_caller(rig, options):
    reply = rig.chat("openai", stream=True, simulate={"output_tokens": 40}, **options)
    assert json.loads(rig.received("openai")[-1]["body"])["stream_options"] == {"include_usage": True}
    assert all(event["choices"] and not event.get("usage") for event in events(reply))
    assert reply.text.endswith("}\n\ndata: [DONE]\n\n")
    assert (rig.line(reply)["input_tokens"], rig.line(reply)["output_tokens"]) == (8, 40)


def test_a_caller_that_asks_for_usage_gets_it(rig):
    reply = rig.chat("openai", stream=True, stream_options={"include_usage": True})
    assert events(reply)[-1]["usage"]["completion_tokens"] == rig.line(reply)["output_tokens"] == 16


@pytest.mark.parametrize(
    ("lane", "path", "body"),
    [
        ("openai", "/v1/chat/completions", chat_body()),
        ("openai", "/v1/responses", {"input": "Hello"}),
        ("anthropic", "/v1/messages", chat_body(max_tokens=100)),
        ("gemini", "/v1beta/models/gemini:streamGenerateContent?alt=sse", {"contents": [{"parts": [{"text": "Hi"}]}]}),
    ],
)
def test_no_event_waits_for_the_next(rig, lane, path, body):
    for count in (1, 3):
        request = body | {"model": lane, "stream": True, "simulate": {"output_tokens": 80, "hang_after_events": count}}
        with rig.http.stream("POST", path, json=request, headers=bearer(lane)) as reply:
            event_ends = (line for line in reply.iter_lines() if not line)
            assert len(list(itertools.islice(event_ends, count))) == count


def test_a_whole_stream_is_charged_once(rig):
    assert rig.chat("whole", stream=True, simulate={"output_tokens": 300}).is_success
    assert assert_settled_once(rig, "whole")["output_tokens"] == 300


def test_a_caller_that_leaves_pays_for_what_was_seen(rig):
    simulate = {"output_tokens": 1000, "tokens_per_event": 1, "hang_after_events": 50}
    with rig.stream("left", simulate=simulate) as reply:
        assert len(list(itertools.islice(reply.iter_lines(), 100))) == 100
    line = assert_settled_once(rig, "left")
    assert line["input_tokens"] == 8
    assert 45 <= line["output_tokens"] <= 55


def test_a_caller_that_leaves_before_the_reply_pays_for_its_input(rig):
    body = json.dumps(chat_body(model="left-early", simulate={"hang": True}))
    with post_head(rig.url, bearer("left-early") | {"content-length": len(body)}) as connection:
        connection.sendall(body.encode())
        eventually(lambda: rig.totals("left-early")["in_flight"])
    line = assert_settled_once(rig, "left-early")
    assert (line["input_tokens"], line["output_tokens"]) == (8, 0)


@pytest.mark.parametrize(
    ("lane", "simulate"),
    [
        ("reset", {"reset_after_events": 20}),
        ("silent", {"hang_after_events": 20}),
        ("too-long", {"event_gap_ms": 50}),
    ],
)
def test_a_stream_that_is_cut_does_not_look_complete(rig, lane, simulate):
    with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
        rig.chat(lane, stream=True, simulate={"output_tokens": 1000, "tokens_per_event": 1, **simulate})
    line = assert_settled_once(rig, lane)
    assert line["input_tokens"] == 8
    assert 0 < line["output_tokens"] < 200


@pytest.mark.parametrize(("lane", "fault", "status"), [("reset-early", "reset", 502), ("silent-early", "hang", 504)])
def test_a_call_without_a_reply_is_explained(rig, lane, fault, status):
    assert verdict(rig.chat(lane, simulate={fault: True}))[:2] == (status, "admitted_then_provider_rejected")
    assert assert_settled_once(rig, lane)["output_tokens"] == 0


def test_a_long_stream_keeps_its_slot(rig):
    # Its events come often enough, but in all it outlasts the idle time-out.
    with rig.stream("long", simulate={"output_tokens": 200, "tokens_per_event": 1, "event_gap_ms": 100}) as reply:
        lines = reply.iter_lines()
        assert len(list(itertools.islice(lines, 60))) == 60
        assert verdict(rig.chat("long"))[::2] == (429, "concurrency")
    eventually(lambda: rig.chat("long").is_success)


def test_a_stream_without_usage_is_charged_by_its_size(rig):
    simulate = {"output_tokens": 200, "tokens_per_event": 1, "omit_usage": True}
    assert 190 <= rig.line(rig.chat("unreported", stream=True, simulate=simulate))["output_tokens"] <= 220


def test_a_stream_that_overdraws_ends_whole_and_the_next_is_refused(rig):
    reply = rig.chat("overdrawn", stream=True, simulate={"output_tokens": 500})
    assert reply.text.endswith("data: [DONE]\n\n")
    with ThreadPoolExecutor(4) as pool:
        later = list(pool.map(lambda _: ran_out(rig.chat("overdrawn", stream=True)), range(4)))
    assert later == [("tpm", "model")] * 4
