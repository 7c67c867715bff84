// The jobs, and questions about them. A job is known by its row in the columns of `jobs`.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { jobs, causes } = data;
const allRows = jobs.job.map((_, row) => row);
// A replay that ran on several devices has a row for each part. The first stands for the job.
const jobOf = (row) => data.partOf[row] ?? row;
const jobRows = allRows.filter((row) => jobOf(row) === row);
const lastTime = allRows.reduce((last, row) => Math.max(last, jobs.end[row], jobs.done[row]), 1000);

// Shows as escapes the characters that would hide text or reorder it.
function printable(text) {
  return text.replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu, (character) =>
    character === "\n" ? "\\n" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

const labels = data.labels.map((label) => printable(label ?? ""));
const text = (field, row) => labels[jobs[field][row]];
const lines = (field, row) => (data.labels[jobs[field][row]] ?? "").split("\n").map(printable).join("\n");
const outcomes = allRows.map((row) => text("event", row).slice("job.".length));
const isSpan = (row) => text("kind", row) === "span";
const isSampled = (row) => data.sampledRuns.includes(jobs.run[row]);
const byStart = (a, b) => jobs.start[a] - jobs.start[b];
const title = (row) => `#${jobs.job[row]} ${text("name", row)}`;
const latency = (row) => jobs.done[row] - jobs.queued[row];
const numeral = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${numeral(count)} ${noun}${count === 1 ? "" : "s"}`;

const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
const unitFor = (ns) => UNITS.find(([scale]) => ns >= scale) ?? UNITS.at(-1);

function duration(ns) {
  const [scale, unit] = unitFor(ns);
  return ns < 1 ? "0" : `${Number((ns / scale).toPrecision(3))}\u00a0${unit}`;
}

// The parts of a job's life in nanoseconds, from the call until the host saw it finish.
function phases(row) {
  const parts = causes.map((cause) => [cause, Math.max(0, jobs[cause][row] * 1e3)]);
  if (!jobs.ran[row]) return parts;
  const rest = Math.max(0, jobs.done[row] - jobs.end[row]);
  return [...parts, ["running", jobs.running[row] * 1e3], [row in data.partOf ? "elsewhere" : "noticing", rest]];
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

const overlap = (row, from, to) => Math.min(jobs.end[row], to) - Math.max(jobs.start[row], from);

// Those of `rows` that ran between two times, as [row, nanoseconds], longest first.
function during(rows, from, to) {
  const parts = rows.map((row) => [row, overlap(row, from, to)]);
  return parts.filter(([row, ns]) => jobs.ran[row] && ns > 0).sort((a, b) => b[1] - a[1]);
}

// For how long none of `rows`, which are in order of their starts, ran between two times.
function uncovered(rows, from, to) {
  let free = Math.max(0, to - from);
  for (const row of rows) {
    free -= Math.max(0, overlap(row, from, to));
    from = Math.max(from, jobs.end[row]);
  }
  return free;
}

// What went on while a job waited for its turn on a device's queue: the jobs that held the queue,
// the host's spans, and how long the queue ran nothing before the job was sent and after.
function turnOf(row) {
  const to = jobs.start[row], from = Math.max(jobs.queued[row], to - jobs.turn[row] * 1e3);
  const sent = Math.max(from, Math.min(jobs.sent[row], to));
  const alike = (...fields) => (other) => fields.every((by) => jobs[by][other] === jobs[by][row]);
  const others = allRows.filter(alike("run")).filter((other) => other !== row && jobs.ran[other]);
  const queue = others.filter(alike("device", "queue")).sort(byStart);
  return {
    ahead: during(queue, from, to),
    spans: during(others.filter(isSpan), from, to),
    unsent: uncovered(queue, from, sent),
    unstarted: uncovered(queue, sent, to),
  };
}
