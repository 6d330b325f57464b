"""The admin API and its commands, against real Envoy."""

import csv
import io
import json

import httpx
import pytest

from harness import MODEL, Simulator, Up, eventually, new_key
from harness.admin import HOSTILE, AdminApi, BusyGateway
from harness.fleet import ADMIN_TOKEN, Fleet

SHOP, BANK = new_key(), new_key()


def policy_for(provider) -> dict:
    return {
        "providers": {"openai": provider.entry(models={MODEL: {}})},
        "tenants": {
            "shop": {"limits": {"tpd": 1_000_000}, "api_keys": SHOP.entry},
            "bank": {"limits": {"rpd": 1000}, "api_keys": BANK.entry},
        },
    }


def until_status(gateway, key: str, status: int) -> httpx.Response:
    """The first reply with this status."""
    return eventually(lambda: (reply := gateway.chat(key=key)).status_code == status and reply)


def until_paused(gateway, key: str) -> None:
    eventually(lambda: gateway.chat(key=key).json().get("error", {}).get("gateway_decision") == "paused")


def until_next_reports(api: AdminApi) -> None:
    now = api.get("status")["now"]
    eventually(lambda: all(proxy["heard_at"] > now for proxy in api.get("status")["proxies"]))


def api_of(sidecar) -> AdminApi:
    return AdminApi(sidecar.workspace, str(sidecar.admin.base_url), ADMIN_TOKEN)


@pytest.fixture(scope="module")
def served(shared):
    gateway = Up(shared, policy_for(Simulator(shared, {"a": {}})))
    return gateway, AdminApi.of(shared, gateway)


def test_every_operation_needs_a_token_of_a_role_that_the_document_names(served):
    _, api = served
    clients = {
        "operator": api,
        "viewer": api.holder("v", "viewer"),
        "partner": api.holder("p", "partner", tenant="shop"),
    }
    for path, methods in api.document["paths"].items():
        for method, operation in methods.items():
            for header in ("", "Bearer wrong", f"Bearer {api.token[:-1]}", f"Basic {api.token}"):
                assert api.http.request(method, path, headers={"authorization": header}).status_code == 401
            for role, client in clients.items():
                # An empty body is never a valid change.
                allowed = 200 if method == "get" else 400
                status = client.http.request(method, path, json={}).status_code
                assert status == (allowed if role in operation["x-roles"] else 403), (role, path)

    assert api.token not in httpx.get(api.url, trust_env=False).raise_for_status().text
    api.post("tokens/revoke", name="v")
    clients["viewer"].get("status", 401)


def test_bad_input_is_explained_and_changes_nothing(served):
    _, api = served
    before = api.get("scopes"), api.get("audit")
    for path, status, said, body in [
        ("pause", 404, "no scope `tenant/shoop`", {"scope": "tenant/shoop"}),
        ("pause", 400, "unknown field", {"scope": "tenant/shop", "until": 5}),
        ("pause", 413, "limit", {"scope": "tenant/shop", "reason": "x" * 70_000}),
        ("limits/set", 400, "0 would allow nothing", {"scope": "tenant/shop", "limits": {"rpm": 0}}),
        ("limits/set", 400, "unknown `day`", {"scope": "tenant/shop", "limits": {"day": "Mars/Olympus"}}),
        (
            "limits/set",
            400,
            f"`openai/{MODEL}`, which has no price",
            {"scope": "tenant/shop", "limits": {"usd_per_day": 5}},
        ),
        ("limits/reset", 400, "not the name of a limit", {"scope": "tenant/shop", "names": ["tmp"]}),
        ("keys/create", 409, "exists", {"scope": "key/shop/default"}),
        ("keys/create", 404, "no scope `team/shop/lab`", {"scope": "key/shop/lab/k"}),
        ("keys/create", 400, "a name has", {"scope": "key/shop/a\nb"}),
        ("keys/create", 400, "no price", {"scope": "key/shop/k", "limits": {"usd_per_month": 5}}),
        ("teams/create", 400, "team/TENANT/TEAM", {"scope": "tenant/new"}),
        ("cooldowns/lift", 409, "not cooling", {"scope": "account/openai/a"}),
        ("rollouts/steer", 404, "rollout", {"profile": MODEL, "action": "pause"}),
        ("tokens/create", 400, "partner", {"name": "root", "role": "operator"}),
    ]:
        assert said in api.post(path, status, **body)["error"]["message"]
    for params in [
        {"last": "36d"},
        {"last": "3d", "step": "minute"},
        {"by": "colour"},
        {"tenat": "a"},
        {"from": "May"},
    ]:
        api.get("usage", 400, **params)
    assert (api.get("scopes"), api.get("audit")) == before


