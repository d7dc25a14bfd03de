// The pieces that several views show.

import { h, update } from "./dom.js";
import * as format from "./format.js";

export const jobLink = (job) => h("a.name", { href: `#/jobs/${job.id}` }, format.nameOf(job));

export const badge = (text, kind = text) => h(`span.badge.${kind}`, text);

export const isEvaluator = (job) => ["eval", "continuous_eval"].includes(job.spec?.mode);

export const isSweep = (job) => Boolean(job.spec?.sweep);

/** Whether the job succeeded before its total steps, because it had stopped improving. */
export const stoppedEarly = (job) => job.state === "succeeded" && job.reason === "early_stopped";

export function reason(job) {
  const position = job.queue_position ? `no. ${format.count(job.queue_position)}` : null;
  return [job.reason && format.words(job.reason), position].filter(Boolean).join(" · ");
}

export const labels = (job) =>
  Object.entries(job.labels).map(([key, value]) => h("span.label", `${key}=${value}`));

export function progress(job) {
  const step = format.count(job.step);
  if (!job.total_steps || isEvaluator(job)) return h("small", `step ${step}`);
  const max = stoppedEarly(job) ? job.step : job.total_steps;
  const share = `${step} / ${format.count(max)}${isSweep(job) ? " trials" : ""}`;
  return [
    h(`progress.${job.state}`, { value: job.step, max, "aria-label": "Progress" }),
    h("small", stoppedEarly(job) ? `stopped early at ${step}` : share),
  ];
}

export const card = (title, ...content) =>
  h("section.card", { "data-key": title, "aria-label": title }, h("h2", title), content);

export const tiles = (...items) =>
  h(
    "dl.tiles",
    items
      .filter(Boolean)
      .map(([name, value, note]) =>
        h("div", h("dt", name), h("dd", value), note ? h("dd.note", note) : null),
      ),
  );

/** A column is a heading, or a heading and the class of its cells. `keys` name the rows. */
export function table(columns, rows, keys = []) {
  const styles = columns.map((column) => (Array.isArray(column) ? `.${column[1]}` : ""));
  const heading = (column, at) =>
    h(`th${styles[at]}`, { scope: "col" }, styles[at] ? column[0] : column);
  const row = (cells, index) =>
    h(
      "tr",
      { "data-key": keys[index] },
      cells.map((cell, at) => h(`td${styles[at]}`, cell)),
    );
  return h(
    "div.scroll",
    h("table", h("thead", h("tr", columns.map(heading))), h("tbody", rows.map(row))),
  );
}

/** A message of several lines has columns. */
const paragraph = (message) => h(message?.includes("\n") ? "p.listing" : "p", message);

export const problem = (error) =>
  h("div.message.error", paragraph(error.message), error.hint ? h("p.hint", error.hint) : null);

export const warnings = (messages = []) =>
  messages.length
    ? h(
        "div.message.warning",
        messages.map(paragraph),
      )
    : null;

/** Shows an error above the view until it is dismissed or the view changes. */
export function report(error) {
  const notices = document.getElementById("notices");
  const dismiss = h("button", { onclick: () => update(notices) }, "Dismiss");
  update(notices, error && h("div.notice", problem(error), dismiss));
}

/** A button that runs `action` and reports its failure. It is not disabled meanwhile, since that
 * would take the focus from it. */
export function button(label, action, selector = "button") {
  async function onclick({ currentTarget: self }) {
    if (self.running === label) return; // a refresh may have given it another label
    self.running = label;
    self.ariaBusy = "true";
    report(null);
    try {
      await action();
    } catch (error) {
      report(error);
    }
    self.running = null;
    self.ariaBusy = null;
  }
  return h(selector, { type: "button", onclick }, label);
}

/** For `poll`: a 404 replaces the view and ends the polling. Other errors are only reported. */
export const failView = (root) => (error) => {
  if (error.status !== 404) return report(error);
  root.replaceChildren(problem(error), h("p", h("a", { href: "#/" }, "Back to the jobs")));
  return true;
};
