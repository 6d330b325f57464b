"""Provider keys go only to their providers, and callers' credentials go nowhere."""

import json
import socketserver
import ssl
import threading

import pytest
import trustme
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from harness import chat_body, eventually
from harness.rig import WIRINGS, Lane, Rig, bearer, caller_key
from harness.wire import post_head, post_http2, read_reply

# The name on the certificate, the host of the URL, and whether the issuer is trusted.
CERTIFICATES = {
    "good-name": ("localhost", "localhost", True),
    "good-address": ("127.0.0.1", "127.0.0.1", True),
    "wrong-name": ("other.test", "localhost", True),
    "wrong-address": ("localhost", "127.0.0.1", True),
    "wrong-issuer": ("localhost", "localhost", False),
}


class Http2Handler(socketserver.BaseRequestHandler):
    def handle(self):
        peer = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        peer.initiate_connection()
        while received := self.request.recv(1 << 16):
            for event in peer.receive_data(received):
                if isinstance(event, events.RequestReceived | events.TrailersReceived):
                    self.server.seen += event.headers
                elif isinstance(event, events.StreamEnded):
                    peer.send_headers(event.stream_id, [(":status", "200")])
                    peer.send_data(event.stream_id, b'{"usage": {"prompt_tokens": 5}}', end_stream=True)
            self.request.sendall(peer.data_to_send())


class TlsProvider(socketserver.ThreadingTCPServer):
    """Speaks HTTP/2, as real providers do. `seen` holds every header and trailer that it got."""

    daemon_threads = True

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), Http2Handler)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.set_alpn_protocols(["h2"])
        certificate.configure_cert(context)
        self.socket, self.seen = context.wrap_socket(self.socket, server_side=True), []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


@pytest.fixture(scope="module")
def tls(shared):
    """By lane, the server and the policy's fields for it."""
    authority, ca_file, providers = trustme.CA(), shared.path("ca.pem"), {}
    authority.cert_pem.write_to_path(ca_file)
    for lane, (name, host, is_trusted) in CERTIFICATES.items():
        server = shared.enter_context(TlsProvider((authority if is_trusted else trustme.CA()).issue_cert(name)))
        shared.callback(server.shutdown)
        providers[lane] = server, {"url": f"https://{host}:{server.server_address[1]}/v1", "ca_file": str(ca_file)}
    return providers


@pytest.fixture(scope="module", params=WIRINGS)
def rig(shared, tls, request):
    lanes = {lane: Lane(provider=fields) for lane, (_, fields) in tls.items()}
    lanes |= {name: Lane() for name in ("openai", "echoing", "paths")} | {"gemini": Lane("gemini")}
    lanes["revoked"] = Lane(account={"keys": ["REVOKED_KEY"]})
    lanes["keyless"] = Lane("ollama", account={"keys": []}, simulated={"key": ""})
    return Rig(shared, lanes, request.param, env={"REVOKED_KEY": "sk-sim-no-longer-valid"})


@pytest.mark.parametrize("lane", CERTIFICATES)
def test_a_key_is_sent_only_to_a_verified_provider(rig, tls, lane):
    reply, seen = rig.chat(lane), tls[lane][0].seen
    if lane.startswith("good"):
        assert rig.line(reply)["input_tokens"] == 5
        assert ("authorization", f"Bearer sk-sim-{lane}") in seen
    else:
        assert (reply.status_code, seen) == (502, [])
        assert rig.gateway.process.until_logged(f"account {lane} cannot be reached: .*CERTIFICATE_VERIFY_FAILED")


def test_trailers_do_not_reach_a_provider(rig, tls):
    body = json.dumps(chat_body(model="good-name")).encode()
    assert post_http2(rig.url, bearer("good-name"), body, trailers={"openai-project": "private"}).status_code == 200
    assert "private" not in str(tls["good-name"][0].seen)


@pytest.mark.parametrize("lane", ["openai", "keyless"])
def test_nothing_of_the_callers_reaches_a_provider(rig, lane):
    names = [
        *["cookie", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "x-amz-security-token"],
        *["openai-organization", "openai-project", "chatgpt-account-id", "x-goog-user-project", "x-forwarded-for"],
        *["anthropic-workspace-id", "x-forwarded-client-cert", "x-sluice-cluster", "x-sluice-hop-id", "host"],
    ]
    headers = dict.fromkeys(names, "private") | {"x-stainless-lang": "python"}
    reply = rig.post(lane, "/private/chat/completions?key=private", headers, json=chat_body(model=lane))
    assert reply.status_code == 200
    sent = rig.received(lane)[-1]
    assert "private" not in str(sent)
    assert caller_key(lane) not in str(sent)
    usual = {"host", "accept", "accept-encoding", "content-length", "content-type", "user-agent", "x-stainless-lang"}
    assert set(sent["headers"]) - usual == ({"authorization"} if lane == "openai" else set())


def test_only_known_paths_get_a_credential(rig):
    body = json.dumps(chat_body(model="paths"))

    def status(path):
        with post_head(rig.url, bearer("paths") | {"content-length": len(body)}, path) as connection:
            connection.sendall(body.encode())
            return read_reply(connection).status_code

    before = len(rig.simulator.requests())
    for path in [
        "/",
        "/v1/files",
        "/v1/batches",
        "/v1/audio/speech",
        "/v1/organization/admin_api_keys",
        "/v1/threads/1/messages",
        "/v1/chat/completions/../../files",
        "/v1/files?/chat/completions",
        "/v1beta/models/paths:predict",
        "/v1beta/models/..%2F..%2Ffiles%3F:generateContent",
        "/v1/projects/p/locations/l/publishers/google/models/paths:generateContent",
        "/model/paths/converse",
    ]:
        assert status(path) == 404, path
    assert len(rig.simulator.requests()) == before
    assert status("/v1/files/../files%3F/chat/completions") == 200
    assert rig.received("paths")[-1]["path"] == "/v1/chat/completions"


def test_no_key_shows_anywhere(rig):
    account = {"set-cookie": "private", "openai-organization": "private", "x-ratelimit-key": "private"}
    echo = {"status": 400, "body": {"error": {"message": "Bad header: Bearer sk-sim-echoing"}}}
    in_query = {"params": {"key": caller_key("gemini")}, "json": {"contents": [{"parts": [{"text": "private"}]}]}}
    replies = [
        rig.chat("openai", "private", simulate={"reply": {"headers": account, "body": {}}}),
        rig.http.post("/v1beta/models/gemini:generateContent", **in_query),
        # The simulator quotes a key that it does not know.
        rig.chat("revoked"),
        rig.chat("revoked"),
        rig.chat("echoing", simulate={"reply": echo}),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 502, 502, 502]
    rig.line(replies[-1])
    eventually(lambda: rig.gateway.stats("sluice_provider_failures_total"))
    pages = ["/config_dump?include_eds", "/stats", "/stats/prometheus", "/clusters", "/server_info", "/runtime"]
    texts = {page: rig.gateway.admin.get(page).text for page in pages}
    assert "KEY_OPENAI" in texts[pages[0]]
    texts |= {"log": rig.gateway.process.log, "access log": rig.gateway.access_log_path.read_text()}
    texts |= {"replies": str([(reply.headers.multi_items(), reply.text) for reply in replies])}
    assert not [name for name in ("log", "access log", "replies") if "private" in texts[name]]
    written = [file for file in rig.gateway.access_log_path.parent.glob("*-data/**/*") if file.is_file()]
    texts |= {file.name: file.read_text("latin-1") for file in written}
    assert [name for name, text in texts.items() if "sk-sim-" in text or "sk-caller-" in text] == []
