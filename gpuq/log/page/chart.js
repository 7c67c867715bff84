// Draws the ruler and the panes. The work grows with the pixels in sight, and not with the jobs.

const RULER = 26, MARK = 3, FLOOR = 2; // pixels: the width of a mark, the height of the least work
const MOST_ARROWS = 50;
const DIMMED = 0.25;
const WAIT_ORDER = ["memory", "pipeline", "dependency", "turn"];
const FONT = "11px system-ui, sans-serif";
const ON_COLOR = "#101828";
const PALETTE = ["#6ea8fe", "#5fcf9b", "#f7b98a", "#67cbe3", "#c5d35f", "#c79bf2", "#d9b38c", "#8fb8ad"];

const theme = {}, ruler = byId("ruler");
const failedRows = allRows.filter((row) => outcomes[row] === "failed").sort(byStart);
let pen; // of the canvas that is being drawn

// The names that take the most time get colours that differ.
const nameTimes = new Map();
jobs.name.forEach((name, row) => nameTimes.set(name, (nameTimes.get(name) ?? 0) + jobs.running[row]));
const nameColors = new Map(
  [...nameTimes].sort((a, b) => b[1] - a[1]).map(([name], rank) => [name, PALETTE[rank % PALETTE.length]]));
const colorOf = (row) => theme[outcomes[row]] ?? nameColors.get(jobs.name[row]);

// A canvas has too little precision for shapes that reach far beyond it.
const nearX = (time) => clamp(xOf(time), -view.width, 2 * view.width);