def test_keys_are_made_rotated_and_revoked_and_only_digests_are_kept(served):
    gateway, api = served
    scope = "key/shop/web/ci"
    api.post("teams/create", scope="team/shop/web")
    first = api.post("keys/create", scope=scope)["secret"]
    until_status(gateway, first, 200)
    second = api.post("keys/rotate", scope=scope, keep_old=True)["secret"]
    until_status(gateway, second, 200)
    assert gateway.chat(key=first).status_code == 200
    api.post("keys/revoke", scope=scope, only_old=True)
    until_status(gateway, first, 401)
    until_status(gateway, second, 200)

    api.post("teams/delete", 409, scope="team/shop/web")
    api.post("keys/revoke", scope=scope)
    api.post("teams/delete", scope="team/shop/web")
    until_status(gateway, second, 401)

    api.post("keys/revoke", scope="key/shop/default")
    until_status(gateway, SHOP.secret, 401)
    api.post("keys/reset", scope="key/shop/default")
    until_status(gateway, SHOP.secret, 200)

    token = api.holder("reader", "viewer").token
    stored = b"".join(path.read_bytes() for path in gateway.data.glob("sluice.db*"))
    assert b"token/reader" in stored
    assert not any(secret.encode() in stored for secret in (first, second, token))


def test_a_change_reaches_every_proxy_and_outlasts_the_sidecar(workspace, simulator):
    fleet = Fleet(workspace, policy_for(simulator()))
    fleet.start(envoys=2)
    [sidecar], gateways = fleet.sidecars, fleet.gateways
    api = api_of(sidecar)

    assert api.post("pause", scope="tenant/shop", reason="a runaway loop")["durable"]
    api.post("limits/set", scope="tenant/bank", limits={"rpd": 1})
    # The answer to a proxy's next report carries the change, and the report after that shows that it arrived.
    until_next_reports(api)
    until_next_reports(api)
    for gateway in gateways:
        assert gateway.chat(key=SHOP.secret).json()["error"]["gateway_decision"] == "paused"
    until_status(gateways[0], BANK.secret, 200)
    assert until_status(gateways[1], BANK.secret, 429).json()["error"]["limiter"] == "rpd"

    sidecar.process.kill()
    for gateway in gateways:
        eventually(lambda gateway=gateway: gateway.metric("sluice_sidecar_connected") == 0)
        assert gateway.chat(key=SHOP.secret).json()["error"]["gateway_decision"] == "paused"

    sidecar.start(fleet.policy_path)
    eventually(lambda: len(sidecar.live_proxies()) == 2)
    api = api_of(sidecar)
    assert [(it["actor"], it["action"], it["subject"], it["detail"]) for it in api.get("audit")["entries"]] == [
        ("operator", "limits.set", "tenant/bank", {"rpd": 1}),
        ("operator", "pause", "tenant/shop", {"reason": "a runaway loop"}),
    ]
    bank, shop = api.get("scopes", prefix="tenant/")["scopes"]
    assert (bank["limits"], bank["changed_limits"], shop["paused_by"]) == ({"rpd": 1}, ["rpd"], "operator")
    api.post("resume", scope="tenant/shop")
    api.post("limits/reset", scope="tenant/bank")
    for gateway in gateways:
        until_status(gateway, SHOP.secret, 200)
        until_status(gateway, BANK.secret, 200)


def test_a_partner_manages_its_own_tenant_and_sees_nothing_else(served):
    gateway, api = served
    partner = api.holder("reseller", "partner", tenant="shop")
    partner.post("teams/create", scope="team/shop/web", limits={"tpd": 1_000_000})
    key = partner.post("keys/create", scope="key/shop/web/k", limits={"rpd": 1})["secret"]
    until_status(gateway, key, 200)
    own_trace = until_status(gateway, key, 429).json()["error"]["trace_id"]

    for path, body in [
        ("limits/set", {"scope": "team/shop/web", "limits": {"tpd": 1_000_001}}),
        ("limits/set", {"scope": "team/shop/web", "limits": {"rpm": 5}}),
        ("limits/set", {"scope": "tenant/shop", "limits": {"tpd": 5}}),
        ("limits/reset", {"scope": "team/shop/web", "names": ["rpm"]}),
        ("keys/create", {"scope": "key/bank/k"}),
        ("keys/create", {"scope": "key/no-such-tenant/k"}),
        ("keys/rotate", {"scope": "key/bank/default"}),
        ("pause", {"scope": "account/openai/a"}),
    ]:
        partner.post(path, 403, **body)
    unpriced = partner.post("limits/set", 400, scope="team/shop/web", limits={"usd_per_day": 1})

    partner.post("pause", scope="key/shop/web/k")
    partner.post("resume", scope="key/shop/web/k")
    api.post("pause", scope="key/shop/web/k")
    partner.post("pause", scope="key/shop/web/k")
    partner.post("resume", 403, scope="key/shop/web/k")
    partner.post("keys/revoke", scope="key/shop/web/k")
    until_paused(gateway, partner.post("keys/create", scope="key/shop/web/k")["secret"])

    api.post("pause", scope="account/openai/a")
    other_trace = eventually(lambda: gateway.chat(key=BANK.secret).json().get("error"))["trace_id"]
    beyond_trace = eventually(lambda: gateway.chat(key=SHOP.secret).json().get("error"))["trace_id"]
    api.post("resume", scope="account/openai/a")
    eventually(
        lambda: all(api.get("refusals", trace_id=it)["refusals"] for it in (own_trace, other_trace, beyond_trace))
    )
    assert partner.get("refusals", trace_id=own_trace)["refusals"][0]["labels"]["limiter"] == "rpd"
    assert partner.get("refusals", trace_id=other_trace)["refusals"] == []
    assert partner.get("usage", tenant="bank")["rows"] == []
    partner.get("usage", 400, by="provider")
    partner.get("usage", 400, account="a")
    assert {entry["actor"] for entry in partner.get("audit")["entries"]} == {"token/reseller"}

    seen = [partner.get(path) for path in ("status", "scopes", "refusals", "audit")]
    seen = json.dumps([*seen, unpriced, partner.get("usage", by="tenant,team,key_id")])
    assert beyond_trace in seen
    assert not any(word in seen for word in ("bank", "openai", "account/", "sqlite"))


