// A card with a chart over time: stacked bars for amounts, or lines for parts of a limit.

import { card, el, fill, paint } from "./dom.js";
import { count, day, duration, moment, percent } from "./format.js";

const HEIGHT = 190;
const DAY = 86_400_000;

export const PALETTE = ["teal", "blue", "violet", "amber", "green"];

/**
 * @template {{time: number}} Row
 * @param {string} label @param {string} color @param {Row[]} rows @param {(row: Row) => number} value
 * @returns {Series}
 */
export function series(label, color, rows, value) {
  const points = new Map();
  rows.forEach((row) => points.set(row.time, (points.get(row.time) ?? 0) + value(row)));
  return { label, color, points };
}

/** @param {import("./dom.js").Heading & {kind: "amounts" | "parts", empty: string}} options */
export function chart(options) {
  const stacked = options.kind === "amounts";
  const format = stacked ? count : percent;
  const [holder, legend, tip] = [el("div", { className: "plot", role: "img" }), el("div", "legend"), el("div", "tip")];
  const message = el("p", "empty", "Loading…");
  const figure = el("div", { hidden: true }, holder, legend);
  /** @type {import("uplot") | undefined} */
  let plot;
  /** @type {Series[]} */
  let shown = [];
  let [shape, step] = ["", 0];

  /** A canvas cannot use a CSS variable. @param {string} name */
  function resolve(name) {
    holder.style.color = `var(--${name})`;
    return getComputedStyle(holder).color;
  }

  /** @param {import("uplot")} plot */
  function explain({ cursor: { idx, left = 0 }, data, over }) {
    tip.hidden = idx == null;
    if (idx == null) return;
    const at = data[0][idx];
    const lines = shown.flatMap(({ label, color, points }) => [
      el("span", {}, paint(color), label),
      el("span", "number", format(points.get(at) ?? 0)),
    ]);
    fill(tip, [el("span", {}, step < DAY ? moment(at) : `${day(at, "UTC")} (UTC)`), ...lines]);
    tip.style.left = `${left > over.clientWidth / 2 ? Math.max(left - tip.offsetWidth - 12, 0) : left + 12}px`;
  }

  /** @param {import("uplot").AlignedData} data */
  function create(data) {
    const axis = {
      stroke: resolve("muted"),
      font: `11px ${getComputedStyle(holder).fontFamily}`,
      ticks: { show: false },
    };
    const bars = uPlot.paths.bars?.({ size: [0.78, 28] });
    // The tallest stack is drawn first, and each lower one over it.
    const drawn = shown.toReversed().map(({ color }) => ({
      ...(stacked ? { fill: resolve(color), width: 0, paths: bars } : { stroke: resolve(color), width: 1.75 }),
      points: { show: false },
    }));
    const created = new uPlot(
      {
        width: holder.clientWidth,
        height: HEIGHT,
        ms: 1,
        padding: [8, 14, 0, 0],
        legend: { show: false },
        cursor: { y: false, points: { show: false }, drag: { x: false } },
        scales: {
          x: { range: (_, first, last) => [first - step / 2, last + step / 2] },
          y: { range: (_, __, most) => [0, Math.max(most * (stacked ? 1.08 : 1), 1)] },
        },
        axes: [
          {
            ...axis,
            size: 26,
            space: 76,
            grid: { show: false },
            values: (_, times, __, ___, gap) => times.map((at) => tick(at, gap)),
          },
          {
            ...axis,
            size: 46,
            space: 36,
            grid: { stroke: resolve("line"), width: 1 },
            values: (_, all) => all.map(format),
          },
        ],
        series: [{}, ...drawn],
        hooks: { setCursor: [explain] },
      },
      data,
      holder,
    );
    created.over.append(Object.assign(tip, { hidden: true }));
    return created;
  }

  const resizing = new ResizeObserver(() => {
    if (holder.isConnected) return plot?.setSize({ width: holder.clientWidth, height: HEIGHT });
    plot?.destroy();
    resizing.disconnect();
  });

  return {
    element: card(options, el("div", "chart", figure, message)),
    /** @param {Stretch<unknown>} stretch @param {Series[]} all */
    show({ from, to, step_ms }, all) {
      shown = all.filter(({ points }) => [...points.values()].some(Boolean));
      step = step_ms;
      [figure.hidden, message.hidden, message.textContent] = [shown.length === 0, shown.length > 0, options.empty];
      if (figure.hidden || !holder.isConnected) return;

      const times = Array.from({ length: (to - from) / step }, (_, index) => from + index * step);
      const height = (/** @type {number} */ top, /** @type {number} */ at) =>
        shown.slice(stacked ? 0 : top, top + 1).reduce((sum, { points }) => sum + (points.get(at) ?? 0), 0);
      /** @type {import("uplot").AlignedData} */
      const data = [times, ...shown.map((_, top) => times.map((at) => height(top, at))).reverse()];
      const newShape = [resolve("line"), ...shown.map(({ color }) => color)].join();
      if (newShape === shape) {
        plot?.setData(data);
      } else {
        plot?.destroy();
        [plot, shape] = [create(data), newShape];
        resizing.observe(holder);
      }
      holder.ariaLabel = `${options.title}: ${shown.map(({ label }) => label).join(", ")}`;
      const keys = shown.map(({ label, color }) => el("span", {}, paint(color), label));
      fill(legend, [...keys, stacked && el("span", "unit", `per ${duration(step)}`)]);
    },
  };
}

/** @param {number} at @param {number} gap Between ticks. */
function tick(at, gap) {
  if (gap >= DAY) return day(at);
  const time = new Date(at).toLocaleTimeString("en", {
    hourCycle: "h23",
    timeStyle: gap < 60_000 ? "medium" : "short",
  });
  return time === "00:00" ? day(at) : time;
}
