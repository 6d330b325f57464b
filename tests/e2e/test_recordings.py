"""Recorded real exchanges, replayed through Envoy. The recordings lie outside the checkout."""

import json
import os
import random
import re

import pytest

from harness import ROOT, eventually
from harness.rig import Lane, Rig, verdict

RECORDINGS = ROOT.parent / "shared/exchanges/exchanges.jsonl"
FIGURES = ["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"]


@pytest.fixture(scope="module")
def exchanges():
    if not RECORDINGS.exists() and "CI" not in os.environ:
        pytest.skip(f"there are no recordings at {RECORDINGS}")
    return [json.loads(line) for line in RECORDINGS.read_bytes().splitlines()]


def figures(exchange) -> list[int]:
    """The recorded usage, with cached input in the input and reasoning in the output."""
    usage = {name: amount or 0 for name, amount in exchange["usage"].items()}
    read, written = usage.get("cached", 0), usage.get("cache_write", 0)
    given, made = usage.get("input", 0), usage.get("output", 0)
    if exchange["api"] == "count_tokens":
        return [0, 0, 0, 0]
    if exchange["api"] == "messages":
        given += read + written
    elif exchange["provider"] == "gemini":
        made = usage["total"] - given if exchange["api"] == "chat" else made + usage.get("reasoning", 0)
    return [given, made, read, written]


def lane_of(row: int, exchange) -> str:
    """An error can bench a whole account, so each has its own."""
    return exchange["provider"] + ("" if exchange["status"] == 200 else f"-{row}")


@pytest.fixture(scope="module")
def rig(shared, exchanges):
    """Each row has a model of its own, so that no recorded limit or error holds up another."""
    lanes = {}
    for row, exchange in enumerate(exchanges):
        name = lane_of(row, exchange)
        options = {"provider": {"stream_usage": False}, "tenant": {"stored_state": f"{name}/{name}"}}
        lane = lanes.setdefault(name, Lane(exchange["provider"], account={"models": {}}, **options))
        lane.account["models"][f"row-{row}"] = {}
    return Rig(shared, lanes)


def replay(rig, row: int, exchange):
    lane, body, lengths = lane_of(row, exchange), exchange["response_body"], random.Random(row)
    chunks = [lengths.randint(1, 9), lengths.randint(10, 300), len(body) // 8 + 1]
    headers = exchange["response_headers"]
    recorded = {"status": exchange["status"], "headers": headers, "body": body, "chunks": chunks}
    path = re.sub(r"(?<=/models/)[^:/]+(?=:)|(?<=/deployments/)[^/]+", f"row-{row}", exchange["path"])
    request = json.loads(exchange["request_body"]) | {"model": f"row-{row}", "simulate": {"reply": recorded}}
    return rig.post(lane, path, json=request)


def test_successes_pass_unchanged_and_are_counted_as_recorded(rig, exchanges):
    expected = {}
    for row, exchange in enumerate(exchanges):
        if exchange["status"] == 200:
            reply = replay(rig, row, exchange)
            assert reply.status_code == 200, (row, reply.text)
            # The ids of stored state are sealed.
            assert reply.text == exchange["response_body"] or exchange["api"] == "responses", row
            if exchange["usage"]:
                expected[reply.headers["x-sluice-trace-id"]] = (row, figures(exchange))

    def logged():
        lines = {entry["sluice"]["trace_id"]: entry["sluice"] for entry in rig.gateway.access_log() if entry["sluice"]}
        return expected.keys() <= lines.keys() and lines

    lines = eventually(logged)
    assert {trace: (row, [lines[trace][name] for name in FIGURES]) for trace, (row, _) in expected.items()} == expected


def test_only_errors_about_the_request_pass_unchanged(rig, exchanges):
    for row, exchange in enumerate(exchanges):
        if exchange["status"] != 200:
            reply = replay(rig, row, exchange)
            if rig.line(reply)["cause"] == "bad_key":
                assert verdict(reply)[:2] == (502, "admitted_then_provider_rejected"), row
            elif exchange["status"] == 429:
                assert verdict(reply)[:2] == (429, "admitted_then_provider_rejected"), row
            else:
                assert exchange["status"] != 401, row
                assert (reply.status_code, reply.text) == (exchange["status"], exchange["response_body"]), row
