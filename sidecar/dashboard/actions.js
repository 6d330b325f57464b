// Changes, each behind a dialog that says what it will do.

import { post } from "./api.js";
import { button, el } from "./dom.js";

/** @typedef {{name: string, label: string, value?: string, placeholder?: string, optional?: boolean}} Field */
/** @typedef {{durable: boolean, secret: string | null}} Outcome */

const LIMITS = ["rpm", "tpm", "concurrency", "input_tpm", "output_tpm", "rpd", "tpd", "usd_per_day", "usd_per_month"];
const PARTNER_LIMITS = ["rpd", "tpd", "usd_per_day"];
const REASON = { name: "reason", label: "Reason, for the audit log", optional: true };

/** @param {string} title @param {Child[]} body @param {string} [verb] Without one, it can only be closed. */
function open(title, body, verb) {
  const close = button(verb ? "Cancel" : "Close", () => dialog.close());
  const submit = el("button", "primary", verb);
  const form = el("form", {}, el("h2", {}, title), body, el("div", "buttons", verb && submit, close));
  const dialog = el("dialog", { ariaLabel: title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, form, submit };
}

/** @param {string} title @param {unknown} error */
export const complain = (title, error) => open(title, [el("p", "problem", error instanceof Error && error.message)]);

/**
 * @param {{title: string, about: string, verb: string, fields?: Field[]}} question
 * @param {(answers: Record<string, string>) => Promise<Outcome>} act Gets the fields that were filled in.
 */
export function ask({ title, about, verb, fields = [] }, act) {
  const inputs = fields.map(({ name, value = "", placeholder = "", optional }) =>
    el("input", { name, value, placeholder, required: !optional, autocomplete: "off" }),
  );
  const labels = inputs.map((input, index) => el("label", {}, fields[index].label, input));
  const problem = el("p", { className: "problem", role: "alert" });
  const { dialog, form, submit } = open(title, [el("p", "muted", about), el("div", "fields", labels), problem], verb);
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const answers = inputs.map((input) => [input.name, input.value.trim()]).filter(([, value]) => value);
      const outcome = await act(Object.fromEntries(answers));
      dialog.close();
      report(outcome);
    } catch (error) {
      problem.textContent = error instanceof Error ? error.message : String(error);
      submit.disabled = false;
    }
    dispatchEvent(new Event("sluice-change"));
  };
}

/** @param {Outcome} outcome */
function report({ durable, secret }) {
  const warning =
    !durable && el("p", "problem", "The store is down. This change is lost if the sidecar stops before it is back.");
  const shown = secret
    ? [el("p", "muted", "Only its SHA-256 is kept, so it cannot be shown again."), el("code", "secret", secret)]
    : [];
  if (secret || warning) open(secret ? "Copy the secret now" : "The change is in force", [...shown, warning]);
}

/** A button for a change that needs no more than a yes. @param {string} verb @param {string} subject @param {string} about @param {string} path @param {object} body */
export const confirming = (verb, subject, about, path, body) =>
  button(verb, () => ask({ title: `${verb}: ${subject}`, about, verb }, () => post(path, body)));

/** @param {string} scope @param {boolean} paused */
export function pauseButton(scope, paused) {
  const verb = paused ? "Resume" : "Pause";
  const effect = /^(account|model)\//.test(scope) ? "sends it no new requests" : "refuses its new requests";
  const about = paused ? "Every proxy serves it again." : `Every proxy ${effect} until it is resumed.`;
  const act = (/** @type {Record<string, string>} */ { reason }) => post(verb.toLowerCase(), { scope, reason });
  return button(verb, () => ask({ title: `${verb} ${scope}`, about, verb, fields: [REASON] }, act));
}

/** @param {Scope} scope @param {Role} role */
export function limitsButton({ key, limits, changed_limits }, role) {
  const names = role === "partner" ? PARTNER_LIMITS : LIMITS;
  const fields = names.map((name) => {
    const value = String(limits[name] ?? "");
    return {
      name,
      label: name,
      optional: true,
      ...(changed_limits.includes(name) ? { value } : { placeholder: value }),
    };
  });
  /** @param {Record<string, string>} answers */
  async function save(answers) {
    const emptied = changed_limits.filter((name) => names.includes(name) && !answers[name]);
    const set = Object.keys(answers).length > 0 && (await post("limits/set", { scope: key, limits: answers }));
    const reset = emptied.length > 0 && (await post("limits/reset", { scope: key, names: emptied }));
    return reset || set || { durable: true, secret: null };
  }
  const about =
    "A value replaces the policy's, and an empty field goes back to it. Write amounts like 500, 200k or 2M.";
  return button("Limits", () => ask({ title: `Limits of ${key}`, about, verb: "Save", fields }, save));
}
