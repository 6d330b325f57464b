// What several pages work out from the API's rows, and the columns and charts that they share.

import { pressure } from "./api.js";
import { PALETTE, series } from "./chart.js";
import { badge, el, meter, muted, paint } from "./dom.js";
import { duration, percent, usd, words } from "./format.js";

export const SERVED = ["admitted", "queued", "borrowed", "fallback"];
export const REFUSALS = ["rejected_locally", "queue_timeout", "paused", "too_large"];

/** Every request ends in one of these. */
export const OUTCOMES = [
  { label: "Admitted", color: "teal", decisions: ["admitted"] },
  { label: "Queued", color: "blue", decisions: ["queued"] },
  { label: "Borrowed", color: "violet", decisions: ["borrowed"] },
  { label: "Fallback", color: "green", decisions: ["fallback"] },
  { label: "Refused", color: "amber", decisions: REFUSALS },
  { label: "Provider refused", color: "red", decisions: ["admitted_then_provider_rejected"] },
];

/** @template Row @param {Row[]} rows @param {(row: Row) => number} value */
export const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);

/** @template Row @param {Row[]} rows @param {(row: Row) => number} value @returns {Row[]} */
export const largest = (rows, value, most = PALETTE.length) =>
  rows.toSorted((a, b) => value(b) - value(a)).slice(0, most);

/** @param {Usage} row @param {string[]} decisions */
export const decided = (row, decisions) => sum(decisions, (decision) => row.decisions[decision] ?? 0);

/** @param {Usage} row */
export const tokens = (row) => row.input_tokens + row.output_tokens;

/** @param {Limit} limit */
export const fullness = (limit) => (limit.used + limit.held) / Math.max(limit.limit, 1);

/** @param {{level: string}} scope */
export const isProvider = (scope) => scope.level === "account" || scope.level === "model";

/** `model/openai/prod/*#gpt-4o` becomes `openai/prod/gpt-4o`. @param {string} key */
export const shortName = (key) => key.replace(/^\w+\//, "").replace("/*#", "/");

/** @param {Status} status @param {Pressure} row */
export const limitOf = (status, row) =>
  status.scopes.find((scope) => scope.key === row.scope)?.limits.find((limit) => limit.name === row.limit);

/** @param {string | null} decision */
export const decisionBadge = (decision) => badge(words(decision), REFUSALS.includes(decision ?? "") ? "warn" : "bad");

/** @param {Usage[]} rows By time. */
export const outcomeSeries = (rows) =>
  OUTCOMES.map(({ label, color, decisions }) => series(label, color, rows, (row) => decided(row, decisions)));

/** The limits that held requests up the longest, then the fullest. @param {Pressure[]} rows */
export const bottlenecks = (rows) =>
  rows.toSorted((a, b) => b.contended_ms - a.contended_ms || b.mean_use - a.mean_use);

/**
 * The use of each of the worst scopes' worst limit, over time.
 * @param {Query} range @param {Pressure[]} worstFirst @returns {Promise<[Stretch<Pressure>, Series[]]>}
 */
export async function pressureSeries(range, worstFirst) {
  const byScope = Map.groupBy(
    worstFirst.filter((row) => row.limit),
    (row) => row.scope,
  );
  const worst = [...byScope.values()].map(([first]) => first).slice(0, PALETTE.length);
  const stretch = await pressure(range, { by: "time", scope: worst.map((row) => row.scope) });
  const lines = worst.map(({ scope, limit }, index) => {
    const rows = stretch.rows.filter((row) => row.scope === scope && row.limit === limit);
    return series(`${shortName(scope)} ${limit}`, PALETTE[index], rows, (row) => row.mean_use);
  });
  return [stretch, lines];
}

/** @type {Column<Usage>[]} */
export const USAGE_COLUMNS = [
  { title: "Requests", value: (row) => row.requests },
  { title: "Refused", value: (row) => decided(row, REFUSALS) / row.requests, format: percent },
  { title: "Input", value: (row) => row.input_tokens, hint: "Tokens, with cache reads" },
  { title: "Output", value: (row) => row.output_tokens, hint: "Tokens" },
  { title: "USD", value: (row) => row.nano_usd, format: usd, hint: "At the policy's prices" },
];

/** @type {Column<Pressure>[]} */
export const PRESSURE_COLUMNS = [
  { title: "Scope", value: (row) => row.scope, cell: (row) => [shortName(row.scope), muted(row.limit ?? "")] },
  {
    title: "Mean use",
    value: (row) => row.mean_use,
    cell: (row) => (row.limit ? meter(row.mean_use) : muted("no limit")),
    hint: "While it was in use",
  },
  {
    title: "Contended",
    value: (row) => row.contended_ms,
    format: duration,
    hint: "How long requests waited or were refused for it",
  },
];

/** @type {Column<Usage>[]} */
export const OUTCOME_COLUMNS = [
  {
    title: "Outcomes",
    cell: (row) =>
      el(
        "span",
        "bar mix",
        OUTCOMES.map((it) => paint(it.color, decided(row, it.decisions) / row.requests)),
      ),
  },
  { title: "Requests", value: (row) => row.requests },
  ...OUTCOMES.map(({ label, decisions }) => ({
    title: label,
    value: (/** @type {Usage} */ row) => decided(row, decisions) / row.requests,
    format: percent,
  })),
  { title: "Mean wait", value: (row) => row.wait_ms / row.requests, format: duration },
];
