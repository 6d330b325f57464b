"""Measures the CPU that each gateway spends on a request, with all sides of a case taking turns in one run."""

import argparse
import asyncio
import itertools
import random
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import others
import shares
import sides
import texts
import uvloop
import wire

from harness import Workspace

ROUNDS = 7
ORDER = random.Random(1)
KB, MIB = 1000, 1 << 20


class Bench:
    def __init__(self, workspace, provider_port):
        self.workspace, self.provider_port, self.started = workspace, provider_port, {}

    def envoy(self, yardstick=None, workers=1, hops=1):
        start = lambda: sides.envoy(self.workspace, self.provider_port, yardstick, workers, hops)  # noqa: E731
        return self.once(("envoy", yardstick, workers, hops), start)

    def sluice(self, copy=0, workers=1, logs=False, **shape):
        policy = sides.policy(self.provider_port, **shape)
        start = lambda: sides.sluice(self.workspace, policy, workers, logs)  # noqa: E731
        return self.once(("sluice", copy, workers, logs, *sorted(shape.items())), start)

    def once(self, name, start):
        if name not in self.started:
            self.started[name] = start()
        return self.started[name]


def messages(make, count, keys=None, **headers):
    """A source of `count` new requests at a time, with keys in turn."""
    keys = itertools.cycle(keys or [sides.key(0)])
    headers = {"user_agent": "bench"} | headers
    return lambda: [wire.request(*make(), authorization=f"Bearer {next(keys)}", **headers) for _ in range(count)]


async def compare(contenders, connections=16, rounds=ROUNDS):
    """By name, the CPU seconds of a request in each round: the proxy's, and its sidecar's. A first round warms up."""
    costs = defaultdict(list)
    opened = {
        name: [await wire.connect(side.port) for _ in range(connections)] for name, (side, _) in contenders.items()
    }
    for _ in range(rounds + 1):
        # A side's cost depends on which ran before it, so each round has an order of its own.
        for name, (side, source) in ORDER.sample(list(contenders.items()), len(contenders)):
            batch, pids = source(), [pid for pid in (side.pid, side.sidecar) if pid]
            # Some gateways close a connection while it waits for its turn.
            opened[name] = [await wire.connect(side.port) if it[0].at_eof() else it for it in opened[name]]
            before = [sides.cpu_seconds(pid) for pid in pids]
            await wire.send_all(opened[name], batch)
            costs[name].append([(sides.cpu_seconds(p) - was) / len(batch) for p, was in zip(pids, before, strict=True)])
    for _, writer in itertools.chain(*opened.values()):
        writer.close()
    return {name: rounds[1:] for name, rounds in costs.items()}


def cost(rounds, process=0):
    return statistics.median(round[process] for round in rounds)


def ratios(rounds, base):
    """Each round's own, so that a slow moment of the machine cancels out."""
    return [ours[0] / theirs[0] for ours, theirs in zip(rounds, base, strict=True)]


def ratio(rounds, base):
    return statistics.median(ratios(rounds, base))


