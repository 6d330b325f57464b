"""The dashboard in headless Chromium, on traffic through real Envoy."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import MODEL, eventually, new_key
from harness.admin import HOSTILE, AdminApi, BusyGateway

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PAGES = ["Overview", "Tenants", "Providers", "Profiles", "Refusals", "Manage", "Audit"]

expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    """Fails the test on an exception in the page, or a breach of its content security policy."""
    chromium, faults = shutil.which("chromium"), []
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda it: it.type == "error" and "Failed to load" not in it.text and faults.append(it.text))
        yield page
    assert faults == []


def card(page, title: str):
    return page.get_by_role("region", name=title, exact=True)


def row(page, title: str, text: str):
    return card(page, title).get_by_role("row").filter(has_text=text)


def visit(page, title: str) -> None:
    page.get_by_role("link", name=title, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(title)
    expect(page.get_by_text("Loading…").locator("visible=true")).to_have_count(0)


def confirm(page, verb: str, **fields: str) -> None:
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        dialog.locator(f"[name={name}]").fill(value)
    dialog.get_by_role("button", name=verb).click()


def test_it_explains_an_overload_among_a_thousand_tenants(workspace, page):
    busy = BusyGateway(workspace, {f"idle-{number}": {"limits": {"rpm": 10}} for number in range(1000)})
    trace = busy.overload()
    page.goto(busy.gateway.links["dashboard"])

    expect(card(page, "Needs attention")).to_contain_text("KEY_OLD of openai/old")
    assert "token" not in page.url
    expect(row(page, "Top tenants", "indexer")).to_contain_text(str(busy.api.requests(tenant="indexer")))
    expect(row(page, "Bottlenecks", f"openai/prod/{MODEL}").first).to_contain_text("tokens_per_4s")
    expect(card(page, "Requests by outcome").get_by_role("img")).to_have_accessible_name(
        re.compile("Borrowed.*Refused")
    )

    visit(page, "Tenants")
    expect(row(page, "Borrowing", "indexer")).to_be_visible()
    expect(card(page, "Usage by tenant").get_by_role("cell", name=HOSTILE, exact=True)).to_be_visible()
    expect(card(page, "Ceilings")).to_contain_text("1–10 of 1003")  # noqa: RUF001
    page.get_by_label("Find a scope").fill("idle-999")
    expect(card(page, "Ceilings").locator("tbody tr")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    assert '"indexer"' in download.value.path().read_text()

    visit(page, "Providers")
    expect(row(page, "Estimates", f"openai/{MODEL}")).to_be_visible()
    expect(row(page, "Cache headroom", "claude-sonnet-4")).to_contain_text(re.compile(r"\+\d"))
    expect(row(page, "Retry-after values", "minute limit").first).to_contain_text("2 min")
    row(page, "Cooling down", "minute limit").get_by_role("button", name="Lift").click()
    confirm(page, "Lift")
    expect(row(page, "Cooling down", "minute limit")).to_have_count(0)

    visit(page, "Profiles")
    row(page, "Rollouts", "assistant").get_by_role("button", name="Roll back").click()
    confirm(page, "Roll back")
    expect(row(page, "Rollouts", "assistant")).to_contain_text("rolled back")

    page.keyboard.press("/")
    page.keyboard.type(f"{trace}\n")
    expect(card(page, "Trace")).to_contain_text(f"tenant/{HOSTILE}")
    page.keyboard.press("1")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    for last in ("1h", "24h", "7d", "35d"):
        page.keyboard.press("]")
        expect(page.get_by_label("Time range").locator("[aria-current]")).to_have_text(last)
        expect(row(page, "Top tenants", "search")).to_be_visible()

    page.set_viewport_size({"width": 390, "height": 800})
    for title in PAGES:
        visit(page, title)
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 390, title


def test_signing_in_making_changes_and_losing_the_sidecar(workspace, simulator, up, page):
    key = new_key()
    tenants = {"shop": {"limits": {"tpd": 9000}, "api_keys": key.entry}, "bank": {}}
    gateway = up({"providers": {"openai": simulator().entry()}, "tenants": tenants})
    api = AdminApi.of(workspace, gateway)

    page.goto(f"{api.url}/#token=wrong")
    expect(page.get_by_role("alert")).to_have_text("The sidecar does not know that token.")
    page.get_by_label("Token").fill(api.token)
    page.keyboard.press("Enter")
    expect(card(page, "Top tenants")).to_contain_text("No requests in this range.")
    assert gateway.chat(key=key.secret).is_success
    expect(row(page, "Top tenants", "shop")).to_be_visible()

    background = "getComputedStyle(document.documentElement).backgroundColor"
    light = page.evaluate(background)
    page.keyboard.press("t")
    assert page.evaluate(background) != light

    visit(page, "Manage")
    row(page, "Scopes", "tenant/shop").get_by_role("button", name="Pause").press("Enter")
    confirm(page, "Pause", reason=HOSTILE)
    # The row is drawn anew, and the keyboard keeps its place in it.
    expect(row(page, "Scopes", "tenant/shop").get_by_role("button", name="Resume")).to_be_focused()
    eventually(lambda: not gateway.chat(key=key.secret).is_success)
    page.keyboard.press("Enter")
    confirm(page, "Resume")
    visit(page, "Audit")
    expect(row(page, "Audit log", "reason")).to_contain_text(HOSTILE)

    page.goto(f"{api.url}/#token={api.holder('reseller', 'partner', tenant='shop').token}&page=manage")
    expect(page.get_by_label("Pages").get_by_role("link")).to_have_count(4)
    page.get_by_role("button", name="New key").click()
    confirm(page, "Create", name="mobile")
    secret = page.get_by_role("dialog").locator("code").inner_text()
    page.keyboard.press("Escape")
    eventually(lambda: gateway.chat(key=secret).is_success)
    row(page, "Scopes", "key/shop/mobile").get_by_role("button", name="Limits").click()
    confirm(page, "Save", tpd="10k")
    expect(page.get_by_role("dialog")).to_contain_text("above the tenant's ceiling of 9000")
    confirm(page, "Save", tpd="5k")
    expect(row(page, "Scopes", "key/shop/mobile")).to_contain_text("tpd 5K (changed)")
    for title in ("Refusals", "Audit", "Manage", "Tenants"):
        visit(page, title)
        expect(page.locator("body")).not_to_contain_text(re.compile("bank|openai"))

    gateway.process.stop()
    expect(page.get_by_role("alert")).to_contain_text("The sidecar does not answer. These figures are from")
    expect(card(page, "Usage by team").locator("tbody tr")).to_have_count(1)
