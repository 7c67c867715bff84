// The jobs, and questions about them. A job is known by its row in the columns of `jobs`.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { jobs, causes } = data;
const allRows = jobs.job.map((_, row) => row);
const lastTime = allRows.reduce((last, row) => Math.max(last, jobs.end[row], jobs.done[row]), 1000);

// Shows as escapes the characters that would hide text or reorder it.
function printable(text) {
  return text.replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu, (character) =>
    character === "\n" ? "\\n" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

const labels = data.labels.map((label) => printable(label ?? ""));
const text = (field, row) => labels[jobs[field][row]];
const outcome = (row) => text("event", row).slice("job.".length);
const title = (row) => `#${jobs.job[row]} ${text("name", row)}`;
const latency = (row) => jobs.done[row] - jobs.queued[row];
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
const unitFor = (ns) => UNITS.find(([scale]) => ns >= scale) ?? UNITS.at(-1);

function duration(ns) {
  const [scale, unit] = unitFor(ns);
  return ns < 1 ? "0" : `${Number((ns / scale).toPrecision(3))} ${unit}`;
}

// The parts of a job's life in nanoseconds, from the call until the host saw it finish.
function phases(row) {
  const parts = causes.map((cause) => [cause, Math.max(0, jobs[cause][row] * 1e3)]);
  if (!jobs.ran[row]) return parts;
  const noticing = Math.max(0, jobs.done[row] - jobs.end[row]);
  return [...parts, ["running", jobs.running[row] * 1e3], ["noticing", noticing]];
}

const afterOf = (column, row) => column.slice(data.afterAt[row], data.afterAt[row + 1]);

// What a job had to follow, the last to end first.
function producers(row) {
  const rows = afterOf(data.afterRows, row).filter((other) => other >= 0);
  return rows.sort((a, b) => jobs.end[b] - jobs.end[a]);
}

function absentProducers(row) {
  const rows = afterOf(data.afterRows, row);
  return afterOf(data.afterIds, row).filter((_, index) => rows[index] < 0);
}

const followers = (row) => allRows.filter((other) => afterOf(data.afterRows, other).includes(row));

// The other jobs that held this one's queue while it waited, as [row, nanoseconds], longest first.
function aheadOf(row) {
  const own = new Set([row, ...producers(row)]);
  const overlap = (other) =>
    Math.min(jobs.end[other], jobs.start[row]) - Math.max(jobs.start[other], jobs.queued[row]);
  return allRows
    .filter((other) => jobs.ran[other] && !own.has(other) && overlap(other) > 0)
    .filter((other) => ["run", "device", "queue"].every((by) => jobs[by][other] === jobs[by][row]))
    .map((other) => [other, overlap(other)])
    .sort((a, b) => b[1] - a[1]);
}

// The rows that match, in order of time. "#7" is an id, and "key=value" a whole bound value if
// the key exists. Anything else is looked for, in any case, within names, errors, workers and
// bound values.
function search(query) {
  const needle = query.toLowerCase();
  const holds = (haystack) => haystack.toLowerCase().includes(needle);
  const isKey = data.bound.some((pairs) => pairs.some(([key]) => query.startsWith(`${key}=`)));
  const inBound = data.bound.map((pairs) =>
    pairs.some(([key, value]) => (isKey ? `${key}=${value}` === query : holds(value))));
  const inLabel = labels.map((label, code) => holds(label) || holds(data.labels[code] ?? ""));
  const inOutcome = (row) => outcome(row) === needle;
  const matches = (row) =>
    inBound[jobs.bound[row]] || `#${jobs.job[row]}` === query || inOutcome(row) ||
    ["name", "kind", "error", "cause", "worker"].some((field) => inLabel[jobs[field][row]]);
  return allRows.filter(matches).sort((a, b) => jobs.start[a] - jobs.start[b]);
}
