// Who uses what, who is near a ceiling, and who borrows. A partner sees its teams in place of tenants.

import { complain } from "../actions.js";
import { downloadUsage, usage } from "../api.js";
import { chart, PALETTE, series } from "../chart.js";
import { badge, button, meter, muted } from "../dom.js";
import { fullness, isProvider, largest, tokens, USAGE_COLUMNS } from "../figures.js";
import { amountOf, duration, moment, percent } from "../format.js";
import { table } from "../table.js";

const EXPORTED = "time,tenant,team,key_id,class,profile";

/** @param {Status} status @returns {View} */
export function tenants({ actor }) {
  const isPartner = actor.role === "partner";
  const [label, title] = isPartner
    ? /** @type {const} */ (["team", "Team"])
    : /** @type {const} */ (["tenant", "Tenant"]);
  /** @type {Query} */
  let exported = {};
  const exporters = /** @type {const} */ (["csv", "json"]).map((format) =>
    button(`Export ${format.toUpperCase()}`, () =>
      downloadUsage(exported, format).catch((error) => complain("No export", error)),
    ),
  );

  const overTime = chart({
    title: `Tokens by ${label}`,
    kind: "amounts",
    full: isPartner,
    empty: "No tokens in this range.",
  });
  const list = table({
    title: `Usage by ${label}`,
    full: true,
    filter: `Find a ${label}`,
    tools: exporters,
    empty: "No requests in this range.",
    sortBy: "Input",
    columns: [
      { title, value: (row) => row[label] },
      ...USAGE_COLUMNS,
      {
        title: "Cached",
        value: (row) => row.cache_read_tokens / row.input_tokens,
        format: percent,
        hint: "Of its input",
      },
      { title: "Mean wait", value: (row) => row.wait_ms / row.requests, format: duration },
    ],
  });
  const ceilings = ceilingTable(isPartner);
  const shares = chart({
    title: "Tokens by whose share they came from",
    kind: "amounts",
    empty: "No tenant with a share has used it.",
  });
  const borrowers = borrowerTable();

  /** @param {Query} range */
  async function loadShares(range) {
    const shared = { standing: ["guaranteed", "borrowed", "reclaimed"] };
    const [byTime, byTenant] = await Promise.all([
      usage(range, "time,standing", shared),
      usage(range, "tenant,standing", shared),
    ]);
    const of = (/** @type {string} */ standing) => byTime.rows.filter((row) => row.standing === standing);
    shares.show(byTime, [
      series("Own share", "teal", of("guaranteed"), tokens),
      series("Reclaimed from borrowers", "green", of("reclaimed"), tokens),
      series("Borrowed", "violet", of("borrowed"), tokens),
    ]);
    const each = [...Map.groupBy(byTenant.rows, (row) => row.tenant)].map(([tenant, rows]) => {
      const [borrowed, reclaimed] = ["borrowed", "reclaimed"].map((name) => rows.find((row) => row.standing === name));
      return { tenant, borrowed, reclaimed };
    });
    borrowers.show(each.filter((row) => row.borrowed ?? row.reclaimed));
  }

  /** @param {Query} range */
  async function loadUsage(range) {
    const [totals, all] = await Promise.all([usage(range, label), usage(range, "time")]);
    list.show(totals.rows);
    const top = largest(totals.rows, tokens).map((row) => row[label] ?? "");
    const { rows } = await usage(range, `time,${label}`, { [label]: top });
    const named = top.map((name, index) => {
      const own = rows.filter((row) => (row[label] ?? "") === name);
      return series(name || "No team", PALETTE[index], own, tokens);
    });
    const others = series("Others", "grey", totals.rows.length > top.length ? all.rows : [], tokens);
    rows.forEach((row) => others.points.set(row.time, Math.max((others.points.get(row.time) ?? 0) - tokens(row), 0)));
    overTime.show(all, [...named, others]);
  }

  return {
    cards: (isPartner ? [overTime, list, ceilings] : [overTime, shares, list, borrowers, ceilings]).map(
      (part) => part.element,
    ),
    show({ scopes }) {
      const callers = scopes.filter((scope) => !isProvider(scope));
      ceilings.show(callers.flatMap((scope) => scope.limits.map((limit) => ({ scope, limit }))));
    },
    async load(range) {
      exported = { ...range, by: isPartner ? EXPORTED : `${EXPORTED},provider,account,model` };
      await Promise.all([loadUsage(range), isPartner || loadShares(range)]);
    },
  };
}

/** @param {boolean} full */
function ceilingTable(full) {
  /** @type {Column<{scope: ScopeStatus, limit: Limit}>[]} */
  const columns = [
    {
      title: "Scope",
      value: (row) => row.scope.key,
      cell: ({ scope, limit }) => [scope.key, muted(limit.name), scope.paused && badge("paused", "warn")],
    },
    { title: "In use", value: (row) => fullness(row.limit), cell: (row) => meter(fullness(row.limit)) },
    { title: "Of", cell: ({ limit }) => amountOf(limit.limit, limit) },
  ];
  const about = "The limits of callers at this moment.";
  return table({
    title: "Ceilings",
    about,
    full,
    filter: "Find a scope",
    empty: "No caller has a limit.",
    sortBy: "In use",
    columns,
  });
}

function borrowerTable() {
  /** @type {Column<{tenant: string | null, borrowed?: Usage, reclaimed?: Usage}>[]} */
  const columns = [
    { title: "Tenant", value: (row) => row.tenant },
    { title: "Borrowed", value: (row) => (row.borrowed ? tokens(row.borrowed) : 0), hint: "Tokens" },
    { title: "Last", value: (row) => row.borrowed?.last_at ?? 0, format: (at) => (at ? moment(at) : "–") },
    { title: "Reclaimed", value: (row) => (row.reclaimed ? tokens(row.reclaimed) : 0), hint: "Tokens" },
    { title: "Last", value: (row) => row.reclaimed?.last_at ?? 0, format: (at) => (at ? moment(at) : "–") },
  ];
  const about = "Borrowed from idle shares, and reclaimed by a share's owner while borrowers wanted it.";
  return table({ title: "Borrowing", about, empty: "Nobody borrowed in this range.", sortBy: "Borrowed", columns });
}