def test_history_explains_an_overload_and_operators_can_act_on_it(workspace):
    busy = BusyGateway(workspace)
    trace, api, search = busy.overload(), busy.api, busy.keys["search"].secret

    [refusal] = api.get("refusals", trace_id=trace)["refusals"]
    assert (refusal["labels"]["scope"], refusal["labels"]["limiter"]) == (f"tenant/{HOSTILE}", "rpd")
    worst = max(api.get("pressure")["rows"], key=lambda row: row["contended_ms"] * bool(row["limit"]))
    assert (worst["scope"], worst["limit"]) == (f"model/openai/prod/{MODEL}", "tokens_per_4s")
    assert 0 < worst["stranded_part"] < 1

    logged = [entry["sluice"] for entry in busy.gateway.access_log(api.requests())]
    for step in ("live", "minute", "hour", "day"):
        [total] = api.get("usage", last="5m", step=step)["rows"]
        assert total["input_tokens"] == sum(entry["input_tokens"] for entry in logged)
        assert total["provider_rate_limited"] == 1

    exported = api.http.get("/api/v1/usage", params={"by": "tenant", "format": "csv"}).text
    rows = {row["tenant"]: row for row in csv.DictReader(io.StringIO(exported))}
    assert set(rows) == {"search", "support", "indexer", f"'{HOSTILE}"}
    assert (rows[f"'{HOSTILE}"]["requests"], rows[f"'{HOSTILE}"]["refused"]) == ("2", "1")
    assert sum(round(float(row["usd"]) * 1e9) for row in rows.values()) == total["nano_usd"]

    busy.provider.fault("spare")
    assert busy.gateway.chat(key=search, model="gpt-4o").json()["error"]["limiter"] == "cooldown"
    api.post("cooldowns/lift", scope="account/openai/spare")
    eventually(lambda: busy.gateway.chat(key=search, model="gpt-4o").is_success)

    for action, state in [("pause", "paused"), ("rollback", "rolled_back"), ("resume", "running")]:
        api.post("rollouts/steer", profile="assistant", action=action)
        assert api.get("status")["rollouts"][0]["state"] == state
    page = api.get("audit", limit=3)
    assert [entry["action"] for entry in api.get("audit", before=page["next"])["entries"]] == ["cooldowns.lift"]


def test_the_commands_find_the_embedded_sidecar_and_a_pause_outlasts_it(simulator, up, sluice):
    policy = policy_for(simulator())
    gateway = up(policy)
    where = ["-c", gateway.policy_path, "--data", gateway.data]
    for level, name in [("key", "shop/default"), ("account", "openai/a")]:
        assert sluice("pause", level, name, *where).stdout == f"paused {level}/{name}\n"
        until_paused(gateway, SHOP.secret)
        sluice("resume", level, name, *where)
        until_status(gateway, SHOP.secret, 200)
    assert "no scope `tenant/shoop`" in sluice("pause", "tenant", "shoop", *where, check=False).stderr
    sluice("pause", "tenant", "shop", "--reason", "overdue", *where)

    gateway.process.stop()
    assert "no sidecar answers" in sluice("status", *where, check=False).stderr
    gateway = up(policy, data=gateway.data)
    assert gateway.chat(key=SHOP.secret).json()["error"]["gateway_decision"] == "paused"
    lines = [line.split() for line in sluice("status", *where).stdout.splitlines()]
    assert ["paused", "tenant/shop"] in lines
    assert ["tenant/bank", "rpd", "0", "1000", "0%"] in lines
    assert json.loads(sluice("status", "--json", *where).stdout)["sidecar"]["active"]


def test_a_standby_says_so(workspace, simulator):
    fleet = Fleet(workspace, policy_for(simulator()), sidecars=2)
    fleet.start_sidecars()
    [standby] = [sidecar for sidecar in fleet.sidecars if not sidecar.is_active()]
    api = api_of(standby)
    for reply in (api.get("status", 503), api.get("usage", 503), api.post("pause", 503, scope="tenant/shop")):
        assert "standby" in reply["error"]["message"]
    assert api.http.get("/healthz").is_success
    assert "\nsluice_sidecar_active 0\n" in api.http.get("/metrics").text
