"""Who is calling, with Envoy's own `jwt_authn` and mTLS in front of the filter, on every wiring."""

import base64
import hmac
import json
import ssl
import subprocess

import httpx
import pytest

from harness import MODEL, Simulator, chat_body, new_key, plain_envoy
from harness.calls import attempts, refusal

SECRET = b"a secret that the issuer and Envoy share"
ISSUER = "https://issuer.example"
KEY = new_key()
INDEXER, EDGE = "spiffe://cluster.local/ns/indexer/sa/main", "spiffe://cluster.local/ns/edge/sa/main"
# By name: a certificate's subject and its alternative names.
PEERS = {
    "server": ("/CN=server", "IP:127.0.0.1"),
    "uri": ("/CN=legacy/O=Acme", f"URI:{INDEXER},URI:{EDGE},DNS:api.billing.example"),
    "dns": ("/CN=legacy/O=Acme", "DNS:api.billing.example,DNS:other.example"),
    "subject": ("/CN=legacy/O=Acme", None),
    "edge": ("/CN=edge", f"URI:{EDGE}"),
    "stranger": (f"/CN=x|{INDEXER.replace('/', chr(92) + '/')}", None),
}
TENANTS = {
    "keyed": {"api_keys": KEY.entry},
    "shop": {
        "match": {"claims": {"org": "shop"}},
        "teams": {
            "web": {"match": {"claims": {"groups": "web"}}},
            "app": {"match": {"claims": {"groups": "app"}}, "end_users": {"by": "jwt_subject", "limits": {"rpm": 1}}},
        },
    },
    "nested": {"match": {"claims": {"realm.roles": "ops"}}},
    "namespaced": {"match": {"claims": {"https://shop.example/tenant": "café-*"}}},
    "typed": {"match": {"claims": {"org_id": 42, "verified": True}}},
    "entitled": {"match": {"claims": {"plans": "*"}}},
    "indexer": {"match": {"principal": "spiffe://cluster.local/ns/indexer/*"}, "class": "batch"},
    "billing": {"match": {"principal": "*.billing.example"}},
    "legacy": {"match": {"principal": "O=Acme,CN=legacy"}},
    "partner": {"match": {"header": "partner"}},
    "behind-edge": {"match": {"principal": EDGE, "header": {"x-org": "acme"}}},
}


def encoded(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).decode().strip("=")


def token(claims, secret=SECRET):
    signed = f"{encoded({'alg': 'HS256'})}.{encoded({'iss': ISSUER, **claims})}"
    return {"authorization": f"Bearer {signed}.{encoded(hmac.digest(secret, signed.encode(), 'sha256'))}"}


def extension(name, message, **fields):
    return {"name": name, "typed_config": {"@type": f"type.googleapis.com/envoy.extensions.{message}", **fields}}


