// The admin API, and the token that opens it. The token lasts as long as the tab.

const TOKEN = "sluice-token";

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function keepToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
}

/** @param {Query} query */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  return new URLSearchParams(pairs).toString();
}

/** @param {string} path @param {RequestInit} options */
async function call(path, options = {}) {
  const token = sessionStorage.getItem(TOKEN) ?? "";
  if (!/^[!-~]+$/.test(token)) throw new ApiError(401, "That is not a token.");
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(`api/v1/${path}`, { headers, signal: AbortSignal.timeout(60_000), ...options }).catch(
    () => {
      throw new ApiError(0, "The sidecar does not answer.");
    },
  );
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error?.message ?? `The sidecar answered ${response.status}.`);
}

/** @param {string} path @param {Query} query */
export const get = async (path, query = {}) => (await call(`${path}?${queryString(query)}`)).json();

/** @param {string} path @param {object} body @returns {Promise<{durable: boolean, secret: string | null}>} */
export const post = async (path, body) => (await call(path, { method: "POST", body: JSON.stringify(body) })).json();

/** @param {Query} range @param {string} by @param {Query} filters @returns {Promise<Stretch<Usage>>} */
export const usage = (range, by, filters = {}) => get("usage", { ...range, by, ...filters });

/** @param {Query} range @param {Query} options @returns {Promise<Stretch<Pressure>>} */
export const pressure = (range, options = {}) => get("pressure", { ...range, ...options });

/** @param {Query} query @param {"csv" | "json"} format */
export async function downloadUsage(query, format) {
  const response = await call(`usage?${queryString({ ...query, format })}`);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: `sluice-usage.${format}` }).click();
  URL.revokeObjectURL(href);
}
