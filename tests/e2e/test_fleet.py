"""Real Envoys and their sidecar: shared counts, restarts, access, and what happens without it."""

import time

import httpx

from harness import MODEL, eventually
from harness.fleet import Fleet, self_signed

OTHER_MODEL = "gpt-4o"
LONG_429 = {"status": 429, "headers": {"retry-after": "600"}}


def one_account(provider, **limits):
    return {"identity": "none", "providers": {"openai": provider.entry(models={MODEL: limits, OTHER_MODEL: {}})}}


def statuses(gateways, rounds):
    return [gateway.chat().status_code for _ in range(rounds) for gateway in gateways]


def limiter(response):
    return response.json()["error"]["limiter"] if response.is_error else None


def test_counts_and_cooldowns_are_shared_by_two_versions_of_the_policy(workspace, simulator):
    provider = simulator()
    fleet = Fleet(workspace, one_account(provider, rpd=7))
    sidecar = fleet.start_sidecars()
    (older,), (newer,) = fleet.add_envoys(1), fleet.add_envoys(1, fleet.policy | one_account(provider, rpd=12))
    eventually(lambda: len({proxy["policy"] for proxy in sidecar.live_proxies()}) == 2)

    # There is one count, and each Envoy holds it against its own limit.
    assert statuses([newer], 3) == [200] * 3
    assert statuses([older], 5) == [200] * 4 + [429]
    assert statuses([newer], 6) == [200] * 5 + [429]

    provider.fault("a", times=1, reply=LONG_429)
    assert newer.chat(model=OTHER_MODEL).status_code == 429
    eventually(lambda: limiter(older.chat(model=OTHER_MODEL)) == "cooldown")


def test_counts_and_cooldowns_survive_restarts_of_sluice_up(simulator, up, sluice):
    provider = simulator()
    policy = one_account(provider, rpd=40)
    first = up(policy, workers=1)
    assert statuses([first], 15) == [200] * 15
    provider.fault("a", times=1, reply=LONG_429)
    assert first.chat(model=OTHER_MODEL).status_code == 429
    rival = sluice("up", "-c", first.policy_path, "--port", 0, "--data", first.data, check=False)
    assert (rival.returncode, "choose another --data" in rival.stderr) == (1, True)
    assert first.process.stop() == 0

    second = up(policy, workers=1, data=first.data)
    assert limiter(second.chat(model=OTHER_MODEL)) == "cooldown"
    assert statuses([second], 26) == [200] * 25 + [429], "a clean stop loses no quota"
    until_stored(second)
    second.process.kill()

    third = up(policy, workers=1, data=first.data)
    assert [limiter(third.chat()), limiter(third.chat(model=OTHER_MODEL))] == ["rpd", "cooldown"]


def until_stored(gateway):
    url, token = gateway.links["dashboard"].split("/#token=")
    now_ms, request = time.time() * 1000, {"headers": {"authorization": f"Bearer {token}"}, "trust_env": False}
    eventually(lambda: httpx.get(f"{url}/api/v1/status", **request).json()["sidecar"]["stored_at"] > now_ms)


def test_an_envoy_needs_the_token_and_trust_in_the_certificate(workspace, simulator):
    fleet = Fleet(workspace, one_account(simulator(), rpd=100), tls=self_signed(workspace))
    (gateway,), (sidecar,) = fleet.add_envoys(1), fleet.sidecars

    sidecar.start(workspace.write("stranger.yaml", fleet.policy_with(tls=self_signed(workspace))))
    eventually(lambda: sum(gateway.stats("ssl.fail_verify").values()))
    assert limiter(gateway.chat()) == "sidecar"
    assert sidecar.process.stop() == 0

    sidecar.start(fleet.policy_path, env={"FLEET_TOKEN": "another-token"})
    gateway.process.until_logged("refuses this proxy's token")
    assert (limiter(gateway.chat()), sidecar.live_proxies()) == ("sidecar", [])
    assert sidecar.process.stop() == 0

    sidecar.start(fleet.policy_path)
    eventually(lambda: gateway.chat().status_code == 200)
    assert not any(secret in sidecar.process.log for secret in ("the-fleet-token", "the-admin-token"))


def test_the_policy_says_what_an_envoy_does_without_its_sidecar(workspace, simulator, up):
    provider = simulator()
    fleet = Fleet(workspace, one_account(provider, rpd=40))
    gateway = up(fleet.policy, workers=1)
    refusal = gateway.chat()
    assert (refusal.status_code, limiter(refusal), provider.totals()["a"]["calls"]) == (503, "sidecar", 0)

    assert gateway.reload(fleet.policy_with(max_proxies=8)).startswith("reloaded")
    assert statuses([gateway], 6) == [200] * 5 + [429]

    sidecar = fleet.start_sidecars()
    eventually(lambda: gateway.chat().status_code == 200)
    eventually(lambda: sidecar.used(f"model/openai/a/{MODEL}", "rpd") == 5 + 1)

    assert gateway.reload(fleet.policy_with(when_down="refuse")).startswith("reloaded")
    eventually(lambda: gateway.chat(model=OTHER_MODEL).status_code == 200)
    sidecar.process.kill()
    eventually(lambda: limiter(gateway.chat(model=OTHER_MODEL)) == "sidecar")

    assert gateway.reload(fleet.policy).startswith("reloaded")
    assert gateway.chat().status_code == 200


def test_the_command_explains_what_is_wrong(workspace, simulator, sluice):
    def refusal(*arguments, **settings):
        policy = workspace.write("sluice.yaml", one_account(provider) | {"sidecar": settings})
        result = sluice("sidecar", "-c", policy, "--admin-listen", "127.0.0.1:0", *arguments, check=False)
        assert result.returncode == 1
        assert "hunter2" not in result.stderr
        return result.stderr

    provider, anywhere = simulator(), ["--listen", "127.0.0.1:0"]
    assert "set sidecar.token_env" in refusal("--listen", "0.0.0.0:0")
    assert "set $UNSET_TOKEN" in refusal(token_env="UNSET_TOKEN")
    assert "a store is sqlite:PATH" in refusal("--store", "postgres://me:hunter2@localhost")
    assert "cannot listen on" in refusal("--listen", provider.address)
    assert "cannot read missing.pem" in refusal(*anywhere, tls={"cert_file": "missing.pem", "key_file": "key.pem"})
    assert "not a database" in refusal(*anywhere, "--store", f"sqlite:{workspace.write('letter.txt', 'Dear' * 99)}")
