// Numbers, sizes and times as people read them. What is unknown is a dash.

const known = (format) => (value) => (value === null || value === undefined ? "–" : format(value));

export const count = known((value) => value.toLocaleString("en-US"));

export const number = known((value) => {
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  return size >= 1000 ? count(Math.round(value)) : String(Number(value.toPrecision(4)));
});

export const bytes = known((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${Number((value / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = known((value) => {
  const seconds = Math.round(Math.max(value, 0));
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${count(days)} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
});

const clock = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

export const time = known((seconds) => clock.format(seconds * 1000));

export const words = (code) => code.replaceAll("_", " ");

export const metrics = (values) =>
  Object.entries(values ?? {})
    .map(([name, value]) => `${words(name)} ${number(value)}`)
    .join(" · ");

/** A value of a spec's key, exactly. */
export const value = (given) => (typeof given === "string" ? given : JSON.stringify(given));

export const nameOf = (job) => job.name || job.id;
