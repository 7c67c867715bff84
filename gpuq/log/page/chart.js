// Draws the tracks. Only those in sight are visited, and no pixel of a lane is painted twice.

const GUTTER = 130, RULER = 26, HEADING = 24, LANE = 18, BAND = 5, PADDING = 3;
const MOST_LANES = 6; // a track with more has thinner ones
const MOST_ARROWS = 50;
const WAIT_ORDER = ["memory", "pipeline", "dependency", "turn"];
const FONT = "11px system-ui, sans-serif";
const NEAR = 4; // pixels by which a click may miss
const PALETTE = ["#6ea8fe", "#5fcf9b", "#f7a072", "#67cbe3", "#c5d35f", "#c79bf2", "#d9b38c", "#8fb8ad"];

const canvas = byId("chart"), scroller = byId("scroller"), pen = canvas.getContext("2d");
const view = { from: 0, to: lastTime, width: 0, height: 0, selected: -1, related: [], matched: null };
const theme = {};

// Each job's lane in its queue's track and in its stream's.
const queueLane = [], streamLane = [];
const tracks = [], headings = [];
let bottom = RULER;
for (const [section, name, isStream, rowsByLane] of data.tracks) {
  if (headings.at(-1)?.section !== section) {
    headings.push({ section, top: bottom });
    bottom += HEADING;
  }
  const height = LANE * Math.min(1, MOST_LANES / rowsByLane.length);
  const lanes = rowsByLane.map((rows, index) => ({ rows, height, top: bottom + PADDING + index * height }));
  for (const lane of lanes) {
    for (const row of lane.rows) (isStream ? streamLane : queueLane)[row] = lane;
  }
  const track = { name: printable(name), lanes, top: bottom };
  for (const lane of lanes) lane.track = track;
  if (isStream) track.waiting = rowsByLane.flat().sort((a, b) => jobs.start[a] - jobs.start[b]);
  track.bottom = bottom += lanes.length * height + 2 * PADDING + (isStream ? BAND : 0);
  tracks.push(track);
}
byId("extent").style.height = `${bottom}px`;

// The names that take the most time get colours that differ.
const nameTimes = new Map();
jobs.name.forEach((name, row) => nameTimes.set(name, (nameTimes.get(name) ?? 0) + jobs.running[row]));
const nameColors = new Map(
  [...nameTimes].sort((a, b) => b[1] - a[1]).map(([name], rank) => [name, PALETTE[rank % PALETTE.length]]));
const outcomes = allRows.map(outcome);
const colorOf = (row) => theme[outcomes[row]] ?? nameColors.get(jobs.name[row]);

const pixelsPerNs = () => (view.width - GUTTER) / (view.to - view.from);
const xOf = (time) => GUTTER + (time - view.from) * pixelsPerNs();
const timeAt = (x) => view.from + (x - GUTTER) / pixelsPerNs();
// A canvas has too little precision for shapes that reach far beyond it.
const clamped = (x) => Math.max(-view.width, Math.min(2 * view.width, x));

function resize() {
  const style = getComputedStyle(document.body);
  const colors = ["paper", "shade", "rule", "ink", "faint", "failed", "cancelled"];
  for (const name of [...colors, ...causes]) theme[name] = style.getPropertyValue(`--${name}`);
  view.width = Math.max(scroller.clientWidth, 2 * GUTTER);
  view.height = scroller.clientHeight;
  for (const side of ["width", "height"]) {
    canvas[side] = Math.round(view[side] * devicePixelRatio);
    canvas.style[side] = `${view[side]}px`;
  }
  draw();
}

let frame = 0;
function redraw() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    draw();
  });
}

function box(color, x, y, width, height) {
  pen.fillStyle = color;
  pen.fillRect(x, y, width, height);
}

function write(color, words, x, y, weight = "") {
  pen.fillStyle = color;
  pen.font = `${weight} ${FONT}`;
  pen.fillText(words, x, y);
}

function fitted(words, width) {
  pen.font = FONT;
  const fits = (part) => pen.measureText(part).width <= width;
  let part = words.slice(0, width / 3);
  if (part === words && fits(words)) return words;
  while (part && !fits(`${part}…`)) part = part.slice(0, part.length * 0.9);
  return `${part}…`;
}

