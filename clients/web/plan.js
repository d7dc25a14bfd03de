// A dry run's plan: how the daemon understood the data, and the model that it would train.

import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, table, tiles, warnings } from "./parts.js";

const CLASSES_SHOWN = 20;

function classes(counts) {
  const all = Object.entries(counts);
  const shown = all
    .slice(0, CLASSES_SHOWN)
    .map(([name, count]) => h("span.label", `${name}: ${format.count(count)}`));
  return [
    shown,
    all.length > CLASSES_SHOWN && ` and ${format.count(all.length - CLASSES_SHOWN)} more`,
  ];
}

function dataCard(data) {
  const splits = Object.entries(data);
  const target = data.train?.target;
  const columns = [
    ["Examples", (split) => format.count(split.examples)],
    target ? null : ["Shape", (split) => split.shape?.join(" × ")],
    splits.some(([, split]) => split.assistant_tokens) && [
      "Tokens",
      ({ tokens, assistant_tokens: learnt }) =>
        `${format.count(tokens)}, of which ${format.count(learnt)} are the assistant's`,
    ],
    splits.some(([, split]) => split.classes) && [
      "Classes",
      ({ classes: counts = "–" }) => (typeof counts === "object" ? classes(counts) : counts),
    ],
    splits.some(([, split]) => split.baseline) && [
      "Baseline to beat",
      (split) => format.metrics(split.baseline),
    ],
  ].filter(Boolean);
  return card(
    "Data",
    target &&
      h(
        "p",
        `Predicts ${target.name} by ${target.task}.`,
        "positive_label" in target && ` The positive class is ${target.positive_label}.`,
      ),
    table(
      ["Split", ...columns.map(([name]) => name)],
      splits.map(([name, split]) => [name, ...columns.map(([, cell]) => cell(split))]),
    ),
  );
}

function columnsCard(columns) {
  const cells = ({ name, type, role, missing, bins, words: categories }) => [
    name,
    type,
    role === "feature" ? role : badge(role, role === "target" ? "running" : "plain"),
    format.count(missing),
    (bins && `${format.count(bins)} bins`) ||
      (categories && `${format.count(categories)} categories`) ||
      "",
  ];
  return card(
    "Columns",
    table(
      ["Name", "Type", "Role", ["Missing", "number"], ["Encoding", "number"]],
      columns.map(cells),
    ),
  );
}

function layersCard(title, layers) {
  const cells = (layer) => [
    layer.name,
    layer.type,
    layer.output_shape.join(" × "),
    format.count(layer.parameters),
  ];
  if (!layers?.length) return null;
  return card(
    title,
    table(["Name", "Type", ["Output", "number"], ["Parameters", "number"]], layers.map(cells)),
  );
}

/** Describes a model without layers from the spec. */
function modelCard({ trees, ensemble, folds }) {
  const what = ensemble
    ? ["An ensemble of ", ensemble.members.map(({ name }) => h("span.label", name))]
    : `Boosted trees, with up to ${format.count(trees.rounds)} rounds.`;
  return card(
    "Model",
    h("p", what),
    folds > 1 && h("p", `It is cross-validated on ${format.count(folds)} folds.`),
  );
}

function sweepCard(sweep) {
  const all = sweep.rungs.length > 0 && `of ${format.count(sweep.total_steps)}, after pruning`;
  return card(
    "Sweep",
    h("p.muted", "The rest of this plan is that of one trial."),
    tiles(
      ["Trials", format.count(sweep.trials)],
      ["Steps in all", format.count(sweep.estimated_steps), all],
      sweep.estimated_seconds && ["Time in all", format.duration(sweep.estimated_seconds)],
    ),
  );
}

/** `spec` is the resolved one. */
export function showPlan(plan, spec) {
  const grows = Boolean(spec.model?.trees || spec.model?.ensemble);
  return [
    warnings(plan.warnings),
    tiles(
      ["Steps", format.count(plan.total_steps)],
      ["Parameters", format.count(plan.parameters), grows && "at most"],
      ["Memory", format.bytes(plan.memory_bytes)],
      plan.estimated_seconds && ["Estimated time", format.duration(plan.estimated_seconds)],
    ),
    plan.sweep && sweepCard(plan.sweep),
    plan.data && dataCard(plan.data),
    plan.data?.train?.columns && columnsCard(plan.data.train.columns),
    grows && modelCard(spec.model),
    plan.stages
      ? plan.stages.map((stage, at) =>
          layersCard(
            `Layers of stage ${at + 1}, to step ${format.count(stage.end_step)}`,
            stage.layers,
          ),
        )
      : layersCard("Layers", plan.layers),
  ];
}
