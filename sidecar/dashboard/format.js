// Numbers and times for people. A figure that has no basis is NaN, and is shown as a dash.

/** @param {Intl.NumberFormatOptions} options @returns {(value: number) => string} */
function numbers(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (Number.isFinite(value) ? format(value) : "–");
}

export const count = numbers({ notation: "compact", maximumSignificantDigits: 3 });
export const exact = numbers({ maximumFractionDigits: 0 });
const wholePercent = numbers({ style: "percent" });
const smallPercent = numbers({ style: "percent", maximumSignificantDigits: 2 });
const cents = numbers({ style: "currency", currency: "USD" });
const belowCents = numbers({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });

/** @param {number} part */
export function percent(part) {
  if (part > 0 && part < 0.001) return "<0.1%";
  return Math.abs(part) < 0.1 ? smallPercent(part) : wholePercent(part);
}

/** @param {number} nano Billionths of a dollar. */
export const usd = (nano) => (nano > 0 && nano < 1e7 ? belowCents : cents)(nano / 1e9);

/** @param {number} amount @param {Limit} limit */
export const amountOf = (amount, limit) => (limit.meter === "usd" ? usd : count)(amount);

/** @param {number} ms */
export function duration(ms) {
  if (!Number.isFinite(ms)) return "–";
  /** @type {[number, string][]} */
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [size, name] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(ms < 10 * size && size > 1 ? 1 : 0))} ${name}`;
}

/** In the browser's zone, with the day unless it is today. @param {number} at */
export function moment(at) {
  const date = new Date(at);
  const time = date.toLocaleTimeString("en", { hourCycle: "h23" });
  return date.toDateString() === new Date().toDateString() ? time : `${day(at)}, ${time}`;
}

/** @param {number} at @param {string} [timeZone] */
export const day = (at, timeZone) =>
  new Date(at).toLocaleDateString("en", { month: "short", day: "numeric", timeZone });

/** `minute_limit` becomes `minute limit`. @param {string | null} name */
export const words = (name) => name?.replaceAll("_", " ") ?? "";
