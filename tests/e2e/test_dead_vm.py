"""A worker's VM that dies gets no further callback. What it held must come back all the same."""

import io
import socket

from harness import MODEL, eventually, plain_envoy
from harness.calls import Call, hang_up, occupy
from harness.fleet import Fleet

IMPORTS, EXPORTS, CODE = 2, 7, 10


def number(module):
    """Reads an unsigned LEB128."""
    [byte] = module.read(1)
    return byte if byte < 0x80 else byte - 0x80 + (number(module) << 7)


def with_trap(wasm, callback):
    """The module with one exported function's body replaced by a trap."""
    module, sections = io.BytesIO(wasm), {}
    module.seek(8)
    while kind := module.read(1):
        size = number(module)
        sections[kind[0]] = module.tell()
        module.seek(size, io.SEEK_CUR)
    # The name is followed by the export's kind and the function's index, which counts the imports first.
    module.seek(wasm.index(callback, sections[EXPORTS]) + len(callback) + 1)
    index = number(module)
    module.seek(sections[IMPORTS])
    index -= number(module)
    module.seek(sections[CODE])
    number(module)
    for _ in range(index):
        module.seek(number(module), io.SEEK_CUR)
    # Zeros say "no locals", then `unreachable`.
    module.write(bytes(number(module) - 1) + b"\x0b")
    return module.getvalue()


def with_trailers(bootstrap):
    [listener] = bootstrap["static_resources"]["listeners"]
    listener["filter_chains"][0]["filters"][0]["typed_config"]["http_protocol_options"] = {"enable_trailers": True}


def test_the_slots_and_queue_places_of_a_dead_vm_come_back(workspace, simulator):
    provider = simulator()
    models = {MODEL: {"concurrency": 2}}
    policy = {"identity": "none", "failover": False, "providers": {"openai": provider.entry(models=models)}}
    fleet = Fleet(workspace, policy)
    sidecar = fleet.start_sidecars()
    workspace.sluice("module")
    module = workspace.folder / "sluice.wasm"
    module.write_bytes(with_trap(module.read_bytes(), b"proxy_on_request_trailers"))
    gateway = plain_envoy(workspace, fleet.policy, edit=with_trailers, workers=1)
    gateway.process.may_crash = True

    patient = {"headers": {"x-sluice-class": "batch"}}
    lost = [*occupy(gateway, provider, 2, **patient), Call(gateway, **patient)]
    eventually(lambda: sidecar.status()["queues"])
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as connection:
        head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n"
        connection.sendall(head + b"1\r\n{\r\n0\r\nx-trailer: 1\r\n\r\n")
        gateway.process.until_logged("Function: proxy_on_request_trailers failed")
    hang_up(lost)
    eventually(lambda: gateway.http.get("/sluice/ready").is_success)
    assert gateway.stats("vm_reload_success").popitem()[1] == 1

    hang_up(occupy(gateway, provider, 2, **patient))
    eventually(lambda: gateway.metric("sluice_waiting_requests") == 0 and not sidecar.status()["queues"])
