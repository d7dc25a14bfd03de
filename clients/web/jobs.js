// The table of jobs. The daemon filters by state; names, ids and labels are searched here.
// Trials are left to the view of their sweep.

import * as api from "./api.js";
import { MOST_COMPARED } from "./compare.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import { badge, jobLink, labels, progress, reason, report, table } from "./parts.js";
import { mainScores, scoresOf } from "./scores.js";

const PAGE_ROWS = 50;
const STATES = ["running", "queued", "paused", "succeeded", "failed", "cancelled"];
const COLUMNS = [
  "Job",
  "State",
  ["Progress", "progress"],
  ["Time left", "number.wide"],
  ["Train loss", "number.wide"],
  ["Score", "number.wide"],
  ["Submitted", "number.wide"],
];

const selected = new Set(); // ids; it outlives the view

function matches(job, search) {
  const tags = Object.entries(job.labels).map((pair) => pair.join("="));
  return [job.id, job.name ?? "", ...tags].some((text) => text.toLowerCase().includes(search));
}

/** A page starts at a cursor and a number of jobs to skip from there. */
async function readPage({ after, skip }, state, search) {
  const jobs = [];
  for (;;) {
    const limit = search ? 1000 : PAGE_ROWS;
    const page = await api.get("v1/jobs", { after, state, limit, parent: "none" });
    for (let at = skip; at < page.data.length; at++) {
      if (!matches(page.data[at], search)) continue;
      if (jobs.length === PAGE_ROWS) return { jobs, next: { after, skip: at } };
      jobs.push(page.data[at]);
    }
    if (!page.has_more) return { jobs, next: null };
    [after, skip] = [page.next, 0];
    if (jobs.length === PAGE_ROWS && !search) return { jobs, next: { after, skip } };
  }
}

function score(job) {
  const scores = scoresOf(job);
  const [name, value] = mainScores(scores)[0] ?? [];
  const step = scores.step === null ? "" : ` at step ${format.count(scores.step)}`;
  return [format.number(value), h("small", name && name + step)];
}

function cells(job, redraw) {
  const checked = selected.has(job.id);
  const onchange = () => {
    if (!selected.delete(job.id)) selected.add(job.id);
    redraw();
  };
  const disabled = !checked && selected.size >= MOST_COMPARED;
  return [
    h("input", {
      type: "checkbox",
      checked,
      disabled,
      onchange,
      "aria-label": `Compare ${format.nameOf(job)}`,
    }),
    [jobLink(job), h("small", h("code", job.id), labels(job))],
    [badge(job.state), h("small", reason(job))],
    progress(job),
    format.duration(job.state === "running" ? job.eta_seconds : null),
    format.number(job.metrics.train?.loss),
    score(job),
    h("span.muted", format.time(job.created_at)),
  ];
}

function emptyList(filtered, canWrite) {
  if (filtered) return h("div.empty", h("h2", "No job matches"));
  return h(
    "div.empty",
    h("h2", "No jobs yet"),
    h("p.muted", "Jobs show here as soon as they are submitted."),
    canWrite && h("a.button.primary", { href: "#/new" }, "Submit the first"),
  );
}

export function showJobs(root, { query, signal, canWrite }) {
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    title: "By name, id or label",
    "aria-label": "Search",
    oninput: filter,
  });
  const state = h(
    "select",
    { "aria-label": "State", onchange: filter },
    h("option", { value: "" }, "All states"),
    STATES.map((name) => h("option", name)),
  );
  const [actions, list, pager] = [h("div.actions"), h("div.card.jobs"), h("div.pager")];
  search.value = query.get("search") ?? "";
  state.value = STATES.includes(query.get("state")) ? query.get("state") : "";
  root.append(h("div.title", h("h1", "Jobs"), search, state, actions), list, pager);

  let pageStarts = [{ skip: 0 }]; // where each page up to this one starts
  let page = { jobs: [], next: null };
  const refreshNow = api.poll(signal, refresh, report);

  async function refresh() {
    const requested = pageStarts;
    const text = search.value.trim().toLowerCase();
    const result = await readPage(pageStarts.at(-1), state.value, text);
    if (requested !== pageStarts) return;
    page = result;
    draw();
  }

  function turnPage(starts) {
    pageStarts = starts;
    page = { ...page, next: null };
    refreshNow();
  }

  function filter() {
    history.replaceState(
      null,
      "",
      `#/?${new URLSearchParams({ search: search.value, state: state.value })}`,
    );
    turnPage([{ skip: 0 }]);
  }

  function draw() {
    const { jobs, next } = page;
    const first = (pageStarts.length - 1) * PAGE_ROWS;
    const compare = () => (location.hash = `#/compare/${[...selected].join(",")}`);
    const clear = () => {
      selected.clear();
      draw();
    };
    update(
      actions,
      selected.size > 0 && h("button.quiet", { "data-key": "clear", onclick: clear }, "Clear"),
      h(
        "button",
        { disabled: selected.size < 2, onclick: compare, title: "Tick two or more jobs" },
        selected.size ? `Compare ${selected.size}` : "Compare",
      ),
    );
    update(
      list,
      jobs.length
        ? table(
            [[h("span.unseen", "Compare"), "pick"], ...COLUMNS],
            jobs.map((job) => cells(job, draw)),
            jobs.map((job) => job.id),
          )
        : emptyList(search.value || state.value || first, canWrite),
    );
    update(
      pager,
      (next || first > 0) && [
        h("span.muted", `${format.count(first + 1)}–${format.count(first + jobs.length)}`),
        h(
          "button",
          {
            disabled: !first,
            onclick: () => pageStarts.length > 1 && turnPage(pageStarts.slice(0, -1)),
          },
          "Newer",
        ),
        h(
          "button",
          { disabled: !next, onclick: () => page.next && turnPage([...pageStarts, page.next]) },
          "Older",
        ),
      ],
    );
  }
}
