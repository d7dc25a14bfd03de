// What a language model wrote for the prompts of `trainer.samples`, one evaluation at a time.

import { h, update } from "./dom.js";
import * as format from "./format.js";
import { badge, card, isSweep } from "./parts.js";

/** A prompt or an answer is text, or a list of token ids. */
const turn = (role, content) => [
  h("dt", role),
  h("dd", { dir: "auto" }, Array.isArray(content) ? content.join(" ") : content),
];

function questions({ prompts, conversations }) {
  return (
    conversations?.map((messages) => messages.map(({ role, content }) => turn(role, content))) ??
    prompts.map((prompt) => turn("prompt", prompt))
  );
}

function sample(question, { text, tokens, finish_reason: reason, token_count: count }) {
  const length = `${format.count(count)} ${count === 1 ? "token" : "tokens"}`;
  return h(
    "div.sample",
    h("dl.asked", question),
    h(
      "dl.written",
      turn("model", text ?? tokens),
      reason && h("dd.note", reason === "length" ? `cut off after ${length}` : length),
    ),
  );
}

export class Samples {
  element = h("div.view", { hidden: true });
  #job;
  #evaluations = [];
  #step = Infinity; // of the evaluation that was chosen; Infinity follows the latest

  /** `evaluations` are the `eval` events with samples, in the order of their steps. */
  show(job, evaluations) {
    this.#job = job;
    this.#evaluations = evaluations;
    this.element.hidden = !job.spec.trainer?.samples || isSweep(job);
    if (!this.element.hidden) this.#draw();
  }

  #draw() {
    const reached = this.#evaluations.filter(({ step }) => step <= this.#step);
    const at = Math.max(reached.length - 1, 0);
    const shown = this.#evaluations[at];
    const asked = questions(this.#job.spec.trainer.samples);
    const content = shown
      ? [this.#controls(at), shown.samples.map((each, index) => sample(asked[index], each))]
      : h("p.muted", "There has been no evaluation.");
    update(this.element, card("Samples", content));
  }

  #controls(at) {
    const { step } = this.#evaluations[at];
    const last = this.#evaluations.length - 1;
    const move = (label, to) => {
      const onclick = () => {
        this.#step = to === last ? Infinity : this.#evaluations[to].step;
        this.#draw();
      };
      const disabled = to === at || to < 0 || to > last;
      return h("button", { type: "button", disabled, onclick }, label);
    };
    return h(
      "div.title",
      h(
        "p",
        `Step ${format.count(step)}`,
        h("span.muted", ` · evaluation ${format.count(at + 1)} of ${format.count(last + 1)}`),
        step === this.#job.best?.step && badge("best"),
      ),
      h(
        "div.actions",
        move("First", 0),
        move("Earlier", at - 1),
        move("Later", at + 1),
        move("Latest", last),
      ),
    );
  }
}
