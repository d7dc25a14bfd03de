// A plot of parallel coordinates: an axis for each key of a sweep, and a line for each trial.

import { svg } from "./dom.js";
import * as format from "./format.js";

const [WIDTH, HEIGHT, TOP, BOTTOM, SIDE] = [1100, 320, 44, 16, 90];
const AXIS_GAP = 150; // the least
const TICKS_MAX = 12;
const LABEL_CHARACTERS = 20;

const clip = (text) =>
  text.length > LABEL_CHARACTERS ? `${text.slice(0, LABEL_CHARACTERS - 1)}…` : text;

/** A scale has `place`, which maps a value to [0, 1], and the values that are its `ticks`. */
function choiceScale(values) {
  const texts = values.map((value) => JSON.stringify(value));
  const stride = Math.ceil(values.length / TICKS_MAX);
  return {
    place: (value) => (texts.indexOf(JSON.stringify(value)) + 0.5) / texts.length,
    ticks: values.filter((_, at) => at % stride === 0),
  };
}

function rangeScale({ min, max, scale, integer }) {
  const [to, from] = scale === "log" ? [Math.log, Math.exp] : [(x) => x, (x) => x];
  const between = (share) => from(to(min) + share * (to(max) - to(min)));
  const round = integer ? Math.round : (value) => Number(value.toPrecision(4));
  return {
    place: (value) => (to(value) - to(min)) / (to(max) - to(min)),
    ticks: [...new Set([min, ...[0.25, 0.5, 0.75].map(between).map(round), max])],
  };
}

/** By rank, with the best on top, since one diverged trial would squeeze all the others. */
function resultScale(trials) {
  const values = trials.map(({ value }) => value);
  const last = Math.max(values.length - 1, 1);
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => values[Math.floor(share * last)]);
  return {
    place: (value) => 1 - values.indexOf(value) / last,
    ticks: [...new Set(ticks)].filter((value) => value !== undefined),
  };
}

function drawAxis({ name, scale }, x, y) {
  const cut = name.lastIndexOf(".") + 1;
  const spell = (value) => (typeof value === "number" ? format.number(value) : format.value(value));
  return svg(
    "g",
    { class: "axis" },
    svg("line", { x1: x, x2: x, y1: y(1), y2: y(0) }),
    svg("text", { x, y: 12, class: "name" }, clip(name.slice(0, cut))),
    svg("text", { x, y: 28, class: "name last" }, clip(name.slice(cut))),
    scale.ticks.map((tick) =>
      svg("text", { x: x + 6, y: y(scale.place(tick)) + 4 }, clip(spell(tick))),
    ),
  );
}

/** `trials` come best first, each with a value and a `tone`. `ranges` are the spec's. */
export function parallelPlot(trials, keys, ranges, metric) {
  const axes = [
    ...keys.map((name) => ({
      name,
      scale: ranges[name].values ? choiceScale(ranges[name].values) : rangeScale(ranges[name]),
      read: (trial) => trial.parameters[name],
    })),
    { name: metric, scale: resultScale(trials), read: (trial) => trial.value },
  ];
  const width = Math.max(WIDTH, 2 * SIDE + AXIS_GAP * keys.length);
  const x = (at) => SIDE + (at * (width - 2 * SIDE)) / keys.length;
  const y = (place) => TOP + (1 - place) * (HEIGHT - TOP - BOTTOM);
  const line = (trial) =>
    svg(
      "polyline",
      {
        class: trial.tone,
        "data-key": trial.trial,
        points: axes.map(({ scale, read }, at) => [x(at), y(scale.place(read(trial)))]).join(" "),
      },
      svg("title", {}, `trial ${trial.trial}: ${format.number(trial.value)}`),
    );
  return svg(
    "svg",
    {
      class: "parallel",
      viewBox: `0 0 ${width} ${HEIGHT}`,
      width: `${(100 * width) / WIDTH}%`,
      role: "img",
      "aria-label": "Parallel coordinates",
    },
    svg("g", { "data-key": "lines" }, trials.map(line).reverse()),
    axes.map((axis, at) => drawAxis(axis, x(at), y)),
  );
}
