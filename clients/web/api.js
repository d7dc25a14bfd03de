// Calls to the daemon. Paths are relative, so the page also works below a proxy's prefix.

const TOKEN = "traind.token";
const POLL_MS = 1000;

/** Sends "signedout" when the token is refused, and "reachable" or "unreachable" as calls end. */
export const connection = new EventTarget();

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

const failure = (message, fields) => Object.assign(new Error(message), fields);

export async function call(method, path, { query = {}, body, headers = {} } = {}) {
  const url = new URL(path, document.baseURI);
  for (const [name, value] of Object.entries(query))
    if (value !== undefined && value !== "") url.searchParams.set(name, value);
  const token = sessionStorage.getItem(TOKEN);
  if (token) headers.Authorization = `Bearer ${token}`;

  const response = await fetch(url, { method, body, headers }).catch(() => null);
  connection.dispatchEvent(new Event(response ? "reachable" : "unreachable"));
  if (!response) throw failure("The daemon does not answer.", { status: 0 });
  if (response.ok) return response;
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN))
    connection.dispatchEvent(new Event("signedout"));
  const { error } = await response.json().catch(() => ({}));
  throw failure(error?.message ?? `The answer was ${response.status}.`, {
    status: response.status,
    hint: error?.hint,
  });
}

export const send = async (method, path, options) => (await call(method, path, options)).json();
export const get = (path, query) => send("GET", path, { query });
export const jobPath = (id, ...rest) => ["v1/jobs", encodeURIComponent(id), ...rest].join("/");

/** Every page of a list from `after` on. */
export async function* pages(path, after) {
  for (let more = true; more; ) {
    const page = await get(path, { after, limit: 10000 });
    yield page;
    [after, more] = [page.next, page.has_more];
  }
}

export async function rows(path) {
  const all = [];
  for await (const page of pages(path)) all.push(...page.data);
  return all;
}

/** A link cannot carry the token, so the file passes through the page. */
export async function download(path, query) {
  const response = await call("GET", path, { query });
  const link = document.createElement("a");
  link.download = /filename="(.*)"/.exec(response.headers.get("Content-Disposition"))[1];
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Calls `refresh` again and again, never twice at once, until `signal` aborts or it returns true.
 * It pauses while the tab is hidden, and waits longer after a slow call. Returns a function that
 * makes the next call happen at once. */
export function poll(signal, refresh, onError) {
  let wake = () => {};
  let requested = false;
  const refreshNow = () => {
    requested = true;
    wake();
  };
  document.addEventListener("visibilitychange", refreshNow, { signal });
  (async () => {
    for (let first = true; !signal.aborted; first = false) {
      const began = performance.now();
      requested = false;
      try {
        if ((first || !document.hidden) && (await refresh())) return;
      } catch (error) {
        if (error.status !== 0 && !signal.aborted && onError(error)) return;
      }
      if (requested) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, POLL_MS + Math.min(4 * (performance.now() - began), 4 * POLL_MS));
      });
    }
  })();
  return refreshNow;
}
