"""A client of the admin API, and a gateway with a little of everything going on."""

import httpx
from jsonschema import Draft202012Validator

from harness.gateway import MODEL, Up, new_key
from harness.process import Workspace, eventually
from harness.simulator import Simulator, run_load

# Markup, a formula and both kinds of quote, in a name that the policy allows.
HOSTILE = """=1+1,"<img src=x onerror='document.title=1'>\\"""


class AdminApi:
    """Checks every JSON reply against the OpenAPI document."""

    def __init__(self, workspace: Workspace, url: str, token: str):
        self.workspace, self.url, self.token = workspace, url, token
        headers = {"authorization": f"Bearer {token}"}
        self.http = workspace.enter_context(httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60))
        self.document = self.http.get("/api/v1/openapi.json").json()

    @classmethod
    def of(cls, workspace: Workspace, gateway: Up) -> "AdminApi":
        return cls(workspace, *gateway.links["dashboard"].split("/#token="))

    def get(self, path: str, expect: int = 200, **params) -> dict:
        return self._checked(self.http.get(f"/api/v1/{path}", params=params), expect)

    def post(self, path: str, expect: int = 200, **body) -> dict:
        return self._checked(self.http.post(f"/api/v1/{path}", json=body), expect)

    def holder(self, name: str, role: str, **fields) -> "AdminApi":
        """A client with a new token."""
        return AdminApi(self.workspace, self.url, self.post("tokens/create", name=name, role=role, **fields)["secret"])

    def requests(self, **filters) -> int:
        return sum(row["requests"] for row in self.get("usage", **filters)["rows"])

    def _checked(self, response: httpx.Response, expect: int) -> dict:
        assert response.status_code == expect, response.text
        responses = self.document["paths"][response.url.path][response.request.method.lower()]["responses"]
        described = responses.get(str(expect), responses["default"])
        if "$ref" in described:
            described = self.document["components"]["responses"][described["$ref"].split("/")[-1]]
        schema = described["content"]["application/json"]["schema"] | {"components": self.document["components"]}
        Draft202012Validator(schema).validate(response.json())
        return response.json()


class BusyGateway:
    """`sluice up` with shares, a fallback, a rollout, prices and a cache. `more_tenants` are added to its four."""

    def __init__(self, workspace: Workspace, more_tenants: dict | None = None):
        cached = {"limit_headers": False, "simulate": {"cached_tokens": 120}}
        plain = {"limit_headers": False}
        self.provider = provider = Simulator(workspace, {"prod": plain, "main": cached, "spare": plain, "old": plain})
        self.keys = keys = {name: new_key() for name in ("search", "support", "indexer", HOSTILE)}
        mini = {MODEL: {"rpm": 3000, "windows": [{"tokens": 24_000, "per": "4s"}]}}
        openai = {"prod": {"models": mini}, "spare": {"models": {"gpt-4o": {}}}, "old": {"models": {"gpt-4": {}}}}
        policy = {
            "providers": {
                "openai": provider.entry(openai) | {"prices": {"*": {"input": 2.5, "output": 10}}},
                "anthropic": provider.entry({"main": {"models": {"claude-sonnet-4": {"input_tpm": 400_000}}}})
                | {"prices": {"*": {"input": 3, "output": 15}}},
            },
            "profiles": {
                "fast-chat": {"targets": [f"openai/{MODEL}"], "fallback": ["anthropic/claude-sonnet-4"]},
                "assistant": {
                    "targets": ["anthropic/claude-sonnet-4"],
                    "rollout": {"to": f"openai/{MODEL}", "over": "2h"},
                },
            },
            "classes": {"batch": {"max_wait": "700ms"}},
            "tenants": {
                "search": {"share": "50%", "limits": {"tpd": "5M"}, "api_keys": keys["search"].entry},
                "support": {"share": "20%", "limits": {"usd_per_day": 50}, "api_keys": keys["support"].entry},
                "indexer": {"class": "batch", "api_keys": keys["indexer"].entry},
                HOSTILE: {"limits": {"rpd": 1}, "api_keys": keys[HOSTILE].entry},
            }
            | (more_tenants or {}),
        }
        self.gateway = Up(workspace, policy)
        self.api = AdminApi.of(workspace, self.gateway)

    def flow(self, tenant: str, model: str, rate: float, **fields) -> dict:
        workload = {"rate": rate, "mean_prompt_tokens": 400, "median_output_tokens": 40, "max_tokens": 128}
        return self.gateway.flow(self.keys[tenant].secret, model=model, workload=workload, **fields)

    def overload(self) -> str:
        """Ends with a benched key and a cooling model. Gives the trace id of a refusal of the hostile tenant."""
        first, second = (self.gateway.chat(key=self.keys[HOSTILE].secret) for _ in range(2))
        assert (first.status_code, second.status_code) == (200, 429)
        reports = run_load(
            search=self.flow("search", "fast-chat", 8, duration_ms=3000),
            support=self.flow("support", "assistant", 4, duration_ms=3000),
            indexer=self.flow("indexer", MODEL, 30, duration_ms=3000),
        )
        self.provider.fault("old", reply={"status": 401})
        self.provider.fault("spare", reply={"status": 429, "headers": {"retry-after": "120"}})
        for model in ("gpt-4", "gpt-4o"):
            assert not self.gateway.chat(key=self.keys["search"].secret, model=model).is_success
        sent = 4 + sum(report["sent"] for report in reports.values())
        eventually(lambda: self.api.requests() == sent)
        return second.json()["error"]["trace_id"]
