// What is in view: a stretch of time, the selected job and the search's matches.

const SHORTEST_VIEW = 200; // nanoseconds
const MARGIN = lastTime * 0.02; // on each side of the whole log

const view = {
  from: -MARGIN,
  to: lastTime + MARGIN,
  width: 0, // in pixels, with the gutter
  gutter: 0, // for the tracks' names
  selected: -1,
  related: [], // the selected job's dependencies, as [from, to]
  query: "",
  matches: null, // rows, or null with no query
  matched: null, // the same, as a flag for each row
};

const pixelsPerNs = () => (view.width - view.gutter) / (view.to - view.from);
const xOf = (time) => view.gutter + (time - view.from) * pixelsPerNs();
const timeAt = (x) => view.from + (x - view.gutter) / pixelsPerNs();
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

function show(from, to) {
  const length = clamp(to - from, SHORTEST_VIEW, lastTime + 2 * MARGIN);
  view.from = clamp((from + to - length) / 2, -MARGIN, lastTime + MARGIN - length);
  view.to = view.from + length;
}

// The time that a zoom holds still: one in the selected job if any of it shows, else the middle.
function pivot() {
  const row = view.selected;
  const from = Math.max(view.from, jobs.start[row]), to = Math.min(view.to, jobs.end[row]);
  return row >= 0 && from <= to ? (from + to) / 2 : (view.from + view.to) / 2;
}

function zoom(factor, about = pivot()) {
  factor = Math.max(factor, SHORTEST_VIEW / (view.to - view.from));
  show(about - (about - view.from) * factor, about + (view.to - about) * factor);
}

const pan = (pixels) => show(view.from + pixels / pixelsPerNs(), view.to + pixels / pixelsPerNs());

// Shows the whole lives of some jobs.
function frame(rows) {
  const from = rows.reduce((time, row) => Math.min(time, jobs.queued[row], jobs.start[row]), Infinity);
  const to = rows.reduce((time, row) => Math.max(time, jobs.end[row], jobs.done[row]), 0);
  show(from - (to - from) * 0.15, to + (to - from) * 0.15);
}