def spread(rounds, base):
    """The ratio, and the range of the middle half of the rounds."""
    low, middle, high = statistics.quantiles(ratios(rounds, base))
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def table(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def micros(seconds):
    return f"{seconds * 1e6:,.0f} µs"


async def small(bench):
    """A 1 KB chat against bare Envoy."""
    source = messages(lambda: texts.call("chat", 900), 8000)
    contenders = {
        "Bare Envoy": (bench.envoy(), source),
        "A no-op wasm filter": (bench.envoy("noop"), source),
        "A filter that reads the body and does 4 CAS updates": (bench.envoy("floor"), source),
        "The same on two hops": (bench.envoy("floor", hops=2), source),
        "Sluice, `failover: false`": (bench.sluice(failover=False), source),
        "Sluice, default wiring": (bench.sluice(), source),
        "The same with an access log": (bench.sluice(logs=True), source),
    }
    costs = await compare(contenders, rounds=15)
    fewer = messages(lambda: texts.call("chat", 900), 2000)
    singly = await compare({name: (side, fewer) for name, (side, _) in contenders.items()}, connections=1, rounds=5)

    latencies = defaultdict(list)
    direct = {"direct": (sides.Side(bench.provider_port, 0), source)}
    for _ in range(5):
        for name, (side, own) in (direct | contenders).items():
            latencies[name] += (await wire.send_all([await wire.connect(side.port)], own()[:1000]))[0]
    percentiles = {name: statistics.quantiles(times, n=100) for name, times in latencies.items()}
    columns = ["Proxy CPU", "x bare Envoy", "x on one connection", "Sidecar CPU", "Added p50", "Added p99", "Memory"]
    table("A 1 KB chat", "", *columns)
    for name, (side, _) in contenders.items():
        added = [micros(percentiles[name][at] - percentiles["direct"][at]) for at in (49, 98)]
        sidecar = f"{cost(costs[name], 1) * 1e6:.1f} µs" if side.sidecar else ""
        times = [spread(costs[name], costs["Bare Envoy"]), f"{ratio(singly[name], singly['Bare Envoy']):.2f}"]
        row(name, micros(cost(costs[name])), *times, sidecar, *added, f"{sides.resident_bytes(side.pid) / 1e6:.0f} MB")


def check_waiting(connections):
    replies = [bytes(reader._buffer) for reader, _ in connections if reader._buffer]
    assert not replies, f"{len(replies)} requests did not wait: {replies[0]}"


async def scale(bench):
    """Many tenants, many accounts and a long queue against one of each."""
    chat = lambda: texts.call("chat", 900)  # noqa: E731
    keys = [sides.key(tenant, number) for number in range(10) for tenant in range(1000)]
    queued = bench.sluice(copy=1)
    # A stream that is never read takes the only slot, and the rest wait for it.
    first = messages(lambda: texts.call("chat", 900, True, "scarce"), 1, user_agent="events 0")()
    rest = messages(lambda: texts.call("chat", 900, model="scarce"), 10_000, x_sluice_class="batch")()
    waiting = []
    for message in first + rest:
        waiting.append(await wire.connect(queued.port))
        waiting[-1][1].write(message)
        if message is first[0]:
            assert (await waiting[0][0].readline()).startswith(b"HTTP/1.1 200")
    contenders = {
        "1 tenant, 1 account": (bench.sluice(), messages(chat, 10_000)),
        "1,000 tenants, 10,000 keys in turn": (bench.sluice(tenants=1000, keys=10), messages(chat, 10_000, keys)),
        "1,000 accounts": (bench.sluice(accounts=1000), messages(chat, 10_000)),
        "10,000 requests waiting": (queued, messages(chat, 10_000)),
    }
    check_waiting(waiting[1:])
    costs = await compare(contenders, rounds=9)
    check_waiting(waiting[1:])
    together = {name: [[sum(round)] for round in rounds] for name, rounds in costs.items()}
    table("Scale (1 KB chat, default wiring)", "", "Proxy CPU", "x the first", "Sidecar CPU", "x with it", "Memory")
    for name, (side, _) in contenders.items():
        alone, with_sidecar = (f"{ratio(run[name], run['1 tenant, 1 account']):.2f}" for run in (costs, together))
        memory = f"{sides.resident_bytes(side.pid) / 1e6:.0f} MB"
        row(name, micros(cost(costs[name])), alone, f"{cost(costs[name], 1) * 1e6:.1f} µs", with_sidecar, memory)
    for _, writer in waiting:
        writer.close()


async def counting(bench):
    """Exact counting in Envoy's V8 against tiktoken-rs."""
    side = bench.envoy("count")
    table("Counting 400 KB exactly", "Text", "Encoding", "Sluice", "tiktoken-rs", "x faster")
    for kind, encoding in itertools.product(["prose", "code", "Chinese"], ["o200k", "cl100k"]):
        names = [f"sluice {encoding}", f"tiktoken {encoding}", "nothing"]
        body = lambda kind=kind: ("/", texts.text(400 * KB, kind).encode())  # noqa: E731
        costs = await compare({name: (side, messages(body, 8, x_counter=name)) for name in names}, connections=1)
        same, connection = body(), await wire.connect(side.port)
        counts = [await wire.exchange(*connection, wire.request(*same, x_counter=name)) for name in names[:2]]
        assert counts[0] == counts[1], counts
        ours, theirs = ([[cpu[0] - cost(costs["nothing"])] for cpu in costs[name]] for name in names[:2])
        row(kind, encoding, micros(cost(ours)), micros(cost(theirs)), f"{ratio(theirs, ours):.1f}")


async def large(bench):
    """400 KB and 25 MiB bodies against filters that parse them."""
    ours = bench.sluice(failover=False)
    table("Large requests (`failover: false`)", "Body", "Sluice", "Against", "Its CPU", "Ratio")
    source = messages(lambda: texts.call("chat", 400 * KB), 16)
    costs = await compare({"ours": (ours, source), "theirs": (bench.envoy("parse-tiktoken"), source)}, connections=1)
    cheaper = f"{ratio(costs['theirs'], costs['ours']):.1f}x cheaper"
    row(
        "400 KB, never seen",
        micros(cost(costs["ours"])),
        "parse and tiktoken-rs",
        micros(cost(costs["theirs"])),
        cheaper,
    )
    for shape, size in itertools.product(["text", "base64", "one letter", "100,000 messages"], [5, 25]):
        body = texts.huge(shape, size * MIB)
        source = messages(lambda body=body: body, 2)
        costs = await compare({"ours": (ours, source), "theirs": (bench.envoy("parse"), source)}, 1, rounds=5)
        name = f"{size} MiB, {shape if size == 25 else shape.replace('100,', '20,')}"
        times = f"{ratio(costs['ours'], costs['theirs']):.2f}x"
        row(name, micros(cost(costs["ours"])), "parse alone", micros(cost(costs["theirs"])), times)


async def streams(bench):
    """Streams of 1,000 events against a no-op filter."""
    pairs = [("one hop", "no-op"), ("two hops", "no-op on two"), ("two hops", "no-op")]
    table("A stream of 1,000 events", "API", "No-op filter", *(f"{ours} x {theirs}" for ours, theirs in pairs))
    contenders = {
        "no-op": bench.envoy("noop"),
        "no-op on two": bench.envoy("noop", hops=2),
        "one hop": bench.sluice(failover=False),
        "two hops": bench.sluice(),
    }
    for api in ["chat", "responses", "messages", "gemini"]:
        source = messages(lambda api=api: texts.call(api, 900, stream=True), 8, user_agent="events 1000")
        costs = await compare({name: (side, source) for name, side in contenders.items()}, 8, rounds=15)
        row(api, micros(cost(costs["no-op"])), *(f"{ratio(costs[ours], costs[theirs]):.2f}" for ours, theirs in pairs))


async def apis(bench):
    """Every API, streamed and not, small and large, against bare Envoy."""
    shapes = {"1 KB": (900, False, 3000), "1 KB, 20 events": (900, True, 500), "100 KB": (100 * KB, False, 100)}
    table("Every API (`failover: false`; CPU, and x bare Envoy)", "API", *shapes)
    for api in ["chat", "responses", "completions", "embeddings", "messages", "gemini"]:
        cells = []
        for size, stream, count in shapes.values():
            if stream and api == "embeddings":
                cells.append("")
                continue
            make = lambda api=api, size=size, stream=stream: texts.call(api, size, stream)  # noqa: E731
            source = messages(make, count, user_agent="events 20" if stream else "bench")
            costs = await compare(
                {"bare": (bench.envoy(), source), "ours": (bench.sluice(failover=False), source)}, rounds=3
            )
            cells.append(f"{micros(cost(costs['ours']))}, {ratio(costs['ours'], costs['bare']):.2f}x")
        row(api, *cells)


async def footprint(bench):
    """What an idle worker costs, beyond what it costs in bare Envoy."""
    pairs = [(bench.sluice(copy=2, workers=workers), bench.envoy(workers=workers)) for workers in (2, 10)]
    started = sides.cpu_seconds(pairs[0][0].pid)
    await asyncio.sleep(3)
    idle = (sides.cpu_seconds(pairs[0][0].pid) - started) / 3
    few, many = (sides.resident_bytes(ours.pid) - sides.resident_bytes(bare.pid) for ours, bare in pairs)
    bench.workspace.start(sides.SLUICE, "module").wait()
    table("Footprint", "", "")
    row("Each idle worker's VM", f"{(many - few) / 8 / 1e6:.1f} MB")
    row("The module", f"{(bench.workspace.folder / 'sluice.wasm').stat().st_size / 1e6:.1f} MB")
    row("CPU to start with two workers", f"{started:.1f} s")
    row("Idle CPU with two workers", f"{idle:.1%} of a core")


async def rivals(bench):
    """A 1 KB chat through LiteLLM and Portkey, which it installs. It runs only if named."""
    chat, port = lambda: texts.call("chat", 900), bench.provider_port
    contenders = {
        "Bare Envoy": (bench.envoy(), messages(chat, 4000)),
        "Sluice, default wiring": (bench.sluice(), messages(chat, 4000)),
        others.PORTKEY: (others.portkey(bench.workspace), messages(chat, 1000, **others.portkey_headers(port))),
        others.LITELLM: (others.litellm(bench.workspace, port), messages(chat, 200)),
    }
    costs = await compare(contenders, rounds=5)
    table("Other gateways (1 KB chat)", "", "CPU", "x bare Envoy", "Memory")
    for name, (side, _) in contenders.items():
        times = f"{ratio(costs[name], costs['Bare Envoy']):.1f}"
        row(name, micros(cost(costs[name])), times, f"{sides.resident_bytes(side.pid) / 1e6:.0f} MB")


async def sharing(bench):
    """Guaranteed shares against floods, for 10 minutes. It runs only if named."""
    table("Shares on real Envoy", "Scene", "Provider 429s", "Quota used", "")
    for cells in shares.play_all(bench.workspace):
        row(*cells)


USUAL = [small, scale, counting, large, streams, apis, footprint]
CASES = {case.__name__: case for case in [*USUAL, rivals, sharing]}


async def main():
    epilog = "\n".join(f"  {name:10} {case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser("scripts/bench", None, __doc__, epilog, [], argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="the default is all but the last two")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    provider = await asyncio.get_running_loop().create_server(wire.Provider, "127.0.0.1", 0)
    for name in arguments.cases or [case.__name__ for case in USUAL]:
        with tempfile.TemporaryDirectory() as folder, Workspace(Path(folder), shows_logs=False) as workspace:
            await CASES[name](Bench(workspace, provider.sockets[0].getsockname()[1]))


if __name__ == "__main__":
    uvloop.run(main())
