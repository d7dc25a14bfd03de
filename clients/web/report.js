// A job's report: how good its model is on held-out examples, where it errs, and what it relies on.

import * as api from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";
import { Plots, zip } from "./plots.js";
import { trial } from "./trial.js";

const { card, table } = parts;
const MATRIX_CLASSES = 30;
const PAIRS_SHOWN = 15;
const COLUMNS_SHOWN = 30;
const CELLS_SHOWN = 8;

const numeric = (name) => [format.words(name), "number"];
const shown = (value) => {
  if (Array.isArray(value)) return value.map(shown).join(", ");
  return typeof value === "number" ? format.number(value) : String(value ?? "–");
};

/** A cell's shade is its share of the row, so that small classes show too. */
function confusionCard({ labels, counts }) {
  const cell = (count, total, isRight) => {
    const element = h(isRight ? "span.cell.right" : "span.cell", format.count(count));
    element.style.setProperty("--share", total ? count / total : 0);
    return element;
  };
  const row = (cells, actual) => {
    const total = cells.reduce((sum, count) => sum + count, 0);
    return [String(labels[actual]), ...cells.map((count, at) => cell(count, total, at === actual))];
  };
  const columns = labels.map((label) => [String(label), "number"]);
  return card("Confusion", table(["Actual ↓, predicted →", ...columns], counts.map(row)));
}

/** A matrix of many classes is too large to read, so this lists its largest errors. */
function confusedPairsCard({ labels, counts }) {
  const pairs = counts
    .flatMap((row, actual) => row.map((count, predicted) => ({ actual, predicted, count })))
    .filter(({ actual, predicted, count }) => count && actual !== predicted)
    .sort((a, b) => b.count - a.count)
    .slice(0, PAIRS_SHOWN);
  const cells = ({ actual, predicted, count }) =>
    [labels[actual], labels[predicted], count].map(String);
  return card(
    "Most confused",
    table(["Actual", "Predicted", numeric("examples")], pairs.map(cells)),
  );
}

function figuresCard(title, first, names, rows) {
  const cells = (row) => [shown(row[first]), ...names.map((name) => shown(row[name]))];
  return card(title, table([first, ...names.map(numeric)], rows.map(cells)));
}

function importanceCard({ importance, importance_method: method }) {
  const largest = Math.max(...importance.map(({ drop }) => drop), Number.MIN_VALUE);
  const cells = ({ column, drop }) => [
    column,
    h("progress", { value: Math.max(drop, 0), max: largest, "aria-label": column }),
    format.number(drop),
  ];
  return card(
    "Importance",
    h(
      "p.muted",
      `How much worse the ${format.words(method.metric)} gets when a column is shuffled.`,
    ),
    table(
      ["Column", ["", "progress"], numeric("drop")],
      importance.slice(0, COLUMNS_SHOWN).map(cells),
    ),
  );
}

function worstCard({ worst, importance = [] }) {
  const columns = importance
    .map(({ column }) => column)
    .filter((column) => Object.hasOwn(worst[0].cells, column))
    .slice(0, CELLS_SHOWN);
  const hasProbability = "probability" in worst[0];
  const cells = (example) => [
    example.location ?? `example ${example.example}`,
    shown(example.actual),
    shown(example.predicted) + (hasProbability ? ` (${format.number(example.probability)})` : ""),
    ...columns.map((column) => shown(example.cells[column])),
  ];
  const isProse = (column) => worst.some((example) => shown(example.cells[column]).length > 30);
  const own = columns.map((column) => (isProse(column) ? [column, "text"] : column));
  return card("Worst examples", table(["Where", "Actual", "Predicted", ...own], worst.map(cells)));
}

function addClassPlots(plots, { positive, auc, average_precision, ...curves }) {
  const of = positive === null ? "over all classes" : `of “${positive}”`;
  const { roc, precision_recall: precision, calibration } = curves;
  if (roc) {
    plots.add(`ROC ${of}, area ${format.number(auc)}`, {
      axes: ["false positive rate", "true positive rate"],
      points: [{ x: 0, y: 0 }, ...zip(roc.false_positive_rate, roc.true_positive_rate)],
      isUnit: true,
      hasDiagonal: true,
    });
    plots.add(`Precision and recall, average ${format.number(average_precision)}`, {
      axes: ["recall", "precision"],
      points: zip(precision.recall, precision.precision),
      isUnit: true,
    });
  }
  plots.add("Calibration", {
    axes: ["predicted probability", "observed share"],
    points: zip(calibration.predicted, calibration.observed),
    isUnit: true,
    hasDiagonal: true,
  });
}

function addResidualPlots(plots, { points, histogram: { edges, counts } }) {
  plots.add("Actual against predicted", {
    axes: ["predicted", "actual"],
    points: zip(points.predicted, points.actual),
    isScatter: true,
    hasDiagonal: true,
  });
  plots.add("Residuals, from the 1st to the 99th percentile", {
    axes: ["actual less predicted", "examples"],
    points: zip(edges, [...counts, counts.at(-1)]),
    isHistogram: true,
  });
}

function content(job, report, signal) {
  const { confusion, classes, curves, thresholds, residuals } = report;
  const plots = new Plots(signal);
  if (curves) addClassPlots(plots, curves);
  if (residuals) addResidualPlots(plots, residuals);
  const scores = ["precision", "recall", "f1"];
  const isLarge = confusion?.labels.length > MATRIX_CLASSES;
  return [
    parts.warnings(report.warnings),
    parts.tiles(
      [
        "Examples",
        format.count(report.examples),
        `${report.split}, step ${format.count(report.step)}`,
      ],
      ...Object.entries(report.metrics).map(([name, value]) => [
        format.words(name),
        format.number(value),
      ]),
    ),
    plots.element,
    classes &&
      h(
        classes.length > 6 ? "div.view" : "div.breakdown",
        confusion && (isLarge ? confusedPairsCard : confusionCard)(confusion),
        figuresCard("Classes", "label", ["support", ...scores, "auc"], classes),
      ),
    h(
      "div.breakdown",
      report.importance && importanceCard(report),
      thresholds &&
        figuresCard(
          "Thresholds",
          "threshold",
          [...scores, "false_positives", "false_negatives"],
          thresholds,
        ),
      residuals && figuresCard("Residuals", "quantile", ["residual"], residuals.quantiles),
    ),
    worstCard(report),
    !parts.isEvaluator(job) && trial(job, report),
  ];
}

export async function showReport(root, { argument: id, signal }) {
  const body = h(
    "div.view",
    h("p.muted", "The report is being made. That can take half a minute."),
  );
  try {
    const job = await api.get(api.jobPath(id));
    if (signal.aborted) return;
    document.title = `Report of ${format.nameOf(job)} · traind`;
    root.append(h("div.title", h("h1", "Report of ", parts.jobLink(job))), body);
    const report = await api.get(api.jobPath(id, "report"));
    if (!signal.aborted) body.replaceChildren(h("div.view", content(job, report, signal)));
  } catch (error) {
    if (signal.aborted) return;
    body.replaceChildren(parts.problem(error));
    root.append(body);
  }
}
