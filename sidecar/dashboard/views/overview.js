// What needs attention, and the short answer to each of the other pages' questions.

import { pressure, queryString, usage } from "../api.js";
import { chart } from "../chart.js";
import { el, fill, tiles } from "../dom.js";
import * as figures from "../figures.js";
import { decided, shortName, sum } from "../figures.js";
import { count, duration, percent, usd, words } from "../format.js";
import { table } from "../table.js";

const MOST_NOTICES = 8;

/** @param {Status} _ @param {URLSearchParams} place @returns {View} */
export function overview(_, place) {
  /** @param {string} page */
  const link = (page) => `#${queryString({ page, last: place.get("last") ?? undefined })}`;
  /** @param {string} page */
  const brief = (page) => ({ brief: true, pageLength: 5, tools: [el("a", { href: link(page) }, `All ${page}`)] });

  const attention = el("div", { className: "notices full", role: "region", ariaLabel: "Needs attention" });
  const totals = tiles(["Requests", "Refused by Sluice", "Provider 429s", "Tokens", "Spend", "Mean wait", "Stranded"]);
  const outcomes = chart({ title: "Requests by outcome", kind: "amounts", empty: "No requests in this range." });
  const use = chart({ title: "Provider limits in use", kind: "parts", empty: "No provider limit was in use." });
  const tenants = table({
    title: "Top tenants",
    ...brief("tenants"),
    empty: "No requests in this range.",
    sortBy: "Input",
    columns: [{ title: "Tenant", value: (row) => row.tenant }, ...figures.USAGE_COLUMNS],
  });
  const limits = table({
    title: "Bottlenecks",
    ...brief("providers"),
    empty: "No provider limit was in use.",
    columns: figures.PRESSURE_COLUMNS,
  });
  const profiles = table({
    title: "Profiles",
    full: true,
    ...brief("profiles"),
    empty: "No requests in this range.",
    sortBy: "Requests",
    columns: [{ title: "Profile", value: (row) => row.profile }, ...figures.OUTCOME_COLUMNS],
  });

  return {
    cards: [attention, ...[totals, outcomes, use, tenants, limits, profiles].map((part) => part.element)],
    show(status) {
      const all = notices(status);
      const more = ["warn", "manage", `${all.length - MOST_NOTICES} more`, ""];
      const shown = all.length > MOST_NOTICES ? [...all.slice(0, MOST_NOTICES), more] : all;
      fill(
        attention,
        shown.map(([className, page, what, text]) =>
          el("a", { className, href: link(page) }, el("strong", {}, what), text),
        ),
      );
    },
    async load(range) {
      const [byTime, byTenant, byProfile, byLimit] = await Promise.all([
        usage(range, "time"),
        usage(range, "tenant"),
        usage(range, "profile"),
        pressure(range),
      ]);
      const worst = figures.bottlenecks(byLimit.rows);
      totals.show(headline(byTime.rows, worst));
      outcomes.show(byTime, figures.outcomeSeries(byTime.rows));
      tenants.show(byTenant.rows);
      profiles.show(byProfile.rows);
      limits.show(worst);
      use.show(...(await figures.pressureSeries(range, worst)));
    },
  };
}

/** @param {Usage[]} rows @param {Pressure[]} limits */
function headline(rows, limits) {
  const total = (/** @type {(row: Usage) => number} */ value) => sum(rows, value);
  const requests = total((row) => row.requests);
  const refused = total((row) => decided(row, figures.REFUSALS));
  const failed = total((row) => decided(row, ["admitted_then_provider_rejected"]));
  const rateLimited = total((row) => row.provider_rate_limited);
  const contended = sum(limits, (row) => row.contended_ms);
  const stranded = sum(limits, (row) => row.stranded_part * row.contended_ms) / contended;
  return [
    { figure: count(requests), note: `${percent((requests - refused - failed) / requests)} served` },
    { figure: count(refused), note: `${percent(refused / requests)} of requests` },
    {
      figure: count(rateLimited),
      note: `${percent(rateLimited / requests)} of requests`,
      tone: rateLimited ? "bad" : "good",
    },
    { figure: count(total(figures.tokens)), note: `${count(total((row) => row.output_tokens))} of them output` },
    { figure: usd(total((row) => row.nano_usd)), note: "on priced models" },
    { figure: duration(total((row) => row.wait_ms) / requests), note: "for quota" },
    { figure: percent(stranded), note: contended ? "free while wanted" : "nothing ran short" },
  ];
}

/** The gravest first. @param {Status} status @returns {string[][]} Tone, page, heading and text. */
function notices({ now, sidecar, proxies, scopes, rollouts, shadow }) {
  const live = proxies.filter((proxy) => !proxy.silent);
  const silent = proxies.length - live.length;
  const benched = scopes.flatMap(({ key, benched_keys }) =>
    benched_keys.map(({ name }) => `${name} of ${shortName(key)}`),
  );
  const cooling = scopes.flatMap(({ key, cooldown }) =>
    cooldown && cooldown.until > now
      ? [`${shortName(key)}: ${words(cooldown.cause)}, ${duration(cooldown.until - now)} left`]
      : [],
  );
  const stopped = rollouts.filter((rollout) => rollout.state === "paused");
  return [
    sidecar?.store_error && ["bad", "overview", "Store failing", sidecar.store_error],
    live.length === 0 && ["bad", "overview", "No proxy", "is reporting to this sidecar"],
    live.length > 0 && silent > 0 && ["warn", "overview", "Silent proxies", `${silent} of ${proxies.length}`],
    shadow && ["warn", "overview", "Shadow mode", "requests shown as refused were served"],
    ...benched.map((text) => ["bad", "providers", "Benched key", text]),
    ...cooling.map((text) => ["warn", "providers", "Cooling", text]),
    ...stopped.map(({ profile, reason }) => ["warn", "profiles", "Rollout paused", `${profile}: ${reason}`]),
    ...scopes.filter((scope) => scope.paused).map(({ key }) => ["warn", "manage", "Paused", key]),
  ].filter((notice) => Array.isArray(notice));
}
