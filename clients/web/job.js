// One job: its state and controls, curves, samples, checkpoints, events and spec.

import * as api from "./api.js";
import { breakdown } from "./breakdown.js";
import { Curves, MOST_POINTS, pointsBySplit } from "./curves.js";
import { h, update } from "./dom.js";
import { EventLog } from "./events.js";
import * as format from "./format.js";
import * as parts from "./parts.js";
import { Samples } from "./samples.js";
import { mainScores, scoresOf } from "./scores.js";
import { SweepBoard } from "./sweep.js";

const { badge, button, card, table } = parts;
const CHECKPOINTS_SHOWN = 200;
const SCORES_SHOWN = 4;

const isScorer = (job) => job.spec.mode === "predict";

function controls(job, refreshNow) {
  const action = (verb) => async () => {
    if (verb === "cancel" && !confirm(`Cancel ${format.nameOf(job)}? It cannot be resumed.`))
      return;
    await api.call("POST", api.jobPath(job.id, verb));
    refreshNow();
  };
  return [
    job.state === "paused"
      ? button("Resume", action("resume"), "button.primary")
      : button("Pause", action("pause")),
    button("Cancel", action("cancel"), "button.danger"),
  ];
}

/** A model of tokens or of items has no report. */
function hasReport({ spec, metrics }) {
  const source = spec.data?.train ?? spec.data?.eval ?? Object.values(spec.data?.evals ?? {})[0];
  const isOfSequences = ["text", "chat", "interactions"].includes(source?.format);
  return !isOfSequences && Object.keys(metrics).some((split) => split !== "train");
}

function results(job) {
  const download = () => api.download(api.jobPath(job.id, "predictions"));
  const { model, version } = job.published ?? {};
  return [
    job.parent && h("a", { href: `#/jobs/${job.parent}` }, `Trial ${job.trial} of its sweep`),
    job.best?.job && h("a.button", { href: `#/new?from=${job.best.job}` }, "Use the best spec"),
    version && h("a", { href: "#/models" }, `Version ${version} of ${model}`),
    hasReport(job) && h("a.button", { href: `#/report/${job.id}` }, "Report"),
    isScorer(job) && job.state === "succeeded" && button("Predictions", download, "button.primary"),
  ];
}

function heading(job, actions) {
  return h(
    "div.title",
    h(
      "div.identity",
      h(
        "div.line",
        h("h1", format.nameOf(job)),
        badge(job.state),
        h("span.muted", parts.reason(job)),
      ),
      h(
        "small",
        h("code", job.id),
        ` · ${format.words(job.spec.mode)} · in `,
        h("code", job.model_dir),
        job.attempt > 1 && ` · attempt ${job.attempt}`,
        parts.labels(job),
      ),
    ),
    h("div.actions", results(job), actions),
  );
}

/** An evaluator of another trainer's checkpoints saves a copy of the best. */
const savesCheckpoints = (job) =>
  !(parts.isEvaluator(job) || isScorer(job)) || Boolean(job.spec.checkpoints);

function scoreTiles(job) {
  const scores = scoresOf(job);
  const trial = job.best?.job ? `trial ${job.best.trial}, ` : "";
  const step = `${trial}step ${format.count(scores.step)}`;
  const served = savesCheckpoints(job) ? "served" : "best";
  const note = scores.chosenBy ? `${served} weights, ${step}` : scores.step !== null && step;
  return mainScores(scores)
    .slice(0, SCORES_SHOWN)
    .map(([name, value]) => [name, format.number(value), note]);
}

function share(job) {
  if (parts.stoppedEarly(job)) return "Complete";
  return job.total_steps ? `${Math.floor((100 * job.step) / job.total_steps)}%` : "–";
}

function summary(job) {
  const train = !parts.isSweep(job) && job.metrics.train;
  const stages = !parts.isSweep(job) && job.spec.stages?.length;
  const end = job.finished_at ?? Date.now() / 1000;
  return parts.tiles(
    parts.isEvaluator(job)
      ? ["Last scored step", format.count(job.step)]
      : [
          stages ? `Stage ${job.stage + 1} of ${stages}` : "Progress",
          share(job),
          parts.progress(job),
        ],
    job.done
      ? [
          "Took",
          format.duration(job.started_at && end - job.started_at),
          `ended ${format.time(job.finished_at)}`,
        ]
      : [
          "Time left",
          format.duration(job.state === "running" ? job.eta_seconds : null),
          job.started_at && `began ${format.time(job.started_at)}`,
        ],
    ...scoreTiles(job),
    train && [
      "Last train loss",
      format.number(train.loss),
      `${format.number(train.steps_per_second)} steps/s`,
    ],
  );
}

