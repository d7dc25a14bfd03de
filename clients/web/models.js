// The named models, each with its versions and the history of which was current.

import * as api from "./api.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const { badge, button, card, table } = parts;
const CHANGES_SHOWN = 5;

const modelPath = (name, ...rest) => ["v1/models", encodeURIComponent(name), ...rest].join("/");

function scores({ metrics, comparison }) {
  const [split, values] = Object.entries(metrics)[0] ?? [];
  return [
    split && h("div", `${split}: ${format.metrics(values)}`),
    comparison &&
      h(
        "small",
        `${comparison.metric} ${format.number(comparison.value)} against `,
        `${format.number(comparison.other_value)} of version ${comparison.other_version}`,
      ),
  ];
}

function modelCard({ name, version: current, versions, history, error }, restore) {
  if (error) return card(name, parts.problem(error));
  const newestFirst = [...versions].reverse();
  const cells = (each) => [
    [String(each.version), each.version === current && [" ", badge("current", "best")]],
    h("a", { href: `#/jobs/${each.job}` }, h("code", each.job)),
    format.time(each.created_at),
    scores(each),
    h(
      "div.actions",
      restore &&
        each.version !== current &&
        button("Make current", () => restore(name, each.version)),
      button("ONNX", () =>
        api.download(modelPath(name, "export"), { format: "onnx", version: each.version }),
      ),
    ),
  ];
  const changes = history
    .slice(-CHANGES_SHOWN)
    .reverse()
    .map(({ time, change, version }) => `version ${version} ${change} ${format.time(time)}`);
  return card(
    name,
    table(
      [["Version", "when"], "Job", ["Created", "when"], ["Scores", "text"], ["", "number"]],
      newestFirst.map(cells),
      newestFirst.map(({ version }) => version),
    ),
    h("small", changes.join(" · ")),
  );
}

export function showModels(root, { signal, canWrite }) {
  document.title = "Models · traind";
  const refreshNow = api.poll(signal, refresh, parts.report);
  async function restore(name, version) {
    if (!confirm(`Make version ${version} the current one of ${name}?`)) return;
    await api.call("PUT", modelPath(name), { body: JSON.stringify({ version }) });
    refreshNow();
  }
  async function refresh() {
    const models = await api.rows("v1/models");
    if (signal.aborted) return;
    update(
      root,
      h("div.title", h("h1", "Models")),
      models.map((model) => modelCard(model, canWrite && restore)),
      !models.length && h("p.muted", 'There are none. A job whose spec has "publish" makes one.'),
    );
  }
}
