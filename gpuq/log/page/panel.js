// The side panel. Text from the log reaches the page only as text nodes.

const LISTED = 8, MATCHES_LISTED = 200;
const PHASE_NAMES = {
  dependency: "a dependency",
  turn: "its turn",
  pipeline: "its pipeline",
  memory: "memory",
  running: "running",
  noticing: "until the host saw it",
};

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function tinted(className, phase) {
  const made = element("span", className);
  made.style.background = `var(--${phase})`;
  return made;
}

const note = (words) => element("p", "note", words);
const phaseName = (phase) => element("span", "", tinted("swatch", phase), PHASE_NAMES[phase]);
const pair = (left, right, tag = "div") =>
  element(tag, "row", element("span", "", left), element("span", "", right));

// What a click does is in its `data-` attribute, which controls.js acts on.
function jobLink(row, figure = duration(latency(row))) {
  const link = pair(title(row), figure, "button");
  link.dataset.row = row;
  return link;
}

function boundLink([key, value]) {
  const link = pair(printable(key), printable(value), "button");
  link.dataset.query = `${key}=${value}`;
  link.title = "Find the jobs with this value";
  return link;
}

function section(id, heading, items, render, most = LISTED) {
  if (!items.length) return "";
  const rest = items.length > most ? note(`and ${(items.length - most).toLocaleString("en")} more`) : "";
  const rendered = items.slice(0, most).map((item) => render(item));
  return Object.assign(element("section", "", element("h3", "", heading), ...rendered, rest), { id });
}

function fill(...children) {
  byId("panel").replaceChildren(...children);
  byId("panel").scrollTop = 0;
}

function showOverview() {
  const slowest = allRows.filter((row) => text("kind", row) !== "synchronize");
  slowest.sort((a, b) => latency(b) - latency(a));
  const unfinished = allRows.filter((row) => outcomes[row] !== "done");
  const keys = [
    ["zoom", "wheel, W and S"], ["pan", "drag, A and D"], ["scroll", "wheel over the names"],
    ["frame a job", "double click, F"], ["search", "/, then Enter"], ["go back", "Esc"],
  ];
  fill(
    element("h2", "", counted(allRows.length, "job")),
    note("Click a job to see what it waited for."),
    data.omissions && element("p", "error", data.omissions),
    section("failures", "Failed or cancelled", unfinished, (row) => jobLink(row, outcomes[row])),
    section("slowest", "Slowest, from call to finish", slowest.slice(0, LISTED), jobLink),
    section("keys", "Controls", keys, ([action, how]) => pair(action, how)),
  );
}

function showMatches(rows) {
  fill(
    element("h2", "", `${counted(rows.length, "job")} found`),
    note(rows.length ? "Enter steps through them." : "Try part of a name or value, key=value, or #id."),
    section("matches", "From call to finish", rows, jobLink, MATCHES_LISTED),
  );
}

function timeSplit(row) {
  const parts = phases(row), total = parts.reduce((sum, [, length]) => sum + length, 0);
  const bar = element("div", "bar");
  for (const [phase, length] of parts) {
    bar.appendChild(tinted("", phase)).style.width = `${(100 * length) / (total || 1)}%`;
  }
  const heading = `${duration(latency(row))} from call to finish`;
  const made = section("phases", heading, parts, ([phase, ns]) => pair(phaseName(phase), duration(ns)));
  made.firstChild.after(bar);
  return made;
}

function showJob(row, before, after) {
  const facts = [
    ["called at", new Date(jobs.queued_at[row] * 1e3).toISOString()],
    ["stream", `${jobs.stream[row]}, ${text("priority", row)} priority`],
    jobs.batch[row] >= 0 && ["batch", `${jobs.batch[row]}`],
    jobs.bytes[row] > 0 && ["bytes", jobs.bytes[row].toLocaleString("en")],
    jobs.worker[row] > 0 && ["worker", text("worker", row)],
    ["run", text("run", row)],
  ];
  const errors = [["error", ""], ["cause", "Caused by "]].filter(([field]) => jobs[field][row]);
  const ranFor = (other) =>
    jobLink(other, outcomes[other] === "done" ? `ran ${duration(jobs.running[other] * 1e3)}` : outcomes[other]);
  const ahead = jobs.turn[row] > 0 && text("queue", row) !== "host" ? aheadOf(row) : [];
  fill(
    element("h2", "", title(row)),
    note(`${text("kind", row)} on device ${jobs.device[row]}, ${text("queue", row)}: ${outcomes[row]}`),
    ...errors.map(([field, lead]) => element("p", "error", lead + text(field, row))),
    timeSplit(row),
    section("producers", "Had to follow", before, ranFor, MATCHES_LISTED),
    section("absent", "Had to follow, not in the log", absentProducers(row), (id) => note(`#${id}`)),
    section("ahead", "On its queue while it waited", ahead, ([other, ns]) => jobLink(other, duration(ns)), 4),
    section("bound", "Bound at the call", data.bound[jobs.bound[row]], boundLink, Infinity),
    section("followers", "Followed by", after, ranFor),
    section("facts", "Details", facts.filter(Boolean), ([name, value]) => pair(name, value)),
  );
}
