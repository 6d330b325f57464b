// Who changed what.

import { get } from "../api.js";
import { moment } from "../format.js";
import { table } from "../table.js";

/** @returns {View} */
export function audit() {
  /** @param {AuditEntry} entry */
  const detail = (entry) =>
    Object.entries(entry.detail)
      .filter(([, value]) => value !== null)
      .map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`)
      .join(", ");
  /** @type {Column<AuditEntry>[]} */
  const columns = [
    { title: "Time", cell: (row) => moment(row.at) },
    { title: "Who", value: (row) => row.actor },
    { title: "Action", value: (row) => row.action },
    { title: "Subject", value: (row) => row.subject },
    { title: "Detail", value: (row) => detail(row) || null, wide: true },
  ];
  const about = "The latest 1,000 changes. The admin API has the older ones.";
  const log = table({
    title: "Audit log",
    about,
    full: true,
    filter: "Filter",
    empty: "Nothing has been changed yet.",
    pageLength: 20,
    columns,
  });
  return {
    cards: [log.element],
    load: async () => log.show((await get("audit", { limit: "1000" })).entries),
  };
}
