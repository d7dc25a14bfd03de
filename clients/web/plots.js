// Charts of one quantity against another, drawn by Chart.js.

import { axis, color } from "./curves.js";
import { h } from "./dom.js";
import * as format from "./format.js";

export const zip = (xs, ys) => xs.map((x, at) => ({ x, y: ys[at] }));

function datasets({ points, isUnit, isScatter, isHistogram, hasDiagonal }) {
  const xs = isUnit ? [0, 1] : points.map(({ x }) => x);
  const ends = [Math.min(...xs), Math.max(...xs)];
  const own = {
    data: points,
    showLine: !isScatter,
    stepped: Boolean(isHistogram),
    fill: Boolean(isHistogram),
    borderColor: color("series-0"),
    backgroundColor: `${color("series-0").trim()}66`,
    borderWidth: isScatter ? 0 : 2,
    pointRadius: isScatter || points.length <= 12 ? 2.5 : 0,
    clip: false,
  };
  const diagonal = {
    data: zip(ends, ends),
    showLine: true,
    borderColor: color("muted"),
    borderDash: [4, 4],
    borderWidth: 1,
    pointRadius: 0,
  };
  return hasDiagonal ? [own, diagonal] : [own];
}

function options({ axes, isUnit, isScatter }) {
  const scale = (text) => ({
    ...axis(6),
    ...(isUnit && { min: 0, max: 1 }),
    title: { display: true, text, color: color("muted") },
  });
  const label = ({ raw }) =>
    ` ${axes[0]} ${format.number(raw.x)}, ${axes[1]} ${format.number(raw.y)}`;
  return {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "nearest", intersect: Boolean(isScatter) },
    scales: { x: scale(axes[0]), y: scale(axes[1]) },
    plugins: { legend: { display: false }, tooltip: { callbacks: { label } } },
  };
}

export class Plots {
  #charts = new Map();
  #grid = h("div.charts.square");
  element = h("section.card", { "aria-label": "Plots", hidden: !globalThis.Chart }, this.#grid);

  constructor(signal) {
    addEventListener("themechange", () => this.#charts.forEach(Plots.#draw), { signal });
    signal.addEventListener("abort", () =>
      [...this.#charts.keys()].forEach((chart) => chart.destroy()),
    );
  }

  static #draw(plot, chart) {
    chart.data.datasets = datasets(plot);
    chart.options = options(plot);
    chart.update();
  }

  /** A plot has its two `axes`, its `points`, and the flags that the functions above read. */
  add(title, plot) {
    if (!globalThis.Chart) return;
    const canvas = h("canvas", { role: "img", "aria-label": title });
    this.#grid.append(h("figure", h("figcaption", title), h("div.plot", canvas)));
    const chart = new Chart(canvas, { type: "scatter", options: options(plot) });
    this.#charts.set(chart, plot);
    Plots.#draw(plot, chart);
  }
}
