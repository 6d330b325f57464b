// A card with a table that sorts, filters and pages, and keeps its place across refreshes.

import { button, card, el, fill } from "./dom.js";
import { count } from "./format.js";

/**
 * @template Row
 * @param {import("./dom.js").Heading & {empty: string, columns: (Column<Row> | false)[], key?: (row: Row) => string,
 *   sortBy?: string, pageLength?: number, filter?: string, brief?: boolean}} options
 *   `sortBy` is a column's title, and `filter` the filter's label. A `brief` table shows only its first page.
 */
export function table(options) {
  const { empty, key, pageLength = 10 } = options;
  const columns = options.columns.filter((column) => column !== false);
  /** @type {Row[] | null} */
  let rows = null;
  let sorted = columns.find((column) => column.title === options.sortBy);
  let descending = true;
  let page = 0;

  const [head, body, message] = [el("tr"), el("tbody"), el("p", "empty")];
  const scroller = el("div", "scroll", el("table", {}, el("thead", {}, head), body));
  const position = el("span");
  const [previous, next] = [button("Previous", () => turnTo(page - 1)), button("Next", () => turnTo(page + 1))];
  const pager = el("div", "pager", position, previous, next);
  const filter = el("input", { type: "search", placeholder: options.filter ?? "", oninput: () => turnTo(0) });
  filter.ariaLabel = filter.placeholder;

  /** @param {number} wanted */
  function turnTo(wanted) {
    const matching = inOrder((rows ?? []).filter(matches));
    const lastPage = Math.max(Math.ceil(matching.length / pageLength) - 1, 0);
    page = Math.min(wanted, lastPage);
    const shown = matching.slice(page * pageLength, (page + 1) * pageLength);
    const isNumber = columns.map(
      (column) => !column.cell && shown.some((row) => typeof column.value?.(row) === "number"),
    );
    fill(
      head,
      columns.map((column, index) => heading(column, isNumber[index])),
    );
    fill(body, shown.map(line));

    scroller.hidden = shown.length === 0;
    message.hidden = !scroller.hidden;
    message.textContent = rows ? (rows.length > 0 ? "Nothing matches the filter." : empty) : "Loading…";
    pager.hidden = lastPage === 0 || Boolean(options.brief);
    position.textContent = `${page * pageLength + 1}–${page * pageLength + shown.length} of ${matching.length}`;
    [previous.disabled, next.disabled] = [page === 0, page === lastPage];
  }

  /** @param {Row} row */
  function matches(row) {
    const texts = columns.map((column) => column.value?.(row)).filter((value) => typeof value === "string");
    return texts.join("\n").toLowerCase().includes(filter.value.trim().toLowerCase());
  }

  /** @param {Row[]} rows */
  function inOrder(rows) {
    const value = sorted?.value;
    return value ? rows.sort((a, b) => compare(value(a), value(b)) * (descending ? -1 : 1)) : rows;
  }

  /** @param {Column<Row>} column @param {boolean} isNumber */
  function heading(column, isNumber) {
    const sort = () => {
      descending = sorted === column ? !descending : typeof (rows?.[0] && column.value?.(rows[0])) === "number";
      sorted = column;
      turnTo(0);
    };
    const ariaSort = sorted === column ? (descending ? "descending" : "ascending") : null;
    const properties = { className: isNumber ? "number" : "", scope: "col", title: column.hint ?? "", ariaSort };
    return el("th", properties, column.value ? button(column.title, sort) : column.title);
  }

  /** @param {Row} row */
  function line(row) {
    const element = el(
      "tr",
      {},
      columns.map((column) => cell(column, row)),
    );
    if (key) element.dataset.key = key(row);
    return element;
  }

  turnTo(0);
  return {
    element: card(
      { ...options, tools: [options.filter && filter, ...(options.tools ?? [])] },
      scroller,
      message,
      pager,
    ),
    /** @param {Row[]} all */
    show(all) {
      rows = all;
      turnTo(page);
    },
  };
}

/** @template Row @param {Column<Row>} column @param {Row} row */
function cell({ value: valueOf, cell: content, format = count, wide }, row) {
  const [value, className] = [valueOf?.(row), wide ? "wide" : ""];
  if (content) return el("td", { className, title: typeof value === "string" ? value : "" }, spaced(content(row)));
  if (typeof value !== "number")
    return el("td", { className: value ? className : "zero", title: value ?? "" }, value ?? "–");
  const title = format === count ? value.toLocaleString("en") : "";
  return el("td", { className: value ? "number" : "number zero", title }, format(value));
}

/** @param {Child | Child[]} content */
const spaced = (content) => [content].flat().flatMap((part) => (part ? [part, " "] : []));

/** @param {string | number | null} a @param {string | number | null} b */
function compare(a, b) {
  if (typeof a === "string" || typeof b === "string") return String(a ?? "").localeCompare(String(b ?? ""));
  const rank = (/** @type {number | null} */ value) => (Number.isFinite(value) ? Number(value) : -Number.MAX_VALUE);
  return rank(a) - rank(b);
}
