// Uploading a table, and reading its header to offer the columns as targets. Only the daemon
// parses the whole file.

import * as api from "./api.js";

/** Uploads `file` under a name that no other upload has, and returns the upload. */
export async function upload(file) {
  const taken = new Set((await api.rows("v1/uploads")).map(({ name }) => name));
  const wanted = file.name
    .replace(/[^\w.-]+/g, "_")
    .slice(-190)
    .replace(/^\./, "_");
  let name = wanted;
  for (let copy = 2; taken.has(name); copy++) name = wanted.replace(/\.|$/, `-${copy}$&`);
  return api.send("PUT", `v1/uploads/${name}`, { body: file });
}

async function firstLine(file) {
  const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  const magic = (first << 8) | second;
  let stream = file.stream();
  if (magic === 0x1f8b) stream = stream.pipeThrough(new DecompressionStream("gzip"));
  const encoding = { 0xfffe: "utf-16le", 0xfeff: "utf-16be" }[magic] ?? "utf-8";
  const reader = stream.pipeThrough(new TextDecoderStream(encoding)).getReader();
  const header = /^(?:sep=.)?[\r\n]*((?:"[^"]*"|[^"\r\n])+)[\r\n]/;
  let text = "";
  while (text.length < 1 << 20 && !/\S[\r\n]+\S.*[\r\n]/.test(text)) {
    const { value, done } = await reader.read();
    if (done) break;
    text += value;
  }
  await reader.cancel();
  return header.exec(`${text}\n`)?.[1] ?? "";
}

/** The names in a CSV file's header, split by the delimiter that gives the most. */
export async function columnNames(file) {
  if (/\.(parquet|parq|pq|xls[xm]|jsonl?|ndjson)(\.gz)?$/i.test(file.name)) return [];
  const line = await firstLine(file).catch(() => "");
  const split = (delimiter) => line.match(new RegExp(`(?:"[^"]*"|[^"${delimiter}])+`, "g")) ?? [];
  const cells = [",", ";", "\t", "|"]
    .map(split)
    .reduce((most, next) => (next.length > most.length ? next : most));
  return cells
    .map((cell) =>
      cell
        .trim()
        .replace(/^"(.*)"$/s, "$1")
        .replaceAll('""', '"')
        .trim(),
    )
    .filter(Boolean);
}
