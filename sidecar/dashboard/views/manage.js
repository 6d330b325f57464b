// Pauses, limits, teams, keys and tokens.

import { ask, confirming, limitsButton, pauseButton } from "../actions.js";
import { get, post } from "../api.js";
import { badge, button, el } from "../dom.js";
import { count, moment } from "../format.js";
import { table } from "../table.js";

/** @param {Status} status @returns {View} */
export function manage({ actor }) {
  const { role } = actor;
  /** @type {(Column<Scope> | false)[]} */
  const columns = [
    { title: "Scope", value: (row) => row.key },
    { title: "Limits", wide: true, cell: limits },
    {
      title: "State",
      value: (row) => states(row).join(),
      cell: (row) => states(row).map((state) => badge(state, state === "made here" ? "" : "warn")),
    },
    role !== "viewer" && { title: "", cell: (row) => controls(row, role) },
  ];
  const scopes = table({
    title: "Scopes",
    about: "Changes lie over the policy, reach every proxy and outlast restarts. Changed limits are marked.",
    full: true,
    filter: "Find a scope or state",
    tools: role === "viewer" ? [] : [newButton("team", actor.tenant), newButton("key", actor.tenant)],
    empty: "The policy has no scopes.",
    pageLength: 15,
    key: (row) => row.key,
    columns,
  });
  const tokens = role === "operator" ? tokenTable() : null;
  return {
    cards: [scopes.element, tokens?.element],
    async load() {
      /** @type {{scopes: Scope[]}} */
      const all = await get("scopes");
      const rank = (/** @type {Scope} */ scope) => ["tenant", "team", "key"].indexOf(scope.key.split("/")[0]);
      const order = (/** @type {Scope} */ scope) =>
        (rank(scope) < 0 ? [1, scope.key] : [0, scope.key.replace(/^\w+/, "")]).join();
      scopes.show(all.scopes.sort((a, b) => order(a).localeCompare(order(b))));
      tokens?.show((await get("tokens")).tokens);
    },
  };
}

/** @param {Scope} scope */
function limits({ limits, changed_limits }) {
  const written = Object.entries(limits).filter(([name]) => name !== "day" || changed_limits.includes(name));
  return written.map(([name, value]) => {
    const amount =
      typeof value === "number" ? count(value) : Array.isArray(value) ? value.map(inWords).join(", ") : value;
    return changed_limits.includes(name)
      ? badge(`${name} ${amount} (changed)`, "good")
      : el("span", "badge", `${name} ${amount}`);
  });
}

/** `{per: "10s", requests: 450}` becomes `450 requests per 10s`. @param {Record<string, number | null>} window */
function inWords({ per, ...amounts }) {
  const parts = Object.entries(amounts).flatMap(([meter, amount]) =>
    amount === null ? [] : `${count(amount)} ${meter}`,
  );
  return `${parts.join(" and ")} per ${per}`;
}

/** @param {Scope} scope */
function states({ paused_by, origin, secrets }) {
  return [
    paused_by && `paused by ${paused_by}`,
    origin === "api" && "made here",
    origin === "gone" && "not in the policy",
    secrets === 0 && "revoked",
    secrets === 2 && "two secrets",
  ].filter((state) => typeof state === "string");
}

/** @param {Scope} scope @param {Role} role */
function controls(scope, role) {
  const { key, origin, secrets, paused_by } = scope;
  const [isKey, isTeam, body] = [key.startsWith("key/"), key.startsWith("team/"), { scope: key }];
  if (role === "partner" && !isKey && !isTeam) return [];
  const rotating = "It gets a new secret. The present one goes on working until you end it.";
  return [
    isKey && origin !== "gone" && confirming("Rotate", key, rotating, "keys/rotate", { ...body, keep_old: true }),
    secrets === 2 &&
      confirming("End old secret", key, "Only the newest secret goes on working.", "keys/revoke", {
        ...body,
        only_old: true,
      }),
    isKey &&
      secrets !== 0 &&
      confirming("Revoke", key, "Its secrets stop working on every proxy.", "keys/revoke", body),
    isTeam && origin === "api" && confirming("Delete", key, "Its past usage is kept.", "teams/delete", body),
    limitsButton(scope, role),
    !(role === "partner" && paused_by === "operator") && pauseButton(key, paused_by !== null),
  ];
}

/** @param {"team" | "key"} level @param {string | null} ownTenant */
function newButton(level, ownTenant) {
  const fields = [
    ...(ownTenant ? [] : [{ name: "tenant", label: "Tenant" }]),
    ...(level === "key" ? [{ name: "team", label: "Team, if any", optional: true }] : []),
    { name: "name", label: "Name" },
  ];
  /** @param {Record<string, string>} answers */
  const create = ({ tenant, team, name }) =>
    post(`${level}s/create`, { scope: [level, ownTenant ?? tenant, team, name].filter(Boolean).join("/") });
  const about = "It inherits its class and profiles, and counts against the limits above it.";
  return button(`New ${level}`, () => ask({ title: `New ${level}`, about, verb: "Create", fields }, create));
}

function tokenTable() {
  const tokenButton = (/** @type {Role} */ role, /** @type {string} */ about) => {
    const fields = [
      { name: "name", label: "Name" },
      ...(role === "partner" ? [{ name: "tenant", label: "Tenant" }] : []),
    ];
    const title = `New ${role} token`;
    return button(title, () =>
      ask({ title, about, verb: "Create", fields }, (answers) => post("tokens/create", { ...answers, role })),
    );
  };
  /** @type {Column<AccessToken>[]} */
  const columns = [
    { title: "Name", value: (row) => row.name },
    { title: "Role", value: (row) => row.role },
    { title: "Tenant", value: (row) => row.tenant },
    { title: "Made", value: (row) => row.created_at, format: moment },
    {
      title: "",
      cell: ({ name }) => confirming("Revoke", name, "The token stops working at once.", "tokens/revoke", { name }),
    },
  ];
  const tools = [
    tokenButton("partner", "It manages the teams, keys and daily limits of one tenant, and sees nothing else."),
    tokenButton("viewer", "It reads the dashboard and the metrics, and changes nothing."),
  ];
  return table({
    title: "Tokens",
    full: true,
    tools,
    empty: "Only the admin token exists.",
    key: (row) => row.name,
    columns,
  });
}
