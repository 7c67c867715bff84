// Where each track and lane lies, in two panes that scroll apart: the devices, and all the rest.

const HEADING = 22, LANE = 18, BAND = 5, PADDING = 3;
const MOST_LANES = { queue: 3, host: 24, stream: 6 }; // a track with more has thinner ones
const NEAR = 4; // pixels by which a click may miss

// Each job's lane in its queue's track, or in that of host work, and its lane in its stream's.
const queueLane = [], streamLane = [];

function makePane(id, roles) {
  const scroller = byId(id), canvas = scroller.querySelector("canvas");
  const pane = { scroller, canvas, sections: [], tracks: [] };
  let bottom = 0;
  for (const role of roles) {
    for (const { heading, figures, tracks } of data.sections.filter((each) => each.role === role)) {
      const section = { heading: printable(heading), figures, top: bottom };
      bottom += HEADING;
      for (const track of tracks) {
        pane.tracks.push(makeTrack(pane, role, track, bottom));
        bottom = pane.tracks.at(-1).bottom;
      }
      pane.sections.push({ ...section, bottom });
    }
  }
  canvas.parentElement.style.height = `${bottom}px`;
  return pane;
}

function makeTrack(pane, role, { name, use, lanes }, top) {
  const height = LANE * Math.min(1, MOST_LANES[role] / lanes.length), isStream = role === "stream";
  const bottom = top + Math.round(lanes.length * height) + 2 * PADDING + (isStream ? BAND : 0);
  const track = { pane, name: printable(name), use, top, bottom };
  track.lanes = lanes.map((rows, index) => ({ track, rows, height, top: top + PADDING + index * height }));
  track.waiting = isStream ? lanes.flat().filter((row) => !isSpan(row)).sort(byStart) : [];
  for (const lane of track.lanes) {
    for (const row of lane.rows) (isStream ? streamLane : queueLane)[row] = lane;
  }
  return track;
}

const panes = [makePane("devices", ["queue"]), makePane("streams", ["host", "stream"])];

// Brings a lane into sight, clear of the heading that sticks to the top of its pane.
function scrollToLane({ track: { pane: { scroller } }, top }) {
  const room = scroller.clientHeight, depth = top - scroller.scrollTop;
  if (depth < HEADING || depth + LANE + PADDING > room) {
    scroller.scrollTop = top - Math.max(HEADING, (room - LANE) / 2);
  }
}

// The job at a point of a pane, or -1. In a stream's track, a job's wait counts as the job.
function jobAt({ scroller, tracks }, x, y) {
  const depth = y + scroller.scrollTop, time = timeAt(x);
  const track = tracks.find(({ top, bottom }) => top <= depth && depth < bottom);
  if (!track || x < view.gutter || y < HEADING) return -1;
  const lane = track.lanes.findLast(({ top }) => top <= depth) ?? track.lanes[0];
  let best = -1, least = Infinity;
  for (const row of lane.rows) {
    const distance = Math.max(jobs.start[row] - time, time - jobs.end[row], 0) * pixelsPerNs();
    // What is drawn over its neighbours is picked before them.
    const marks = [row === view.selected, view.matched?.[row], outcomes[row] === "failed"];
    const rank = distance - marks.filter(Boolean).length * (distance < NEAR / 2 ? NEAR : 0);
    if (distance <= NEAR && rank < least) [best, least] = [row, rank];
  }
  if (best >= 0) return best;
  return track.waiting.find((row) => jobs.queued[row] <= time && time <= jobs.start[row]) ?? -1;
}