@pytest.fixture(scope="module")
def certificates(shared):
    def issue(name, subject, *options):
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        files = ["-out", f"{name}.pem", "-keyout", f"{name}.key"]
        subprocess.run([*request.split(), "-subj", subject, *files, *options], cwd=shared.folder, check=True)

    issue("ca", "/CN=ca", "-addext", "keyUsage=keyCertSign")
    for name, (subject, names) in PEERS.items():
        extensions = ["-addext", "basicConstraints=CA:FALSE"] + ["-addext", f"subjectAltName={names}"] * bool(names)
        issue(name, subject, "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    return shared.folder


def authenticate(bootstrap):
    """Has the gateway's listener verify a token and a client certificate, where there is one."""
    chain = bootstrap["static_resources"]["listeners"][0]["filter_chains"][0]
    context = {
        "tls_certificates": [
            {"certificate_chain": {"filename": "server.pem"}, "private_key": {"filename": "server.key"}}
        ],
        "validation_context": {"trusted_ca": {"filename": "ca.pem"}},
    }
    chain["transport_socket"] = extension(
        "tls", "transport_sockets.tls.v3.DownstreamTlsContext", common_tls_context=context
    )
    keys = json.dumps({"keys": [{"kty": "oct", "alg": "HS256", "k": encoded(SECRET)}]})
    verifier = extension(
        "envoy.filters.http.jwt_authn",
        "filters.http.jwt_authn.v3.JwtAuthentication",
        providers={"main": {"issuer": ISSUER, "local_jwks": {"inline_string": keys}, "payload_in_metadata": "sluice"}},
        rules=[{"match": {"prefix": "/"}, "requires": {"allow_missing_or_failed": {}}}],
    )
    chain["filters"][0]["typed_config"]["http_filters"].insert(0, verifier)


def without_failover(bootstrap):
    """Fragments keep their two hops when the policy turns failover off."""
    authenticate(bootstrap)
    manager = bootstrap["static_resources"]["listeners"][1]["filter_chains"][0]["filters"][0]["typed_config"]
    text = manager["http_filters"][0]["typed_config"]["config"]["configuration"]
    text["value"] = json.dumps(json.loads(text["value"]) | {"failover": False})


@pytest.fixture(scope="module")
def provider(shared):
    # A request that is too large for one target starts no cooldown, so every call fails over.
    return Simulator(shared, {"a": {}, "small": {"simulate": {"reply": {"status": 413}}}})


@pytest.fixture(scope="module", params=["two hops", "one hop", "two hops without failover"])
def wiring(request):
    return request.param


@pytest.fixture(scope="module")
def gateway(shared, provider, certificates, wiring):
    policy = {
        "identity": ["api_key", "jwt", "principal", "header"],
        "failover": wiring != "one hop",
        "providers": {"openai": provider.entry({"a": {"models": {MODEL: {}}}, "small": {"models": {"small": {}}}})},
        "profiles": {"moving": {"targets": ["openai/small", {"target": f"openai/{MODEL}", "tier": 2}]}},
        "tenants": TENANTS,
    }
    return plain_envoy(shared, policy, edit=without_failover if "without" in wiring else authenticate)


@pytest.fixture
def call(gateway, certificates):
    def call(headers=None, peer=None, **fields):
        context = ssl.create_default_context(cafile=certificates / "ca.pem")
        if peer:
            context.load_cert_chain(certificates / f"{peer}.pem", certificates / f"{peer}.key")
        url = gateway.url.replace("http:", "https:") + "/v1/chat/completions"
        return httpx.post(url, json=chat_body(**fields), headers=headers, verify=context, trust_env=False, timeout=60)

    return call


@pytest.fixture
def caller(gateway, call):
    """`TENANT/TEAM` as logged, or `None` for a caller who is turned away."""

    def caller(*arguments, **fields):
        response = call(*arguments, **fields)
        if response.status_code == 401:
            return None
        assert response.status_code == 200, response.text
        [name] = {"/".join(filter(None, [it["tenant"], it.get("team")])) for it in attempts(gateway, response)}
        return name

    return caller


@pytest.mark.parametrize(
    ("claims", "name"),
    [
        ({"org": "shop"}, "shop"),
        ({"org": "shop", "groups": ["staff", "web"]}, "shop/web"),
        ({"org": "shop", "groups": "web"}, "shop/web"),
        ({"org": "shop", "groups": {"web": False}}, "shop"),
        ({"org": "shop", "groups": [f"group-{number}" for number in range(2000)] + ["web"]}, "shop/web"),
        ({"org": "other", "groups": ["web"]}, None),
        ({"org": "shopping"}, None),
        ({"realm": {"roles": ["dev", "ops"]}}, "nested"),
        ({"https://shop.example/tenant": 'café-"1"\n%'}, "namespaced"),
        ({"org_id": 42, "verified": True}, "typed"),
        ({"org_id": 42, "verified": False}, None),
        ({"plans": ["gold"]}, "entitled"),
        ({"plans": []}, None),
        ({"plans": None}, None),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_verified_claims_name_the_tenant_and_team(caller, claims, name):
    assert caller(token(claims)) == name


def test_claims_that_envoy_did_not_verify_name_nobody(caller):
    assert caller(token({"org": "shop"}, secret=b"another secret")) is None
    assert caller(token({"org": "shop", "exp": 1})) is None


@pytest.mark.parametrize(
    ("peer", "name"), [("uri", "indexer"), ("dns", "billing"), ("subject", "legacy"), ("stranger", None), (None, None)]
)
def test_the_principal_is_the_first_uri_then_dns_name_then_the_subject(caller, peer, name):
    assert caller(peer=peer) == name


def test_a_header_counts_only_with_one_value_and_from_the_hop_that_the_match_names(caller):
    assert caller({"x-sluice-tenant": "partner"}) == "partner"
    assert caller({"x-sluice-tenant": "keyed"}) is None
    assert caller([("x-sluice-tenant", "partner"), ("x-sluice-tenant", "other")]) is None
    assert caller({"x-org": "acme"}, peer="edge") == "behind-edge"
    assert caller({"x-org": "acme"}) is None


def test_methods_are_tried_in_the_order_of_the_policy(caller):
    header, claims = {"x-sluice-tenant": "partner"}, token({"org": "shop"})
    assert caller(header | claims | {"x-api-key": KEY.secret}, peer="uri") == "keyed"
    assert caller(header | {"authorization": f"Bearer {KEY.secret}"}) == "keyed"
    assert caller(header | claims, peer="uri") == "shop"
    assert caller(header, peer="uri") == "indexer"


def test_a_caller_cannot_forge_what_the_outer_hop_stamps(caller):
    forged = {
        "x-sluice-hop-id": "v=1",
        "x-sluice-hop-principal": f"v={INDEXER}||",
        "x-sluice-hop-claims": 'v={"org":"shop"}',
        "x-forwarded-client-cert": f"URI={INDEXER}",
        "x-forwarded-for": "envoy://internal_client_address/",
    }
    assert caller(forged) is None
    assert caller([*forged.items(), *forged.items()]) is None
    assert caller(forged | {"connection": ", ".join(list(forged)[:3])}) is None
    assert caller(forged, peer="dns") == "billing"


def test_a_caller_can_lower_its_class_but_not_raise_it(gateway, call):
    def served_as(asked):
        return attempts(gateway, call({"x-sluice-class": asked}, peer="uri"))[0]["class"]

    assert [served_as(asked) for asked in ("interactive", "agent", "background")] == ["batch", "batch", "background"]
    assert refusal(call({"x-sluice-class": "vip"}, peer="uri"), "code") == (400, "unknown_class")


def test_identity_survives_a_failover_and_reaches_no_provider(gateway, provider, call, caller, wiring):
    claims = token({"org": "shop", "groups": ["web"]})
    if wiring == "two hops":
        assert len(attempts(gateway, call(claims, model="moving"))) == 2
        assert caller(claims, model="moving") == "shop/web"
        assert caller(peer="uri", model="moving") == "indexer"
    else:
        assert call(claims, model="moving").status_code == 413
    sent = provider.requests()[-1]
    assert sent["headers"]["authorization"] == f"Bearer sk-sim-{sent['account']}"
    assert not [name for name in sent["headers"] if name.startswith(("x-sluice", "x-envoy", "x-forwarded"))]


@pytest.mark.parametrize("subjects", [("ann", "bob"), ("1", "2")])
def test_each_jwt_subject_has_its_own_limit(call, subjects):
    first, second = (token({"org": "shop", "groups": ["app"], "sub": subject}) for subject in subjects)
    assert call(first).status_code == 200
    assert refusal(call(first, user="somebody else"), "scope", "limiter") == (429, "user", "rpm")
    assert call(second).status_code == 200