function draw() {
  const scroll = scroller.scrollTop;
  const inSight = ({ top, bottom = top + HEADING }) => bottom > scroll && top < scroll + view.height;
  const shown = tracks.filter(inSight), marks = ticks();
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.textBaseline = "middle";
  box(theme.paper, 0, 0, view.width, view.height);
  for (const [x] of marks) box(theme.rule, x, 0, 1, view.height);

  pen.save();
  pen.translate(0, -scroll);
  for (const { section, top } of headings.filter(inSight)) {
    box(theme.shade, 0, top, view.width, HEADING);
    write(theme.ink, printable(section), 14, top + HEADING / 2, "bold");
  }
  shown.forEach(drawTrack);
  if (view.selected >= 0) drawSelection(view.selected);
  for (const track of shown) {
    box(theme.paper, 0, track.top, GUTTER, track.bottom - track.top);
    box(theme.rule, GUTTER - 1, track.top, 1, track.bottom - track.top);
    box(theme.rule, 0, track.bottom - 1, view.width, 1);
    write(theme.faint, track.name, 22, track.top + PADDING + LANE / 2);
  }
  pen.restore();

  box(theme.paper, 0, 0, view.width, RULER);
  box(theme.rule, 0, RULER - 1, view.width, 1);
  for (const [x, words] of marks) {
    box(theme.rule, x, 6, 1, RULER - 6);
    write(theme.faint, words, x + 5, RULER / 2);
  }
  byId("range").textContent = `${duration(view.to - view.from)} in view`;
}

// Round times about 110 pixels apart or more, as [x, words].
function ticks() {
  const least = 110 / pixelsPerNs(), power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const [scale, unit] = unitFor(view.to);
  const digits = Math.max(0, Math.ceil(Math.log10(scale / step) - 1e-9));
  const marks = [];
  for (let count = Math.max(0, Math.ceil(view.from / step)); count * step < view.to; count++) {
    marks.push([Math.round(xOf(count * step)), `${((count * step) / scale).toFixed(digits)} ${unit}`]);
  }
  return marks;
}

// What matters most is drawn last, so that it shows among thousands of jobs to a pixel.
function drawTrack(track) {
  if (track.matched !== view.matched) {
    const isMatch = (row) => !view.matched || view.matched[row];
    const layer = (alpha, wanted) => ({
      alpha,
      lanes: track.lanes.map((lane) => ({ ...lane, rows: lane.rows.filter(wanted) })),
      waiting: track.waiting?.filter(wanted) ?? [],
    });
    track.layers = [layer(1, isMatch), layer(1, (row) => outcomes[row] !== "done" && isMatch(row))];
    if (view.matched) track.layers.unshift(layer(0.25, () => true));
    track.matched = view.matched;
  }
  for (const { alpha, lanes, waiting } of track.layers) {
    pen.globalAlpha = alpha;
    lanes.forEach(drawLane);
    drawWaits(waiting, track.bottom - PADDING - BAND + 1);
  }
}

