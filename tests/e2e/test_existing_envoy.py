"""`sluice envoy --fragments` in an Envoy that has other routes and a JWT filter."""

import base64
import hashlib
import hmac
import json
from functools import partial

import pytest
import yaml

from harness import Simulator, eventually, run_envoy
from harness.deploy import assert_fails_over, two_tiers

SECRET = b"a secret of the issuer, 32 bytes"
OWN_BOOTSTRAP = """
admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}
static_resources:
  listeners:
  - name: edge
    address: {socket_address: {address: 127.0.0.1, port_value: 0}}
    filter_chains:
    - filters:
      - name: manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: edge
          route_config:
            virtual_hosts:
            - name: shop
              domains: ["*"]
              routes:
              - {match: {path: /health}, direct_response: {status: 204}}
              - {match: {prefix: /}, route: {cluster: shop}}
          http_filters:
          - name: envoy.filters.http.jwt_authn
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
              providers:
                login: {issuer: login, local_jwks: {inline_string: '%(jwks)s'}, payload_in_metadata: sluice}
              rules:
              - {match: {path: /health}}
              - {match: {prefix: /}, requires: {provider_name: login}}
          - name: router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
  - name: shop
    load_assignment:
      cluster_name: shop
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %(port)s}}}}]}]
"""
LLM = {"host": "llm.example.com"}


def encoded(part: dict | bytes) -> str:
    return base64.urlsafe_b64encode(part if isinstance(part, bytes) else json.dumps(part).encode()).decode().rstrip("=")


def jwt(secret: bytes = SECRET, **claims) -> str:
    signed = f"{encoded({'alg': 'HS256'})}.{encoded({'iss': 'login', **claims})}"
    return f"{signed}.{encoded(hmac.digest(secret, signed.encode(), hashlib.sha256))}"


def paste(fragment: dict, into: dict) -> None:
    for name, part in fragment.items():
        if isinstance(part, list):
            into.setdefault(name, []).extend(part)
        else:
            paste(part, into.setdefault(name, {}))


@pytest.fixture(scope="module")
def provider(shared):
    return Simulator(shared, {"first": {}, "second": {}})


@pytest.fixture(scope="module")
def shop(shared):
    return Simulator(shared, {"shop": {"key": ""}})


@pytest.fixture(scope="module")
def gateway(shared, provider, shop):
    tenants = {"search": {"match": {"claims": {"team": "search"}}}}
    policy = shared.write("sluice.yaml", two_tiers(provider, identity="jwt", tenants=tenants))
    fragments = yaml.safe_load(shared.sluice("envoy", "--fragments", "-c", policy).stdout)

    jwks = json.dumps({"keys": [{"kty": "oct", "alg": "HS256", "k": encoded(SECRET)}]})
    bootstrap = yaml.safe_load(OWN_BOOTSTRAP % {"jwks": jwks, "port": shop.address.split(":")[1]})
    manager = bootstrap["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
    [host] = fragments.pop("virtual_hosts")
    manager["route_config"]["virtual_hosts"].append(host | {"domains": [LLM["host"]]})
    paste(fragments, bootstrap)
    return run_envoy(shared, bootstrap, workers=1)


def test_the_other_routes_work_and_never_meet_the_filter(gateway, shop):
    before = gateway.stats("^http.sluice_hop.downstream_rq_total")
    assert gateway.http.get("/health").status_code == 204
    response = gateway.chat(key=jwt(), headers={"x-basket": "7"})
    assert response.status_code == 200
    assert "x-sluice-target" not in response.headers
    assert shop.requests()[-1]["headers"]["x-basket"] == "7"
    assert gateway.stats("^http.sluice_hop.downstream_rq_total") == before != {}


@pytest.mark.parametrize("headers", [{}, LLM])
@pytest.mark.parametrize("key", [None, jwt(b"another secret", team="search")], ids=["missing", "wrongly signed"])
def test_the_jwt_filter_guards_every_host(gateway, headers, key):
    response = gateway.chat(key=key, headers=headers)
    assert (response.status_code, response.text[:3]) == (401, "Jwt")


def test_the_verified_claims_choose_the_tenant(gateway):
    assert gateway.chat(key=jwt(team="search"), headers=LLM).status_code == 200
    eventually(lambda: gateway.metric("sluice_requests_total", tenant="search"))
    stranger = gateway.chat(key=jwt(team="other"), headers=LLM)
    assert (stranger.status_code, stranger.json()["error"]["code"]) == (401, "invalid_api_key")


def test_a_call_fails_over(gateway, provider):
    assert_fails_over(provider, partial(gateway.chat, key=jwt(team="search"), headers=LLM))
