// Signing in, finding the page in the address, and keeping it fresh.

import { ApiError, get, hasToken, keepToken, queryString } from "./api.js";
import { byId, el, fill } from "./dom.js";
import { moment } from "./format.js";
import { audit } from "./views/audit.js";
import { manage } from "./views/manage.js";
import { overview } from "./views/overview.js";
import { profiles } from "./views/profiles.js";
import { providers } from "./views/providers.js";
import { refusals } from "./views/refusals.js";
import { tenants } from "./views/tenants.js";

const STATUS_EVERY = 2000;
const THEME = "sluice-theme";

/** @type {{title: string, build: (status: Status, place: URLSearchParams) => View, timeless?: boolean, partners?: boolean}[]} */
const PAGES = [
  { title: "Overview", build: overview },
  { title: "Tenants", build: tenants, partners: true },
  { title: "Providers", build: providers },
  { title: "Profiles", build: profiles },
  { title: "Refusals", build: refusals, partners: true },
  { title: "Manage", build: manage, partners: true, timeless: true },
  { title: "Audit", build: audit, partners: true, timeless: true },
];

/** `every` is how often the history is read again. */
const RANGES = [
  { last: "5m", step: "live", every: STATUS_EVERY },
  { last: "1h", step: "minute", every: 10_000 },
  { last: "24h", step: "hour", every: 60_000 },
  { last: "7d", step: "hour", every: 300_000 },
  { last: "35d", step: "day", every: 300_000 },
];

/** @type {{view: View, range: typeof RANGES[0], loadedAt: number} | null} */
let open = null;
/** @type {Status | null} */
let latest = null;
/** Rises with each refresh, so that an older one can tell that it was overtaken. */
let turn = 0;
let timer = 0;
let updatedAt = 0;

const place = () => new URLSearchParams(location.hash.slice(1));

/** @param {Query} changes */
const link = (changes) => `#${queryString({ ...Object.fromEntries(place()), ...changes })}`;

/** @param {Status} status */
function openPage(status) {
  const pages = PAGES.filter((page) => page.partners || status.actor.role !== "partner");
  const page = pages.find(({ title }) => title.toLowerCase() === place().get("page")) ?? pages[0];
  const range = RANGES.find(({ last }) => last === place().get("last")) ?? RANGES[0];
  const pageLinks = pages.map((it, index) => {
    const href = link({ page: it.title.toLowerCase(), trace: undefined });
    return el(
      "a",
      { href, ariaCurrent: it === page ? "page" : null },
      it.title,
      el("kbd", { ariaHidden: "true" }, `${index + 1}`),
    );
  });
  fill(byId("pages"), pageLinks);
  fill(
    byId("ranges"),
    RANGES.map(({ last }) => el("a", { href: link({ last }), ariaCurrent: last === range.last ? "true" : null }, last)),
  );
  byId("ranges").hidden = Boolean(page.timeless);
  byId("title").textContent = page.title;
  document.title = `${page.title} · Sluice`;

  const view = page.build(status, place());
  byId("view").replaceChildren();
  fill(byId("view"), view.cards);
  return { view, range: page.timeless ? RANGES[1] : range, loadedAt: 0 };
}

/** @param {Status} status */
function showFleet({ actor, sidecar, proxies }) {
  const facts = sidecar
    ? { Proxies: proxies.filter((proxy) => !proxy.silent).length, Store: sidecar.store, Standbys: sidecar.standbys }
    : { Tenant: actor.tenant };
  const pairs = Object.entries({ ...facts, Role: actor.role });
  fill(
    byId("fleet"),
    pairs.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, String(value))]),
  );
}

/** @param {string} problem Empty while all is well. */
function showHealth(problem) {
  const since = updatedAt ? ` These figures are from ${moment(updatedAt)}.` : "";
  fill(byId("error"), [
    problem && `${problem.replace(/^./, (it) => it.toUpperCase()).replace(/\.?$/, ".")}${since} Trying again.`,
  ]);
  Object.assign(byId("freshness"), {
    className: `badge ${problem ? "bad" : "good"}`,
    textContent: problem ? "Stale" : "Live",
  });
  byId("view").classList.toggle("stale", Boolean(problem));
}

/** @param {string} problem */
function signOut(problem) {
  keepToken(null);
  [open, latest, updatedAt, turn] = [null, null, 0, turn + 1];
  ["view", "pages", "fleet"].forEach((id) => byId(id).replaceChildren());
  [byId("app").hidden, byId("sign-in").hidden, byId("sign-in-error").textContent] = [true, false, problem];
  byId("token").focus();
}

async function refresh() {
  const own = ++turn;
  clearTimeout(timer);
  if (!hasToken()) return signOut(byId("sign-in-error").textContent ?? "");
  [byId("app").hidden, byId("sign-in").hidden] = [false, true];
  try {
    /** @type {Status} */
    const status = await get("status");
    if (own !== turn) return;
    latest = status;
    const page = (open ??= openPage(status));
    showFleet(status);
    page.view.show?.(status);
    if (Date.now() - page.loadedAt >= page.range.every) {
      await page.view.load({ last: page.range.last, step: page.range.step }, status);
      if (own !== turn) return;
      page.loadedAt = Date.now();
    }
    updatedAt = Date.now();
    showHealth("");
  } catch (error) {
    if (own !== turn) return;
    if (error instanceof ApiError && error.status === 401) return signOut("The sidecar does not know that token.");
    if (!(error instanceof ApiError)) reportError(error);
    showHealth(error instanceof Error ? error.message : String(error));
  }
  if (!document.hidden) timer = setTimeout(refresh, STATUS_EVERY);
}

function reload() {
  if (open) open.loadedAt = 0;
  refresh();
}

/** A token in the address is taken out of it at once, so that the address is safe to share. */
function navigate() {
  if (place().has("token")) {
    signOut("");
    keepToken(place().get("token"));
    history.replaceState(null, "", link({ token: undefined }));
    byId("token").blur();
  }
  open = latest && openPage(latest);
  refresh();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ? dataset.theme === "dark" : prefersDark.matches) ? "light" : "dark";
  localStorage.setItem(THEME, dataset.theme);
  reload();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const range = byId("ranges").querySelector("[aria-current]");
  const target = { "[": range?.previousSibling, "]": range?.nextSibling, t: byId("theme") }[event.key];
  const control = target ?? byId("pages").children[Number(event.key) - 1];
  if (control instanceof HTMLElement) control.click();
  if (event.key === "/") {
    event.preventDefault();
    byId("trace").focus();
  }
}

/** @param {string} formId @param {string} inputId @param {(text: string) => void} act */
function onSubmit(formId, inputId, act) {
  const input = /** @type {HTMLInputElement} */ (byId(inputId));
  byId(formId).onsubmit = (event) => {
    event.preventDefault();
    act(input.value.trim());
    input.value = "";
    input.blur();
  };
}

onSubmit("find-trace", "trace", (trace) => (location.hash = link({ page: "refusals", trace })));
onSubmit("sign-in", "token", (token) => {
  keepToken(token);
  refresh();
});
byId("theme").onclick = switchTheme;
byId("sign-out").onclick = () => signOut("");
addEventListener("keydown", onKey);
addEventListener("hashchange", navigate);
addEventListener("sluice-change", reload);
prefersDark.onchange = reload;
document.onvisibilitychange = () => document.hidden || refresh();
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
navigate();
