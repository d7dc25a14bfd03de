// A form to try a job's model on one example.

import * as api from "./api.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const CLASSES_SHOWN = 5;

const field = (name, input) => h("label.field", name, input);

/** An empty field is a missing cell. The daemon reads the others as it would a file's. */
function rowForm(columns) {
  const inputs = Object.entries(columns).map(([name, example]) => [
    name,
    h("input", { type: "text", value: example ?? "" }),
  ]);
  const cellOf = (name, { value }) => {
    const isNumber =
      typeof columns[name] === "number" && value.trim() && Number.isFinite(Number(value));
    return isNumber ? Number(value) : value || null;
  };
  const row = () => Object.fromEntries(inputs.map(([name, input]) => [name, cellOf(name, input)]));
  return {
    fields: inputs.map(([name, input]) => field(name, input)),
    body: () => JSON.stringify({ rows: [row()] }),
  };
}

function imageForm() {
  const input = h("input", { type: "file", accept: "image/*", required: true });
  return { fields: [field("An image", input)], body: () => input.files[0] };
}

function jsonForm() {
  const input = h("textarea", {
    rows: 3,
    required: true,
    placeholder: '{"inputs": [[0.5, 1, 2]]}',
  });
  return { fields: [field("The body of a request", input)], body: () => input.value };
}

function answer({ label, probabilities, value }) {
  if (!probabilities) return h("p.answer", [value].flat().map(format.number).join(", "));
  const likeliest = Object.entries(probabilities)
    .sort(([, a], [, b]) => b - a)
    .slice(0, CLASSES_SHOWN);
  const cells = ([name, p]) => [
    name,
    h("progress", { value: p, max: 1, "aria-label": name }),
    format.number(p),
  ];
  return [
    h("p.answer", [label].flat().join(", ") || "None of the labels"),
    parts.table(["Class", ["", "progress"], ["Probability", "number"]], likeliest.map(cells)),
  ];
}

/** A table's form starts with the cells of the report's worst example. */
export function trial(job, { worst: [example] }) {
  const otherForm = example.location ? imageForm : jsonForm;
  const { fields, body } = example.cells ? rowForm(example.cells) : otherForm();
  const result = h("div.view", { role: "status" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      const response = await api.send("POST", api.jobPath(job.id, "predict"), { body: body() });
      update(
        result,
        parts.warnings(response.warnings),
        response.predictions.slice(0, 1).map(answer),
      );
    } catch (error) {
      update(result, parts.problem(error));
    }
  }
  return h(
    "form.card",
    { "aria-label": "Try a prediction", onsubmit },
    h("h2", "Try a prediction"),
    h("div.fields", fields),
    h("div.actions", h("button.primary", { type: "submit" }, "Predict")),
    result,
  );
}
