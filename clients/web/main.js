// The frame: signing in, the top bar, and choosing the view from the URL's fragment.

import * as api from "./api.js";
import { showComparison } from "./compare.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import { showJob } from "./job.js";
import { showJobs } from "./jobs.js";
import { showModels } from "./models.js";
import { problem, report } from "./parts.js";
import { showReport } from "./report.js";
import { showSubmit } from "./submit.js";

const views = {
  jobs: showJob,
  report: showReport,
  compare: showComparison,
  models: showModels,
  new: showSubmit,
};
const main = document.getElementById("view");
const settings = await api.get("web/settings.json");

let info = null; // of /v1/info, once signed in
let reachable = true;
let view = new AbortController();
let session = new AbortController();

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("traind.theme", dataset.theme);
  dispatchEvent(new Event("themechange"));
}

function followSystemTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  dark.onchange = () => {
    document.documentElement.dataset.theme =
      localStorage.getItem("traind.theme") ?? (dark.matches ? "dark" : "light");
    dispatchEvent(new Event("themechange"));
  };
  dark.onchange();
}

function drawTop() {
  const submitting = location.hash === "#/new";
  const atModels = location.hash === "#/models";
  const link = (href, text, current) => h("a", { href, "aria-current": current && "page" }, text);
  const usage = () =>
    `${info.threads_in_use} / ${info.threads} threads · ` +
    `${format.bytes(info.memory_bytes_in_use)} / ${format.bytes(info.memory_bytes)}`;
  update(
    document.getElementById("top"),
    h(
      "a.brand",
      { href: "#/", title: info?.version },
      h("img", { src: "web/icon.svg", alt: "" }),
      "traind",
    ),
    h(
      "nav",
      info && [
        link("#/", "Jobs", !submitting && !atModels),
        link("#/models", "Models", atModels),
        info.access === "full" && link("#/new", "New job", submitting),
      ],
    ),
    h(
      "div.status",
      !reachable && h("span.badge.failed", "daemon unreachable"),
      reachable && info && h("span.usage", usage()),
      info?.access === "read" && h("span.badge", "read-only"),
    ),
    h("button.quiet", { onclick: switchTheme }, "Theme"),
    info && settings.needs_token && h("button.quiet", { onclick: signOut }, "Sign out"),
  );
}

/** Ends the view that is shown, and returns the element for the next. */
function clearView() {
  view.abort();
  view = new AbortController();
  report(null);
  drawTop();
  document.title = "traind";
  const root = h("div.view");
  main.replaceChildren(root);
  return root;
}

function route() {
  if (!info) return;
  const [path, query] = location.hash.slice(2).split("?");
  const [name, argument = ""] = path.split("/");
  const show = Object.hasOwn(views, name) ? views[name] : showJobs;
  show(clearView(), {
    argument,
    query: new URLSearchParams(query),
    signal: view.signal,
    canWrite: info.access === "full",
    examples: settings.examples,
  });
  main.focus({ preventScroll: true });
}

function showSignIn(error) {
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    api.setToken(token.value.trim());
    signIn();
  };
  clearView().append(
    h(
      "form.card.sign-in",
      { onsubmit },
      h("h1", "Sign in"),
      h(
        "p.muted",
        "Paste the file ",
        h("code", "token"),
        " from the daemon's state folder, or ",
        h("code", "token.readonly"),
        " to only look. It is kept until this tab closes.",
      ),
      h("label.field", "Token", token),
      error && problem(error),
      h("button.primary", "Sign in"),
    ),
  );
  token.focus();
}

async function signIn() {
  try {
    info = await api.get("v1/info");
  } catch (error) {
    if (error.status === 401) api.forgetToken();
    return showSignIn({ message: error.message });
  }
  session.abort();
  session = new AbortController();
  const { signal } = session;
  const refresh = async () => {
    const latest = await api.get("v1/info");
    if (!signal.aborted) info = latest;
    drawTop();
  };
  api.poll(signal, refresh, report);
  route();
}

function signOut() {
  session.abort();
  api.forgetToken();
  info = null;
  showSignIn();
}

api.connection.addEventListener("signedout", () => info && signOut());
for (const type of ["reachable", "unreachable"])
  api.connection.addEventListener(type, () => {
    reachable = type === "reachable";
    drawTop();
  });
addEventListener("hashchange", route);
followSystemTheme();
if (settings.needs_token && !api.hasToken()) showSignIn();
else signIn();
