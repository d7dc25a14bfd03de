// A chart for each metric, drawn by Chart.js, with marks at steps where something happened.

import { h } from "./dom.js";
import * as format from "./format.js";

export const MOST_POINTS = 800; // of a job, shared by its splits

const HIDDEN = ["examples"];
const LAST = ["learning_rate", "steps_per_second"];

export const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Metrics rows as a map from each split to a map from each metric to its points, by step. */
export function pointsBySplit(rows) {
  const splits = new Map();
  for (const { split, step, values } of [...rows].sort((a, b) => a.step - b.step)) {
    if (!splits.has(split)) splits.set(split, new Map());
    const metrics = splits.get(split);
    for (const [name, value] of Object.entries(values)) {
      if (!metrics.has(name)) metrics.set(name, []);
      metrics.get(name).push({ x: step, y: value });
    }
  }
  return splits;
}

function drawMark(context, { top, bottom }, x, kind) {
  context.fillStyle = context.strokeStyle = color(`mark-${kind}`);
  context.beginPath();
  if (kind === "checkpoint") {
    context.moveTo(x, bottom - 7);
    context.lineTo(x + 4, bottom);
    context.lineTo(x - 4, bottom);
    context.fill();
  } else {
    context.setLineDash(kind === "best" ? [] : [4, 4]);
    context.lineWidth = 1.5;
    context.moveTo(x, top);
    context.lineTo(x, bottom);
    context.stroke();
  }
}

const marksPlugin = (marks) => ({
  id: "marks",
  beforeDatasetsDraw({ ctx, chartArea, scales: { x } }) {
    ctx.save();
    for (const { step, kind } of marks())
      if (step >= x.min && step <= x.max) drawMark(ctx, chartArea, x.getPixelForValue(step), kind);
    ctx.restore();
  },
});

/** Chart.js would put a constant, such as a learning rate of 0.001, on an axis from -1 to 1. */
function fitConstant(scale) {
  const { min, max } = scale.getMinMax(true);
  if (min === max && min > 0) [scale.min, scale.max] = [min * 0.9, max * 1.1];
}

export const axis = (maxTicksLimit, more) => ({
  grid: { color: color("grid"), drawBorder: false, tickLength: 0 },
  ticks: {
    color: color("muted"),
    padding: 8,
    maxRotation: 0,
    maxTicksLimit,
    callback: format.number,
    ...more,
  },
});

function options(logarithmic) {
  return {
    animation: false,
    maintainAspectRatio: false,
    parsing: false,
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: {
      x: { type: "linear", min: 0, ...axis(7, { precision: 0 }) },
      y: { type: logarithmic ? "logarithmic" : "linear", afterDataLimits: fitConstant, ...axis(8) },
    },
    plugins: {
      legend: { display: false },
      tooltip: {
        callbacks: {
          title: ([item]) => `step ${format.count(item.raw.x)}`,
          label: (item) => ` ${item.dataset.label}: ${format.number(item.raw.y)}`,
        },
      },
    },
  };
}

function dataset({ label, colorIndex, dashed, metrics }, name) {
  const data = metrics.get(name);
  return {
    label,
    data,
    borderColor: color(`series-${colorIndex % 8}`),
    backgroundColor: color(`series-${colorIndex % 8}`),
    borderDash: dashed ? [5, 4] : [],
    borderWidth: dashed ? 1.25 : 2,
    pointRadius: data.length === 1 || (!dashed && data.length <= 25) ? 2.5 : 0,
  };
}

export class Curves {
  #charts = new Map();
  #series = [];
  #marks = [];
  #legend = h("div.legend");
  #grid = h("div.charts");
  #logarithmic = h("input", { type: "checkbox", onchange: () => this.#draw() });
  #controls = h("label.toggle", { hidden: true }, this.#logarithmic, "Log scale");
  element = h(
    "section.card",
    { "aria-label": "Curves" },
    h("div.card-top", h("h2", "Curves"), this.#legend, this.#controls),
    this.#grid,
  );

  constructor(signal) {
    addEventListener("themechange", () => this.#draw(), { signal });
    signal.addEventListener("abort", () => this.#clear());
  }

  /** A series is {label, colorIndex, dashed, metrics}, and a mark {step, kind}. */
  show(series, marks = []) {
    this.#series = series;
    this.#marks = marks;
    this.#draw();
  }

  #clear() {
    for (const chart of this.#charts.values()) chart.destroy();
    this.#charts.clear();
    this.#grid.replaceChildren();
  }

  #names() {
    const rank = (name) => (name === "loss" ? -2 : LAST.indexOf(name));
    const names = new Set(this.#series.flatMap((series) => [...series.metrics.keys()]));
    return [...names].filter((name) => !HIDDEN.includes(name)).sort((a, b) => rank(a) - rank(b));
  }

  #add(name) {
    const canvas = h("canvas", { role: "img", "aria-label": `${format.words(name)} by step` });
    this.#grid.append(h("figure", h("figcaption", format.words(name)), h("div.plot", canvas)));
    this.#charts.set(
      name,
      new Chart(canvas, {
        type: "line",
        options: options(false),
        plugins: [marksPlugin(() => this.#marks)],
      }),
    );
  }

  #draw() {
    const names = globalThis.Chart ? this.#names() : [];
    if (!names.length || names.join() !== [...this.#charts.keys()].join()) {
      this.#clear();
      for (const name of names) this.#add(name);
    }
    this.#controls.hidden = !names.length;
    this.#legend.replaceChildren(...(names.length ? this.#keys() : []));
    if (!names.length)
      this.#grid.append(
        h(
          "p.muted",
          globalThis.Chart
            ? "No metrics have been written."
            : "Charts are missing: traind was built without Chart.js (libjs-chart.js).",
        ),
      );
    for (const [name, chart] of this.#charts) {
      chart.data.datasets = this.#series
        .filter((one) => one.metrics.has(name))
        .map((one) => dataset(one, name));
      chart.options = options(this.#logarithmic.checked);
      chart.update();
    }
  }

  #keys() {
    const kinds = new Set(this.#marks.map((mark) => mark.kind));
    return [
      ...this.#series.map(({ label, colorIndex, dashed }) =>
        h(`span.key.series-${colorIndex % 8}${dashed ? ".dashed" : ""}`, label),
      ),
      ...[...kinds].map((kind) => h(`span.key.mark.${kind}`, kind)),
    ];
  }
}
