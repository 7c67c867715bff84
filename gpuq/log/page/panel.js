// The side panel: the overview, a search's matches, or one job.

const PHASE_NAMES = {
  dependency: "a dependency",
  turn: "its turn",
  pipeline: "its pipeline",
  memory: "memory",
  running: "running",
  noticing: "until the host saw it",
  elsewhere: "the rest of the replay",
};
const CONTROLS = [
  ["see why a job waited", "click"], ["zoom", "wheel, W and S"], ["pan", "drag, A and D"],
  ["scroll", "wheel over the names"], ["frame a job", "double click, F"],
  ["search", "/, then Enter"], ["close", "Esc"],
];
const UNUSED_QUEUE = {
  unsent: "The host had not yet sent the job: batches go late if other code holds the event loop or the GIL.",
  unstarted: "The job was on its way: the host was recording its batch, or another queue or process held the device.",
};
const NOTABLE = 0.1; // the share of a wait that is worth a sentence

const phaseName = (phase) => element("span", "", tinted("swatch", phase), PHASE_NAMES[phase]);
const outcomeOf = (row) => element("span", outcomes[row], outcomes[row]);
const timedLink = ([row, ns]) => jobLink(row, duration(ns));

function fill(...children) {
  byId("panel").replaceChildren(...children);
  byId("panel").scrollTop = 0;
}

// Whose job it was, and where, since ids repeat from one worker to the next.
function ownerOf(row) {
  const fields = ["tenant", "worker"].filter((field) => jobs[field][row]);
  const values = data.bound[jobs.bound[row]].map(([key, value]) => printable(`${key}=${value.slice(0, 60)}`));
  return [...values, ...fields.map((field) => `${field} ${text(field, row)}`)].join(", ");
}

function showOverview() {
  const totals = OUTCOMES.map((outcome) => [outcome, jobRows.filter((row) => outcomes[row] === outcome).length])
    .filter(([, count]) => count)
    .map(([outcome, count]) => queryLink(outcome, `link ${outcome}`, `${numeral(count)} ${outcome}`));
  const slow = ([row, alike, cause]) =>
    jobLink(row, duration(latency(row)), printable(cause), alike > 1 ? ` (${numeral(alike - 1)} more alike)` : "");
  fill(
    element("h2", "", counted(jobRows.length, "job")),
    Object.assign(element("p", "", ...totals.flatMap((link) => [", ", link]).slice(1)), { id: "totals" }),
    data.omissions && prose("error", data.omissions),
    section("verdict", "Where the time went", ...data.findings.map((words) => prose("", words))),
    section("failures", "Failed or cancelled, first causes first", ...list(data.failures, failureGroup)),
    section("slowest", "The slowest job of each cause", ...data.slowest.map(slow)),
    section("keys", "Controls", ...CONTROLS.map((each) => pair(...each))),
  );
}

function failureGroup(rows) {
  const [first] = rows, count = `${numeral(rows.length)} ${outcomes[first]}`;
  const why = jobs.cause[first] ? `, because of ${lines("cause", first)}` : `: ${lines("error", first)}`;
  const link = (row) => jobLink(row, outcomeOf(row), ownerOf(row));
  return element("div", "", element("p", `error ${outcomes[first]}`, count + why), ...list(rows, link, 2));
}

function showMatches(rows) {
  const link = (row) => jobLink(row, duration(latency(row)), outcomeOf(row), ownerOf(row) && `, ${ownerOf(row)}`);
  fill(
    element("h2", "", `${counted(rows.length, "job")} found`),
    note(rows.length ? "Enter steps through them." : "Try part of a name or value, key: value, device 0, or #id."),
    section("matches", "From call to finish", ...list(rows, link, PAGE)),
  );
}

function timeSplit(row) {
  const parts = phases(row), total = parts.reduce((sum, [, length]) => sum + length, 0);
  const bar = element("div", "bar");
  for (const [phase, length] of parts) {
    bar.appendChild(tinted("", phase)).style.width = `${(100 * length) / (total || 1)}%`;
  }
  const figures = parts.map(([phase, ns]) => figure(phaseName(phase), duration(ns)));
  return section("phases", `${duration(latency(row))} from call to finish`, bar, ...figures);
}

// Why a job waited for its turn.
function turnSections(row) {
  if (!jobs.ran[row] || !(jobs.turn[row] > 0) || text("queue", row) === "host") return [];
  const { ahead, spans, unsent, unstarted } = turnOf(row);
  const gaps = Object.entries({ unsent, unstarted }).filter(([, ns]) => ns > jobs.turn[row] * 1e3 * NOTABLE);
  const reasons = isSampled(row)
    ? ["This log is a sample, so jobs that it left out may have held the queue."]
    : gaps.map(([why, ns]) => `Its queue ran nothing for ${duration(ns)} of that wait. ${UNUSED_QUEUE[why]}`);
  return [
    section("turn", "Its turn", ...reasons.map((words) => element("p", "aside", words))),
    section("ahead", "On its queue while it waited its turn", ...list(ahead, timedLink, 4)),
    section("spans", "Host work meanwhile", ...list(spans, timedLink, 4)),
  ];
}

function factsOf(row) {
  const facts = [
    ["called at", new Date(jobs.queued_at[row] * 1e3).toISOString()],
    ["stream", `${jobs.stream[row]}, ${text("priority", row)} priority`],
    jobs.batch[row] >= 0 && ["batch", `${jobs.batch[row]}`],
    jobs.steps[row] >= 0 && ["steps", numeral(jobs.steps[row])],
    jobs.bytes[row] > 0 && ["bytes", numeral(jobs.bytes[row])],
    jobs.sample[row] < 1 && ["sampled", `1 in ${Number((1 / jobs.sample[row]).toPrecision(3))}`],
    ...["tenant", "worker", "run"].map((field) => jobs[field][row] > 0 && [field, text(field, row)]),
  ];
  return facts.filter(Boolean).map((fact) => pair(...fact));
}

function showJob(row, before, after) {
  const errors = [["error", ""], ["cause", "Caused by "]].filter(([field]) => jobs[field][row]);
  const ranFor = (other) =>
    jobLink(other, outcomes[other] === "done" ? `ran ${duration(jobs.running[other] * 1e3)}` : outcomeOf(other));
  const boundLink = ([key, value]) =>
    queryLink(pairQuery(key, value), "row", ...cells(printable(key), printable(value)));
  const where = isSpan(row) ? "host work" : `${text("kind", row)} on device ${jobs.device[row]}, ${text("queue", row)}`;
  fill(
    element("h2", "", title(row)),
    element("p", "note", `${where}: `, outcomeOf(row)),
    ...errors.map(([field, lead]) => element("p", `error ${outcomes[row]}`, lead + lines(field, row))),
    isSpan(row) ? figure("took", duration(latency(row))) : timeSplit(row),
    section("producers", "Had to follow", ...list(before, ranFor)),
    section("absent", "Had to follow, not in the log", ...list(absentProducers(row), (id) => note(`#${id}`))),
    ...turnSections(row),
    section("bound", "Bound at the call", ...list(data.bound[jobs.bound[row]], boundLink, PAGE)),
    section("followers", "Followed by", ...list(after, ranFor)),
    section("facts", "Details", ...factsOf(row)),
  );
}
