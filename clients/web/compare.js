// Several jobs side by side: their results, their curves, and where their specs differ.

import * as api from "./api.js";
import { Curves, MOST_POINTS, pointsBySplit } from "./curves.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import { badge, card, failView, jobLink, progress, table } from "./parts.js";
import { listScores, scoresOf } from "./scores.js";

export const MOST_COMPARED = 8; // one for each colour of a series

const coloredLink = (job, at) => h(`span.key.series-${at}`, jobLink(job));

/** Each leaf of `value` as JSON, by its path, such as model.layers[2].units. */
function flatten(value, path = "", leaves = new Map()) {
  const isObject = (item) => item !== null && typeof item === "object";
  if (Array.isArray(value) && value.some(isObject))
    value.forEach((item, at) => flatten(item, `${path}[${at}]`, leaves));
  else if (isObject(value) && !Array.isArray(value))
    for (const [key, item] of Object.entries(value))
      flatten(item, path ? `${path}.${key}` : key, leaves);
  else leaves.set(path, JSON.stringify(value));
  return leaves;
}

function differences(jobs) {
  const specs = jobs.map((job) => flatten(job.spec));
  const paths = [...new Set(specs.flatMap((spec) => [...spec.keys()]))]
    .filter(
      (path) => path !== "name" && specs.some((spec) => spec.get(path) !== specs[0].get(path)),
    )
    .sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const cells = (path) => [
    h("code", path),
    ...specs.map((spec) => h("code", spec.get(path) ?? "–")),
  ];
  return card(
    "Differences between the specs",
    paths.length
      ? table(["Key", ...jobs.map(coloredLink)], paths.map(cells))
      : h("p.muted", "The specs are the same."),
  );
}

function results(jobs) {
  const served = jobs.map(scoresOf);
  const scores = served.map((each) => new Map(listScores(each)));
  const names = [...new Set(scores.flatMap((score) => [...score.keys()]))];
  const cells = (job, at) => [
    coloredLink(job, at),
    badge(job.state),
    progress(job),
    format.count(served[at].step),
    ...names.map((name) => format.number(scores[at].get(name))),
    format.number(job.metrics.train?.loss),
  ];
  return h(
    "section.card",
    { "aria-label": "Results" },
    table(
      [
        "Job",
        "State",
        ["Progress", "progress.wide"],
        ...["Scored at step", ...names, "Last train loss"].map((name) => [name, "number"]),
      ],
      jobs.map(cells),
    ),
  );
}

const seriesOf = ({ job, rows }, colorIndex) =>
  [...pointsBySplit(rows)].map(([split, metrics]) => ({
    label: `${format.nameOf(job)} ${split}`,
    colorIndex,
    dashed: split === "train",
    metrics,
  }));

export function showComparison(root, { argument, signal }) {
  const ids = argument.split(",").slice(0, MOST_COMPARED);
  const curves = new Curves(signal);
  const [top, bottom] = [h("div.view"), h("div.view")];
  root.append(h("div.title", h("h1", "Comparison")), top, curves.element, bottom);
  let runs = [];

  async function read(id, at) {
    if (runs[at]?.job.done) return runs[at];
    const job = await api.get(api.jobPath(id));
    return {
      job,
      rows: (await api.get(api.jobPath(id, "metrics"), { max_points: MOST_POINTS })).data,
    };
  }

  async function refresh() {
    runs = await Promise.all(ids.map(read));
    if (signal.aborted) return true;
    const jobs = runs.map((run) => run.job);
    update(top, results(jobs));
    curves.show(runs.flatMap(seriesOf));
    update(bottom, differences(jobs));
    return jobs.every((job) => job.done);
  }
  api.poll(signal, refresh, failView(root));
}
