// What became of each profile's requests, who waits now, and where each rollout is.

import { confirming } from "../actions.js";
import { usage } from "../api.js";
import { badge, meter, muted } from "../dom.js";
import { OUTCOME_COLUMNS } from "../figures.js";
import { duration, moment, percent, words } from "../format.js";
import { table } from "../table.js";

const TONES = { running: "good", paused: "warn", rolled_back: "bad", complete: "" };

/** @param {Status} status @returns {View} */
export function profiles({ actor }) {
  const [byProfile, byClass] = [outcomeTable("profile", "Profile"), outcomeTable("class", "Class")];
  /** @type {Column<Queue>[]} */
  const queueColumns = [
    { title: "Profile", value: (row) => row.profile },
    { title: "Tenant", value: (row) => row.tenant },
    { title: "Class", value: (row) => row.class },
    { title: "Waiting", value: (row) => row.waiting },
    { title: "Longest wait", value: (row) => row.longest_wait_ms, format: duration },
  ];
  const queues = table({
    title: "Waiting now",
    full: true,
    empty: "No request is waiting.",
    sortBy: "Waiting",
    columns: queueColumns,
  });
  const rollouts = rolloutTable(actor.role === "operator");
  return {
    cards: [byProfile, rollouts, byClass, queues].map((part) => part.element),
    show(status) {
      queues.show(status.queues);
      rollouts.show(status.rollouts);
    },
    async load(range) {
      const [profiles, classes] = await Promise.all([usage(range, "profile"), usage(range, "class")]);
      byProfile.show(profiles.rows);
      byClass.show(classes.rows);
    },
  };
}

/** @param {Label} label @param {string} title */
function outcomeTable(label, title) {
  /** @type {Column<Usage>[]} */
  const columns = [{ title, value: (row) => row[label] }, ...OUTCOME_COLUMNS];
  return table({
    title: `Outcomes by ${label}`,
    full: true,
    empty: "No requests in this range.",
    sortBy: "Requests",
    columns,
  });
}

/** @param {boolean} mayChange */
function rolloutTable(mayChange) {
  /** @param {Rollout} rollout */
  function controls({ profile, state }) {
    /** @param {string} verb @param {string} action @param {string} about */
    const steer = (verb, action, about) => confirming(verb, profile, about, "rollouts/steer", { profile, action });
    return [
      state === "running" && steer("Pause", "pause", "It keeps the part that it has reached."),
      (state === "paused" || state === "rolled_back") &&
        steer("Resume", "resume", "It goes on from the part that it has now."),
      state !== "rolled_back" &&
        steer("Roll back", "rollback", "All traffic goes back to the profile's usual targets."),
    ];
  }
  /** @type {(Column<Rollout> | false)[]} */
  const columns = [
    { title: "Profile", value: (row) => row.profile },
    { title: "To", value: (row) => row.to },
    {
      title: "Moved",
      value: (row) => row.part,
      cell: (row) => [meter(row.part, "blue"), muted(`of ${percent(row.goal)}`)],
    },
    { title: "State", wide: true, cell: (row) => [badge(words(row.state), TONES[row.state]), muted(row.reason ?? "")] },
    { title: "Since", value: (row) => row.changed_at, format: moment },
    mayChange && { title: "", cell: controls },
  ];
  return table({
    title: "Rollouts",
    full: true,
    empty: "No profile has a rollout.",
    key: (row) => row.profile,
    columns,
  });
}