// The first index from `low` on whose row has a time at or right of `x`. The times are in order.
function seek(rows, times, x, low) {
  const time = timeAt(x);
  for (let high = rows.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (times[rows[middle]] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function drawLane({ rows, top, height }) {
  let painted = GUTTER;
  for (let at = -1; (at = seek(rows, jobs.end, painted, at + 1)) < rows.length; ) {
    const row = rows[at];
    const left = Math.max(painted, Math.floor(xOf(jobs.start[row])));
    const right = Math.min(view.width, Math.floor(xOf(jobs.end[row])) + 1);
    if (left >= view.width) break;
    const width = Math.max(right - left, outcomes[row] === "done" ? 1 : 3);
    box(colorOf(row), left, top, width > 4 ? width - 1 : width, Math.max(1, height - 1));
    painted = right;
    if (width > 30 && height > 12) {
      write("#101828", fitted(text("name", row), width - 7), left + 4, top + height / 2);
    }
  }
}

// Under a stream's jobs: what the next of them to start is waiting for.
function drawWaits(rows, top) {
  let painted = GUTTER;
  for (let at = -1; (at = seek(rows, jobs.start, painted + 1, at + 1)) < rows.length; ) {
    if (painted >= view.width) break;
    if (jobs.queued[rows[at]] < view.to) painted = drawWait(rows[at], painted, top, BAND - 2);
  }
}

// Draws what lies right of `left`, and returns where that ends. The log gives each cause's total
// and not its times, so they are laid out in their usual order.
function drawWait(row, left, top, height) {
  let time = jobs.queued[row];
  left = Math.max(left, Math.floor(xOf(time)));
  for (const cause of WAIT_ORDER) {
    time += jobs[cause][row] * 1e3;
    const right = Math.min(view.width, Math.floor(xOf(time)));
    if (right <= left) continue;
    box(theme[cause], left, top, right - left, height);
    left = right;
  }
  return left;
}

function drawSelection(row) {
  const lane = streamLane[row];
  drawWait(row, GUTTER, lane.track.bottom - PADDING - BAND, BAND + 2);
  pen.strokeStyle = pen.fillStyle = theme.ink;
  pen.lineWidth = 1;
  for (const [from, to] of view.related.slice(0, MOST_ARROWS)) drawArrow(from, to);
  pen.lineWidth = 2;
  const left = clamped(xOf(jobs.start[row])), width = clamped(xOf(jobs.end[row])) - left;
  for (const { top, height } of [queueLane[row], lane]) {
    pen.strokeRect(left - 1, top - 1, Math.max(2, width) + 2, height + 1);
  }
}

function drawArrow(from, to) {
  const middle = (row) => queueLane[row].top + queueLane[row].height / 2;
  const x0 = clamped(xOf(jobs.end[from])), x1 = clamped(xOf(jobs.start[to])) - 2;
  const y0 = middle(from), y1 = middle(to), bend = Math.max(8, (x1 - x0) / 3);
  const lift = y0 === y1 ? LANE : 0;
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.bezierCurveTo(x0 + bend, y0 - lift, x1 - bend, y1 - lift, x1, y1);
  pen.stroke();
  pen.translate(x1, y1);
  pen.rotate(Math.atan2(lift, bend));
  pen.fill(new Path2D("M0 0 L-7 -3.5 L-7 3.5 Z"));
  pen.rotate(-Math.atan2(lift, bend));
  pen.translate(-x1, -y1);
}

// The job at a point of the canvas, or -1. In a stream's track, a job's wait counts as the job.
function jobAt(x, y) {
  const depth = y + scroller.scrollTop, time = timeAt(x);
  const track = tracks.find(({ top, bottom }) => top <= depth && depth < bottom);
  if (!track || x < GUTTER || y < RULER) return -1;
  const lane = track.lanes.findLast(({ top }) => top <= depth) ?? track.lanes[0];
  let best = -1, least = Infinity;
  for (const row of lane.rows) {
    const distance = Math.max(jobs.start[row] - time, time - jobs.end[row], 0) * pixelsPerNs();
    // A match of the search is drawn over its neighbours, so it is picked before them.
    const rank = distance - (view.matched?.[row] ? NEAR : 0);
    if (distance <= NEAR && rank < least) [best, least] = [row, rank];
  }
  if (best >= 0) return best;
  return track.waiting?.find((row) => jobs.queued[row] <= time && time <= jobs.start[row]) ?? -1;
}

function show(from, to) {
  const margin = lastTime * 0.02;
  const length = Math.max(200, Math.min(to - from, lastTime + 2 * margin));
  view.from = Math.max(-margin, Math.min((from + to - length) / 2, lastTime + margin - length));
  view.to = view.from + length;
  redraw();
}

function zoom(factor, about = (view.from + view.to) / 2) {
  factor = Math.max(factor, 200 / (view.to - view.from));
  show(about - (about - view.from) * factor, about + (view.to - about) * factor);
}

const pan = (pixels) => show(view.from + pixels / pixelsPerNs(), view.to + pixels / pixelsPerNs());
const fit = () => show(-lastTime, 2 * lastTime);

// Frames the whole lives of some jobs, and scrolls to the first one's stream.
function reveal(rows) {
  const from = rows.reduce((time, row) => Math.min(time, jobs.queued[row], jobs.start[row]), Infinity);
  const to = rows.reduce((time, row) => Math.max(time, jobs.end[row], jobs.done[row]), 0);
  show(from - (to - from) * 0.15, to + (to - from) * 0.15);
  const { top } = streamLane[rows[0]];
  if (top < scroller.scrollTop + RULER || top + 2 * LANE > scroller.scrollTop + view.height) {
    scroller.scrollTop = top + 3 * LANE - view.height;
  }
}
