// The parts of a job's best score: the members of an ensemble, and the folds of a cross-validation.

import { h } from "./dom.js";
import * as format from "./format.js";
import { card, table } from "./parts.js";

const metricNames = (rows) =>
  [...new Set(rows.flatMap(Object.keys))].filter((name) => name !== "examples");

const numeric = (name) => [name, "number"];

function membersCard(members) {
  const names = metricNames(members.map(({ metrics }) => metrics));
  const cells = ({ name, weight, metrics }) => [
    name,
    format.number(weight),
    ...names.map((metric) => format.number(metrics[metric])),
  ];
  return card(
    "Members",
    table(["Name", ...["Weight", ...names].map(numeric)], members.map(cells)),
  );
}

function foldsCard(folds) {
  const names = metricNames(folds);
  const cells = (metrics, at) => [
    String(at + 1),
    format.count(metrics.examples),
    ...names.map((metric) => format.number(metrics[metric])),
  ];
  return card("Folds", table(["Fold", ...["Examples", ...names].map(numeric)], folds.map(cells)));
}

export function breakdown({ members, folds }) {
  const cards = [members.length > 0 && membersCard(members), folds.length > 0 && foldsCard(folds)];
  return cards.some(Boolean) && h("div.breakdown", { "data-key": "breakdown" }, cards);
}