/** The best may have been pruned from the list, but is kept in a file of its own. */
function checkpointsCard(job, checkpoints) {
  const shown = checkpoints.slice(-CHECKPOINTS_SHOWN).reverse();
  const hasLost = job.parent && job.done && !shown.length; // its sweep has removed its weights
  if (job.best && !hasLost && !shown.some(({ step }) => step === job.best.step))
    shown.push({ step: job.best.step, name: "best" });
  const model = job.spec?.model;
  const isPretrained = model ? model.pretrained : job.spec?.checkpoints;
  const cells = ({ step, bytes, name = step }) => {
    const exporter = (kind) => () =>
      api.download(api.jobPath(job.id, "export"), { format: kind, checkpoint: name });
    return [
      [format.count(step), step === job.best?.step && [" ", badge("best")]],
      format.bytes(bytes),
      h(
        "div.actions",
        button("Checkpoint", () => api.download(api.jobPath(job.id, "checkpoints", name))),
        button("Safetensors", exporter("safetensors")),
        button("ONNX", exporter("onnx")),
        isPretrained && button("Hugging Face", exporter("huggingface")),
        model?.tune === "lora" && button("Adapter", exporter("peft")),
      ),
    ];
  };
  return card(
    "Checkpoints",
    shown.length
      ? table(
          [
            ["Step", "when"],
            ["Size", "number.wide"],
            ["Download", "number"],
          ],
          shown.map(cells),
          shown.map(({ step }) => step),
        )
      : h("p.muted", hasLost ? "A sweep keeps only its best trial's." : "None has been saved."),
  );
}

function drawCurves(curves, job, rows, checkpoints, events) {
  const splits = [...pointsBySplit(rows)].sort(([a], [b]) => a.localeCompare(b));
  const offset = splits[0]?.[0] === "train" ? 0 : 1;
  curves.show(
    splits.map(([label, metrics], at) => ({ label, metrics, colorIndex: at + offset })),
    [
      ...checkpoints.map(({ step }) => ({ step, kind: "checkpoint" })),
      ...(job.best ? [{ step: job.best.step, kind: "best" }] : []),
      ...events.marks(),
    ],
  );
}

export function showJob(root, { argument: id, signal, canWrite }) {
  const curves = new Curves(signal);
  const events = new EventLog();
  const samples = new Samples();
  const board = new SweepBoard(signal);
  const [top, middle, spec] = [h("div.view"), h("div.pair"), h("pre")];
  const refreshNow = api.poll(signal, refresh, parts.failView(root));
  let drawn; // the version of the job and its events that the curves and tables show

  async function refresh() {
    const job = await api.get(api.jobPath(id));
    if (signal.aborted) return true;
    document.title = `${format.nameOf(job)} · traind`;
    if (!top.isConnected) {
      spec.textContent = JSON.stringify(job.spec, null, 2);
      curves.element.hidden = isScorer(job);
      const plots = parts.isSweep(job) ? board.element : curves.element;
      const specCard = h("details.card", h("summary", "Spec"), spec);
      root.append(top, plots, samples.element, middle, specCard);
    }
    update(
      top,
      heading(job, canWrite && !job.done && controls(job, refreshNow)),
      job.error && parts.problem(job.error),
      parts.warnings(job.warnings),
      summary(job),
      breakdown(job),
    );

    const version = JSON.stringify([await events.read(id), job.state, job.best]);
    if (parts.isSweep(job)) await board.refresh(job, signal);
    if (version === drawn) return job.done;
    const isSaved = savesCheckpoints(job) && (job.best || !parts.isSweep(job));
    const [rows, checkpoints] = await Promise.all([
      api.get(api.jobPath(id, "metrics"), { max_points: MOST_POINTS }),
      isSaved ? api.rows(api.jobPath(id, "checkpoints")) : [],
    ]);
    if (signal.aborted) return true;
    drawCurves(curves, job, rows.data, checkpoints, events);
    samples.show(job, events.sampled());
    update(
      middle,
      h(
        "div.view",
        savesCheckpoints(job) && checkpointsCard(job, checkpoints),
        parts.isEvaluator(job) && events.record(job),
      ),
      events.log(),
    );
    drawn = version;
    return job.done;
  }
}
