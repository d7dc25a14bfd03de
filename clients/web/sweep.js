// What the view of a job shows of a sweep: its leaderboard, all curves, and which keys mattered.

import * as api from "./api.js";
import { axis, color } from "./curves.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import { parallelPlot } from "./parallel.js";
import { badge, button, card, table } from "./parts.js";

const TRIALS_DRAWN = 1000;
const ROWS_SHOWN = 10;

/** The colour, the opacity in hexadecimal, and the width of each tone's curves. */
const TONES = {
  winner: ["series-1", "ff", 3],
  whole: ["series-0", "99", 1.5],
  pruned: ["mark-checkpoint", "88", 1.25],
};

const hasResult = ({ value, state }) => value !== null && !["failed", "cancelled"].includes(state);

function toneOf(trial, job) {
  if (trial.job === job.best?.job) return "winner";
  return trial.reason === "pruned" || !hasResult(trial) ? "pruned" : "whole";
}

const legend = () =>
  h(
    "div.legend",
    h("span.key.series-1", "best"),
    h("span.key.series-0", "others"),
    h("span.key.cut", "cut short"),
  );

function curveOf({ trial, curve, tone }, place) {
  const [name, opacity, borderWidth] = TONES[tone];
  const shade = color(name).trim() + opacity;
  return {
    label: `trial ${trial}`,
    data: curve.map(([x, y]) => ({ x, y })),
    order: place,
    borderColor: shade,
    backgroundColor: shade,
    borderWidth,
    pointRadius: curve.length === 1 ? 2.5 : 0,
  };
}

/** The axis ends where the better three quarters of the trials do, or one that has diverged would
 * flatten the others. */
function valueLimits(trials, goal) {
  const better = trials.filter(hasResult).slice(0, Math.ceil(0.75 * trials.length));
  const values = better.flatMap(({ curve }) => curve.slice(0, 1).map(([, y]) => y));
  if (better.length < 4 || !values.length) return {};
  return goal === "max" ? { min: Math.min(...values) } : { max: Math.max(...values) };
}

function curveOptions({ data, goal }) {
  const label = ({ dataset, raw }) =>
    ` ${dataset.label}: ${format.number(raw.y)} at step ${format.count(raw.x)}`;
  return {
    animation: false,
    maintainAspectRatio: false,
    parsing: false,
    interaction: { mode: "nearest", intersect: false },
    scales: {
      x: { type: "linear", min: 0, ...axis(7, { precision: 0 }) },
      y: { ...axis(8), ...valueLimits(data, goal) },
    },
    plugins: { legend: { display: false }, tooltip: { callbacks: { title: () => "", label } } },
  };
}

function importanceCard(importance) {
  const row = ([key, share]) => [
    h("code", key),
    h("progress", { value: share, max: 1, "aria-label": key }),
    `${Math.round(100 * share)}%`,
  ];
  const shares = Object.entries(importance ?? {}).sort(([, a], [, b]) => b - a);
  return card(
    "What mattered",
    shares.length
      ? table(["Key", ["Share of the differences", "progress"], ["", "number"]], shares.map(row))
      : h("p.muted", "Too few trials have ended, or they did equally well."),
  );
}

function stateOf({ state, reason, error }) {
  if (reason === "pruned") return badge("pruned", "plain");
  return [badge(state), reason && h("small", { title: error?.message }, format.words(reason))];
}

export class SweepBoard {
  #job;
  #board;
  #chart;
  #showsAll = false;
  #canvas = h("canvas", { role: "img", "aria-label": "The curves of all trials" });
  #title = h("h2");
  #top = h("div.view");
  #side = h("div.view");
  #bottom = h("div.view");
  element = h(
    "div.view",
    this.#top,
    h(
      "div.pair",
      this.#side,
      h(
        "section.card.square",
        { "aria-label": "Curves", hidden: !globalThis.Chart },
        h("div.card-top", this.#title, legend()),
        h("div.plot", this.#canvas),
      ),
    ),
    this.#bottom,
  );

  constructor(signal) {
    addEventListener("themechange", () => this.#board && this.#drawCurves(), { signal });
    signal.addEventListener("abort", () => this.#chart?.destroy());
  }

  async refresh(job, signal) {
    const board = await api.get(api.jobPath(job.id, "trials"), { limit: TRIALS_DRAWN });
    if (signal.aborted) return;
    for (const trial of board.data) trial.tone = toneOf(trial, job);
    [this.#job, this.#board] = [job, board];
    const scored = board.data.filter(hasResult);
    const ranges = job.spec.sweep.parameters;
    update(this.#top, this.#leaderboard());
    update(this.#side, importanceCard(board.importance));
    update(
      this.#bottom,
      board.keys.length > 0 &&
        scored.length > 0 &&
        card("Parameters", h("div.scroll", parallelPlot(scored, board.keys, ranges, board.metric))),
    );
    this.#title.textContent = `${board.metric} by step`;
    this.#drawCurves();
  }

  #drawCurves() {
    if (!globalThis.Chart) return;
    const options = curveOptions(this.#board);
    this.#chart ??= new Chart(this.#canvas, { type: "line", options });
    this.#chart.data.datasets = this.#board.data.map(curveOf);
    this.#chart.options = options;
    this.#chart.update();
  }

  #leaderboard() {
    const { data, keys, metric, has_more: hasMore } = this.#board;
    const shown = this.#showsAll ? data : data.slice(0, ROWS_SHOWN);
    const cells = (trial) => [
      [
        h("a.name", { href: `#/jobs/${trial.job}` }, String(trial.trial)),
        trial.job === this.#job.best?.job && [" ", badge("best")],
      ],
      stateOf(trial),
      format.count(trial.step),
      format.number(trial.value),
      ...keys.map((key) => format.value(trial.parameters[key])),
    ];
    const showAll = () => {
      this.#showsAll = true;
      update(this.#top, this.#leaderboard());
    };
    const numbers = ["Step", metric, ...keys].map((name) => [name, "number"]);
    return card(
      "Trials",
      table(
        ["Trial", "State", ...numbers],
        shown.map(cells),
        shown.map(({ trial }) => trial),
      ),
      shown.length < data.length && button(`Show all ${format.count(data.length)}`, showAll),
      hasMore && h("p.muted", `The best ${format.count(data.length)} are shown and drawn.`),
    );
  }
}
