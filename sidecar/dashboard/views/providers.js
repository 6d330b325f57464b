// The providers' side: limits, cooldowns, stranded quota, stated waits, estimates and caches.

import { confirming, pauseButton } from "../actions.js";
import { pressure, usage } from "../api.js";
import { chart } from "../chart.js";
import { badge, meter, muted } from "../dom.js";
import * as figures from "../figures.js";
import { fullness, shortName } from "../figures.js";
import { amountOf, duration, moment, percent, words } from "../format.js";
import { table } from "../table.js";

/** @type {Column<Usage>} */
const MODEL = { title: "Model", value: (row) => `${row.provider}/${row.model}` };

/** @param {Status} status @returns {View} */
export function providers({ actor }) {
  const mayChange = actor.role === "operator";
  const use = chart({ title: "Provider limits in use", kind: "parts", empty: "No provider limit was in use." });
  const [cooling, now, worst, waits] = [coolingTable(mayChange), limitTable(mayChange), bottleneckTable(), waitTable()];
  const [estimates, caches] = [estimateTable(), cacheTable()];
  return {
    cards: [use, cooling, worst, now, estimates, caches, waits].map((part) => part.element),
    show(status) {
      const scopes = status.scopes.filter(figures.isProvider);
      now.show(scopes.map((scope) => ({ scope, tightest: figures.largest(scope.limits, fullness).at(0) })));
      cooling.show(scopes.flatMap((scope) => troubles(scope, status.now)));
    },
    async load(range, status) {
      const [byLimit, byModel, byLimiter] = await Promise.all([
        pressure(range),
        usage(range, "provider,model", { decision: figures.SERVED }),
        usage(range, "provider,limiter,cause,decision", {
          decision: [...figures.REFUSALS, "failed_over", "admitted_then_provider_rejected"],
        }),
      ]);
      const limits = figures.bottlenecks(byLimit.rows);
      worst.show(limits.map((row) => ({ ...row, known: figures.limitOf(status, row) })));
      estimates.show(byModel.rows.filter((row) => row.judged_input_tokens > 0));
      caches.show(byModel.rows.filter((row) => row.cache_read_tokens > 0));
      waits.show(byLimiter.rows.filter((row) => row.retry_afters > 0));
      use.show(...(await figures.pressureSeries(range, limits)));
    },
  };
}

/** @param {ScopeStatus} scope @param {number} now */
function troubles({ key, cooldown, benched_keys }, now) {
  const all = benched_keys.map(({ name, until }) => ({ why: `${name} refused`, until }));
  if (cooldown) all.push({ why: words(cooldown.cause), until: cooldown.until });
  return all.map((trouble) => ({ ...trouble, key, left: trouble.until - now }));
}

/** @param {boolean} mayChange */
function coolingTable(mayChange) {
  const about = "Requests go to it again at once. If the provider still refuses them, it cools down again.";
  /** @type {(Column<ReturnType<typeof troubles>[0]> | false)[]} */
  const columns = [
    { title: "Scope", value: (row) => shortName(row.key) },
    { title: "Why", value: (row) => row.why, cell: (row) => badge(row.why, "warn") },
    {
      title: "Until",
      value: (row) => row.until,
      cell: ({ until, left }) =>
        left > 0 ? [moment(until), muted(`in ${duration(left)}`)] : muted("a probe succeeds"),
    },
    mayChange && { title: "", cell: ({ key }) => confirming("Lift", key, about, "cooldowns/lift", { scope: key }) },
  ];
  return table({
    title: "Cooling down",
    empty: "No account is cooling down, and no key is benched.",
    pageLength: 5,
    key: (row) => row.key,
    columns,
  });
}