function resize() {
  const style = getComputedStyle(document.body);
  const colors = ["paper", "shade", "rule", "ink", "faint", "failed", "cancelled"];
  for (const name of [...colors, ...causes]) theme[name] = style.getPropertyValue(`--${name}`);
  view.width = panes[1].scroller.clientWidth;
  view.gutter = view.width < 500 ? 112 : 140;
  const heights = panes.map(({ canvas, scroller }) => [canvas, scroller.clientHeight]);
  for (const [canvas, height] of [[ruler, RULER], ...heights]) {
    canvas.width = Math.round(view.width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    Object.assign(canvas.style, { width: `${view.width}px`, height: `${height}px` });
  }
  draw();
}

let pendingFrame = 0;
function redraw() {
  pendingFrame ||= requestAnimationFrame(() => {
    pendingFrame = 0;
    draw();
  });
}

function draw() {
  const marks = ticks();
  drawRuler(marks);
  for (const pane of panes) drawPane(pane, marks);
  byId("range").textContent = `${duration(view.to - view.from)} in view`;
}

function clear(canvas) {
  pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.textBaseline = "middle";
  box(theme.paper, 0, 0, view.width, canvas.height / devicePixelRatio);
}

function box(color, x, y, width, height) {
  pen.fillStyle = color;
  pen.fillRect(x, y, width, height);
}

// Writes as much of `words` as fits in `room`, and returns the width of that.
function write(color, words, x, y, { room = view.width, weight = "", align = "left" } = {}) {
  Object.assign(pen, { fillStyle: color, font: `${weight} ${FONT}`, textAlign: align });
  const widthOf = (part) => pen.measureText(part).width;
  let part = words.slice(0, Math.max(0, room / 3));
  if (part !== words || widthOf(words) > room) {
    while (part && widthOf(`${part}…`) > room) part = part.slice(0, part.length * 0.9);
    part += "…";
  }
  pen.fillText(part, x, y);
  return widthOf(part);
}

// Round times, far enough apart for their words, as [x, words].
function ticks() {
  const [scale, unit] = unitFor(view.to);
  const figures = Math.log10(Math.max(1, view.to / (view.to - view.from)));
  const least = (60 + 8 * figures) / pixelsPerNs(), power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const digits = Math.max(0, Math.ceil(Math.log10(scale / step) - 1e-9));
  const marks = [];
  for (let count = Math.max(0, Math.ceil(view.from / step)); count * step < view.to; count++) {
    marks.push([Math.round(xOf(count * step)), `${((count * step) / scale).toFixed(digits)} ${unit}`]);
  }
  return marks;
}

// Failures show here too, since their tracks may be out of sight.
function drawRuler(marks) {
  clear(ruler);
  box(theme.rule, 0, RULER - 1, view.width, 1);
  for (const [x, words] of marks) {
    box(theme.rule, x, 6, 1, RULER - 6);
    pen.font = FONT;
    if (x + 5 + pen.measureText(words).width <= view.width) write(theme.faint, words, x + 5, RULER / 2 - 1);
  }
  for (let x = view.gutter, at = 0; (at = seek(failedRows, jobs.start, x, at)) < failedRows.length; x += MARK) {
    x = Math.floor(xOf(jobs.start[failedRows[at++]]));
    if (x >= view.width) break;
    box(theme.failed, x, RULER - 6, MARK, 5);
  }
}

function drawPane(pane, marks) {
  const { scrollTop, clientHeight } = pane.scroller;
  const inSight = ({ top, bottom }) => bottom > scrollTop && top < scrollTop + clientHeight;
  const tracks = pane.tracks.filter(inSight);
  clear(pane.canvas);
  for (const [x] of marks) box(theme.rule, x, 0, 1, clientHeight);
  pen.translate(0, -scrollTop);
  tracks.forEach(drawTrack);
  if (view.selected >= 0) drawSelection(pane, view.selected);
  tracks.forEach(drawName);
  for (const section of pane.sections.filter(inSight)) {
    drawHeading(section, clamp(scrollTop, section.top, section.bottom - HEADING));
  }
  if (view.selected >= 0) drawArrows(pane);
}

// With little room, a device keeps only the first of its figures.
function drawHeading({ heading, figures }, top) {
  const y = top + HEADING / 2, words = (view.width < 500 ? figures.slice(0, 1) : figures).join(", ");
  box(theme.shade, 0, top, view.width, HEADING);
  pen.font = FONT;
  const room = view.width - 30 - pen.measureText(words).width;
  write(theme.faint, words, 22 + write(theme.ink, heading, 10, y, { room, weight: "bold" }), y);
}

function drawName({ name, use, top, bottom }) {
  const y = top + PADDING + LANE / 2, right = view.gutter - 5, left = view.gutter > 120 ? 18 : 4;
  box(theme.paper, 0, top, view.gutter, bottom - top);
  box(theme.rule, view.gutter - 1, top, 1, bottom - top);
  box(theme.rule, 0, bottom - 1, view.width, 1);
  const taken = write(theme.ink, use, right, y, { align: "right" });
  write(theme.faint, name, left, y, { room: right - left - taken });
}

// What matters most is drawn last, so that it shows among thousands of jobs to a pixel: the matches
// over all jobs, then the cancelled, then the failed.
function layersOf(track) {
  if (track.layers && track.matched === view.matched) return track.layers;
  const isMatch = (row) => !view.matched || view.matched[row];
  const marks = (wanted) => track.lanes.map((lane) => ({ ...lane, rows: lane.rows.filter(wanted) }));
  track.matched = view.matched;
  return (track.layers = {
    marked: [
      ...marks((row) => view.matched?.[row]),
      ...marks((row) => outcomes[row] === "cancelled" && isMatch(row)),
      ...marks((row) => outcomes[row] === "failed"),
    ],
    waiting: track.waiting.filter(isMatch),
  });
}

function drawTrack(track) {
  const { marked, waiting } = layersOf(track), band = track.bottom - PADDING - BAND + 1;
  for (const lane of track.lanes) drawLoad(lane, view.matched ? DIMMED : 1);
  marked.forEach(drawMarks);
  drawWaits(waiting, band);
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

// For how long a lane's jobs have run, up to the time at `x`.
function ranUntil(lane, x) {
  const { rows } = lane;
  let total = 0;
  lane.totals ??= [0, ...rows.map((row) => (total += jobs.end[row] - jobs.start[row]))];
  const at = seek(rows, jobs.end, x, 0);
  return lane.totals[at] + (at < rows.length ? Math.max(0, timeAt(x) - jobs.start[rows[at]]) : 0);
}

// Calls `paint(row, left, right)` for the next job in sight, which returns where it stopped.
function sweep(rows, paint) {
  for (let x = view.gutter, at = 0; (at = seek(rows, jobs.end, x, at)) < rows.length; ) {
    const left = Math.max(x, Math.floor(xOf(jobs.start[rows[at]])));
    if (left >= view.width) break;
    x = paint(rows[at], left, clamp(Math.floor(xOf(jobs.end[rows[at]])) + 1, left + 1, view.width));
  }
}

// A pixel that holds many jobs, or part of one, is filled to the share of its time that they took.
// Were each job given a whole pixel, a nearly idle queue would look full.
function drawLoad(lane, alpha) {
  const height = Math.max(1, lane.height - 1);
  sweep(lane.rows, (row, left, right) => {
    if (right - left > MARK) return drawJob(row, left, right, lane, alpha);
    const share = (ranUntil(lane, left + 1) - ranUntil(lane, left)) * pixelsPerNs();
    const filled = clamp(Math.round(share * height), Math.min(FLOOR, height), height);
    pen.globalAlpha = alpha;
    box(colorOf(row), left, lane.top + height - filled, 1, filled);
    pen.globalAlpha = 1;
    return left + 1;
  });
}

// Jobs that must be seen, however short they are and however thin their lane.
function drawMarks({ rows, top, height, track }) {
  const lane = { height: Math.max(height, 2 * MARK), top: Math.min(top, track.bottom - 3 * MARK) };
  sweep(rows, (row, left, right) => drawJob(row, left, Math.max(right, left + MARK), lane, 1));
}

function drawJob(row, left, right, { top, height }, alpha) {
  const width = right - left;
  pen.globalAlpha = alpha;
  box(colorOf(row), left, top, width > MARK + 1 ? width - 1 : width, Math.max(1, height - 1));
  pen.globalAlpha = 1;
  if (width > 24 && height > 12) {
    write(alpha < 1 ? theme.ink : ON_COLOR, text("name", row), left + 4, top + height / 2, { room: width - 7 });
  }
  return right;
}

// Under a stream's jobs: what the next of them to start is waiting for.
function drawWaits(rows, top) {
  let painted = view.gutter;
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

function drawSelection(pane, row) {
  const isHere = (lane) => lane.track.pane === pane;
  if (isHere(streamLane[row])) drawWait(row, view.gutter, streamLane[row].track.bottom - PADDING - BAND, BAND + 2);
  pen.strokeStyle = theme.ink;
  pen.lineWidth = 2;
  const left = nearX(jobs.start[row]), width = nearX(jobs.end[row]) - left;
  for (const { top, height } of [queueLane[row], streamLane[row]].filter(isHere)) {
    pen.strokeRect(left - 2, top - 1, Math.max(MARK, width) + 3, height + 1);
  }
}

// Arrows cross the headings, but not the tracks' names.
function drawArrows(pane) {
  pen.save();
  pen.clip(new Path2D(`M${view.gutter} 0 H${view.width} V${pane.scroller.scrollHeight} H${view.gutter} Z`));
  Object.assign(pen, { strokeStyle: theme.ink, fillStyle: theme.ink, lineWidth: 1 });
  for (const ends of view.related.slice(0, MOST_ARROWS)) {
    if (ends.every((end) => queueLane[end].track.pane === pane)) drawArrow(...ends);
  }
  pen.restore();
}

function drawArrow(from, to) {
  const middle = (row) => queueLane[row].top + queueLane[row].height / 2;
  const x0 = nearX(jobs.end[from]), x1 = nearX(jobs.start[to]) - 2;
  const y0 = middle(from), y1 = middle(to), bend = Math.max(8, (x1 - x0) / 3);
  const lift = y0 === y1 ? LANE : 0;
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.bezierCurveTo(x0 + bend, y0 - lift, x1 - bend, y1 - lift, x1, y1);
  pen.stroke();
  pen.save();
  pen.translate(x1, y1);
  pen.rotate(Math.atan2(lift, bend));
  pen.fill(new Path2D("M0 0 L-7 -3.5 L-7 3.5 Z"));
  pen.restore();
}
