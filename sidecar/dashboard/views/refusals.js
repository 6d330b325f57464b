// Why one request was refused, and why most are.

import { get, queryString, usage } from "../api.js";
import { card, el, fill } from "../dom.js";
import { decisionBadge, REFUSALS } from "../figures.js";
import { duration, exact, moment, words } from "../format.js";
import { table } from "../table.js";

const UNKNOWN_TRACE =
  "No refusal with this trace id is kept. The request was served, or was refused before it was identified, " +
  "or is older than the latest 50,000 refusals.";

/** @param {Status} status @param {URLSearchParams} place @returns {View} */
export function refusals({ actor }, place) {
  const [trace, isPartner] = [place.get("trace"), actor.role === "partner"];
  const verdicts = el("div", {}, el("p", "empty", "Loading…"));

  /** @type {(Column<Usage> | false)[]} */
  const reasonColumns = [
    { title: "Decision", value: (row) => row.decision, cell: (row) => decisionBadge(row.decision) },
    isPartner ? { title: "Team", value: (row) => row.team } : { title: "Scope", value: (row) => row.scope },
    !isPartner && { title: "Provider", value: (row) => row.provider },
    !isPartner && { title: "Limiter", value: (row) => row.limiter },
    !isPartner && { title: "Cause", value: (row) => words(row.cause) || null },
    { title: "Requests", value: (row) => row.requests },
    { title: "Mean retry-after", value: (row) => row.retry_after_ms / row.retry_afters, format: duration },
  ];
  const reasons = table({
    title: "Reasons",
    full: true,
    pageLength: 5,
    empty: "No refusals in this range.",
    sortBy: "Requests",
    columns: reasonColumns,
  });

  /** @param {string} id */
  const traceLink = (id) =>
    el("a", { href: `#${queryString({ ...Object.fromEntries(place), trace: id })}` }, el("code", {}, id.slice(0, 16)));
  /** @type {Column<Refusal>[]} */
  const latestColumns = [
    { title: "Time", cell: (row) => moment(row.at) },
    { title: "Trace", value: (row) => row.trace_id, cell: (row) => traceLink(row.trace_id) },
    { title: "Tenant", value: (row) => row.labels.tenant },
    { title: "Profile", value: (row) => row.labels.profile },
    { title: "Why", value: (row) => row.message, wide: true },
  ];
  const latest = table({
    title: "Latest refusals",
    about: "The last 200, whatever the range. The list holds still while you point at it or work in it.",
    full: true,
    filter: "Filter",
    empty: "No request has been refused.",
    key: (row) => row.trace_id,
    columns: latestColumns,
  });
  let hasRows = false;

  return {
    cards: [trace && card({ title: "Trace", about: trace, full: true }, verdicts), reasons.element, latest.element],
    async load(range) {
      const decision = [...REFUSALS, "admitted_then_provider_rejected"];
      /** @type {[Stretch<Usage>, {refusals: Refusal[]}, {refusals: Refusal[]}]} */
      const [grouped, recent, traced] = await Promise.all([
        usage(range, isPartner ? "decision,team" : "decision,scope,limiter,cause,provider", { decision }),
        get("refusals", { limit: "200" }),
        trace ? get("refusals", { trace_id: trace }) : { refusals: [] },
      ]);
      reasons.show(grouped.rows);
      if (!hasRows || !latest.element.matches(":hover, :focus-within")) latest.show(recent.refusals);
      hasRows = recent.refusals.length > 0;
      fill(verdicts, traced.refusals.length > 0 ? traced.refusals.map(verdict) : [el("p", "empty", UNKNOWN_TRACE)]);
    },
  };
}

/** @param {Refusal} refusal */
function verdict({ labels, ...refusal }) {
  const path = (/** @type {(string | null)[]} */ ...names) => names.filter(Boolean).join(" / ");
  const facts = {
    Time: moment(refusal.at),
    Caller: path(labels.tenant, labels.team, labels.key_id),
    Class: labels.class,
    Profile: labels.profile,
    Target: path(labels.provider, labels.account, labels.model),
    Scope: labels.scope,
    Limiter: labels.limiter,
    Cause: words(labels.cause),
    Waited: duration(refusal.waited),
    "Retry after": refusal.retry_after === null ? "none stated" : duration(refusal.retry_after),
    "Estimated tokens": `${exact(refusal.estimated_input_tokens)} in, ${exact(refusal.estimated_output_tokens)} out`,
    Fallback: refusal.fallback_allowed ? "allowed" : "none that it may use",
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  const list = el(
    "dl",
    {},
    known.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );
  return el("article", "verdict", el("p", {}, decisionBadge(labels.decision), " ", refusal.message), list);
}