/** @param {boolean} mayChange */
function limitTable(mayChange) {
  /** @param {Limit} limit */
  const describe = (limit) => [
    `${amountOf(limit.used + limit.held, limit)} of ${amountOf(limit.limit, limit)} ${limit.name}`,
    limit.configured !== limit.limit &&
      badge(limit.configured === null ? "learned" : `policy: ${amountOf(limit.configured, limit)}`),
  ];
  /** @type {(Column<{scope: ScopeStatus, tightest?: Limit}> | false)[]} */
  const columns = [
    { title: "Scope", value: (row) => shortName(row.scope.key) },
    { title: "Level", value: (row) => row.scope.level },
    {
      title: "In use",
      value: (row) => (row.tightest ? fullness(row.tightest) : -1),
      cell: (row) => row.tightest && meter(fullness(row.tightest)),
    },
    { title: "Tightest limit", cell: (row) => (row.tightest ? describe(row.tightest) : muted("none known")) },
    {
      title: "State",
      cell: ({ scope }) => [
        scope.paused && badge("paused", "warn"),
        scope.cooldown && badge("cooling", "warn"),
        scope.contended && badge("contended"),
      ],
    },
    mayChange && { title: "", cell: ({ scope }) => !scope.key.includes("#") && pauseButton(scope.key, scope.paused) },
  ];
  return table({
    title: "Accounts and models now",
    full: true,
    filter: "Find a scope",
    empty: "The policy has no provider.",
    sortBy: "In use",
    key: (row) => row.scope.key,
    columns,
  });
}

function bottleneckTable() {
  /** A limit per window comes back once a window. @param {Pressure & {known?: Limit}} row */
  function strandedAmount({ known, mean_stranded, contended_ms }) {
    if (!known || !contended_ms) return muted("–");
    if (!known.window_ms) return `${amountOf(mean_stranded, known)} slots`;
    return `${amountOf(Math.round((mean_stranded * contended_ms) / known.window_ms), known)} ${words(known.meter)}`;
  }
  /** @type {Column<Pressure & {known?: Limit}>[]} */
  const columns = [
    ...figures.PRESSURE_COLUMNS,
    { title: "Cooling", value: (row) => row.cooling_ms, format: duration },
    { title: "Peak", value: (row) => row.peak_use, format: percent },
    {
      title: "Stranded",
      value: (row) => (row.contended_ms ? row.stranded_part : NaN),
      format: percent,
      hint: "Of the limit, while contended",
    },
    { title: "In all", cell: strandedAmount },
  ];
  const about =
    "Stranded is what stayed free of a scope's tightest limit while requests for it waited or were refused.";
  return table({
    title: "Bottlenecks and stranded quota",
    about,
    full: true,
    empty: "No provider limit was in use.",
    columns,
  });
}

function waitTable() {
  /** @type {Column<Usage>[]} */
  const columns = [
    { title: "Sent by", value: (row) => (figures.REFUSALS.includes(row.decision ?? "") ? "Sluice" : row.provider) },
    { title: "Provider", value: (row) => row.provider },
    { title: "Limiter", value: (row) => row.limiter },
    { title: "Cause", value: (row) => words(row.cause) || null },
    { title: "Decision", value: (row) => row.decision, cell: (row) => figures.decisionBadge(row.decision) },
    { title: "Times", value: (row) => row.retry_afters },
    { title: "Mean retry-after", value: (row) => row.retry_after_ms / row.retry_afters, format: duration },
  ];
  return table({
    title: "Retry-after values",
    full: true,
    empty: "Nobody was told to retry later.",
    sortBy: "Times",
    columns,
  });
}

function estimateTable() {
  /** @type {Column<Usage>[]} */
  const columns = [
    MODEL,
    {
      title: "Input judged",
      value: (row) => row.judged_input_tokens,
      hint: "Leaves out requests with input that Sluice cannot see",
    },
    {
      title: "Input error",
      value: (row) => row.input_error_tokens / row.judged_input_tokens,
      format: percent,
      hint: "Over and under do not cancel",
    },
    { title: "Output held", value: (row) => row.estimated_output_tokens },
    { title: "Reported", value: (row) => row.output_tokens },
  ];
  const about = "How far each request's estimate was from the usage that its provider reported.";
  return table({
    title: "Estimates",
    about,
    empty: "No provider reported usage in this range.",
    sortBy: "Input judged",
    columns,
  });
}

function cacheTable() {
  /** @type {Column<Usage>[]} */
  const columns = [
    MODEL,
    {
      title: "Cache reads",
      value: (row) => row.cache_read_tokens / row.input_tokens,
      format: percent,
      hint: "Of all input",
    },
    { title: "Not counted", value: (row) => row.exempt_tokens, hint: "Tokens" },
    {
      title: "Headroom",
      value: (row) => row.exempt_tokens / (row.input_tokens - row.exempt_tokens),
      format: (part) => `+${percent(part)}`,
    },
  ];
  const about = "Input that got through beyond what the provider counted against its limits.";
  return table({
    title: "Cache headroom",
    about,
    empty: "No cache reads in this range.",
    sortBy: "Not counted",
    columns,
  });
}
