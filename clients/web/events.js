// A job's events, as its log, as marks on its curves, as the list of scored checkpoints, and as the
// source of its samples.

import * as api from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, table } from "./parts.js";

const SHOWN = 200;
const ROUTINE = ["loop_begin", "loop_end", "epoch_begin", "epoch_end"];
const TONES = { warning: "paused", checkpoint_skipped: "paused", rollback: "failed" };

const DETAILS = {
  state: (event) =>
    [
      event.state,
      event.reason && format.words(event.reason),
      event.attempt > 1 && `attempt ${event.attempt}`,
    ]
      .filter(Boolean)
      .join(" · "),
  train_begin: (event) => `${format.count(event.total_steps)} steps in all`,
  stage: (event) => `stage ${event.stage + 1} begins`,
  eval: (event) => `${event.split}: ${format.metrics(event.metrics)}`,
  checkpoint: (event) => format.bytes(event.bytes) + (event.permanent ? ", kept for good" : ""),
  rung: (event) => `compared with earlier trials, at ${format.number(event.value)}`,
  trial_end: ({ trial, state, reason, value }) =>
    `trial ${trial}: ${format.words(reason ?? state)} · ${format.number(value)}`,
  rollback: (event) => `${format.count(event.rows)} metrics rows withdrawn`,
};

const details = (event) =>
  DETAILS[event.type]?.(event) ?? event.message ?? format.metrics(event.metrics);

const newest = (rows) => rows.slice(-SHOWN).reverse();

const leftOut = (rows) =>
  rows.length > SHOWN && h("p.muted", `The newest ${SHOWN} of ${format.count(rows.length)}.`);

export class EventLog {
  #events = [];
  #after;

  /** Reads what was added since the last call, and returns the cursor after it. */
  async read(id) {
    for await (const page of api.pages(api.jobPath(id, "events"), this.#after)) {
      this.#events.push(...page.data.filter((event) => !ROUTINE.includes(event.type)));
      this.#after = page.next;
    }
    return this.#after;
  }

  #of(...types) {
    return this.#events.filter((event) => types.includes(event.type));
  }

  marks() {
    return this.#of("stage", "rollback").map(({ step, type }) => ({ step, kind: type }));
  }

  /** The evaluations with samples, by step, without those that a rollback withdrew. */
  sampled() {
    const byStep = new Map();
    for (const event of this.#of("eval", "rollback")) {
      if (event.samples) byStep.set(event.step, event);
      if (event.type === "rollback")
        for (const step of byStep.keys()) if (step > event.step) byStep.delete(step);
    }
    return [...byStep.values()].sort((a, b) => a.step - b.step);
  }

  log() {
    const shown = newest(this.#events);
    const cells = (event) => [
      format.time(event.time),
      format.count(event.step),
      badge(format.words(event.type), TONES[event.type] ?? "plain"),
      details(event),
    ];
    return card(
      "Events",
      table(
        [["Time", "when.wide"], ["Step", "number"], "Event", ["Details", "text"]],
        shown.map(cells),
        shown.map((event) => event.seq),
      ),
      leftOut(this.#events),
    );
  }

  /** For a job that only evaluates: a row for each checkpoint and split, or for each skip. */
  record(job) {
    const all = this.#of("eval", "checkpoint_skipped");
    const cells = (event) =>
      event.type === "eval"
        ? [
            format.count(event.step),
            [badge("scored", "succeeded"), event.step === job.best?.step && badge("best")],
            details(event),
          ]
        : [
            format.count(event.step),
            badge("skipped", "paused"),
            `${format.words(event.reason)}: ${event.message}`,
          ];
    return card(
      "Checkpoints seen",
      all.length
        ? table([["Step", "number"], "Outcome", ["Details", "text"]], newest(all).map(cells))
        : h("p.muted", "None."),
      leftOut(all),
    );
  }
}
