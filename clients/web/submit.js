// A new job: a spec from an example, a table or another job, its dry run, and submitting it.

import * as api from "./api.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import { button, card, problem } from "./parts.js";
import { showPlan } from "./plan.js";
import { columnNames, upload } from "./upload.js";

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

class Editor {
  text = h("textarea", {
    "aria-label": "Spec as JSON",
    spellcheck: "false",
    wrap: "off",
    rows: 18,
    oninput: () => this.#changed(),
  });
  outcome = h("div.view", { "aria-live": "polite" });
  #key; // one for each version of the text, so that a retry makes no second job

  constructor() {
    this.#changed();
  }

  say(text) {
    update(this.outcome, h("div.card.empty", h("p.muted", text)));
  }

  #changed() {
    this.#key = randomKey();
    this.say("A dry run shows how the spec and its data are understood. It writes nothing.");
  }

  /** Returns what `work` does, or shows its error unless the text has changed since. */
  async attempt(work) {
    const key = this.#key;
    try {
      return await work(() => key === this.#key);
    } catch (error) {
      if (key === this.#key) update(this.outcome, problem(error));
    }
  }

  set(text) {
    this.text.value = text;
    this.#changed();
    return this.check();
  }

  check() {
    this.say("Checking…");
    return this.attempt(async (isCurrent) => {
      const { plan, spec } = await api.send("POST", "v1/jobs", {
        query: { dry_run: true },
        body: this.text.value,
      });
      if (isCurrent()) update(this.outcome, showPlan(plan, spec));
    });
  }

  submit() {
    return this.attempt(async () => {
      const job = await api.send("POST", "v1/jobs", {
        body: this.text.value,
        headers: { "Idempotency-Key": this.#key },
      });
      location.hash = `#/jobs/${job.id}`;
    });
  }
}

function exampleField(editor, examples) {
  const onchange = ({ target: { value } }) =>
    value &&
    editor.attempt(async () =>
      editor.set(await (await api.call("GET", `web/examples/${value}`)).text()),
    );
  return h(
    "label.field",
    "An example",
    h(
      "select",
      { onchange },
      h("option", { value: "" }, "Choose…"),
      examples.map((name) => h("option", { value: name }, name.replace(/\.json$/, ""))),
    ),
  );
}

function tableFields(editor) {
  const targetField = h("label.field", { hidden: true });
  let target; // a list of the columns, or a box for a name where they are not known
  let fresh; // the spec that the upload began with

  function retarget() {
    let spec = fresh;
    try {
      const edited = JSON.parse(editor.text.value);
      if (edited.data.train.path === fresh.data.train.path) spec = edited;
    } catch {
      // What is there is no spec of this table, so there are no edits to keep.
    }
    spec.data.target = target.value || undefined;
    return editor.set(JSON.stringify(spec, null, 2));
  }

  async function take(file) {
    editor.say(`Uploading ${file.name} (${format.bytes(file.size)})…`);
    const [{ path }, names] = await Promise.all([upload(file), columnNames(file)]);
    fresh = {
      name: file.name.replace(/\..*/, "") || "table",
      data: { train: { path } },
      model: { preset: "auto", effort: "normal" },
    };
    const options = names.map((name) => h("option", { value: name }, name));
    target = h(names.length ? "select" : "input", { onchange: retarget }, options);
    target.value = names.at(-1) ?? "";
    targetField.replaceChildren("Column to predict", target);
    targetField.hidden = false;
    await retarget();
  }

  const onchange = ({
    target: {
      files: [file],
    },
  }) => file && editor.attempt(() => take(file));
  return [
    h(
      "label.field",
      "Or your own table (CSV, Parquet, JSON lines or xlsx)",
      h("input", { type: "file", onchange }),
    ),
    targetField,
  ];
}

export function showSubmit(root, { canWrite, examples, query }) {
  root.append(h("div.title", h("h1", "New job")));
  if (!canWrite)
    return root.append(problem({ message: "The read-only token cannot submit jobs." }));
  const editor = new Editor();
  root.append(
    h(
      "div.pair.editor",
      h(
        "div.view",
        card("Start from", exampleField(editor, examples), tableFields(editor)),
        card(
          "Spec",
          editor.text,
          h(
            "div.actions",
            button("Dry run", () => editor.check()),
            button("Submit", () => editor.submit(), "button.primary"),
          ),
        ),
      ),
      editor.outcome,
    ),
  );
  if (query.has("from"))
    editor.attempt(async () => {
      const { spec } = await api.get(api.jobPath(query.get("from")));
      await editor.set(JSON.stringify(spec, null, 2));
    });
}
