// Turns the pointer, the keys and the search box into changes of the view.

const DRAG = 4; // pixels of movement that make a press a drag
const searchBox = byId("search"), tip = byId("tip");
let matches = null, press = null;

function select(row) {
  view.selected = row;
  if (row >= 0) {
    const before = producers(row), after = followers(row);
    view.related = [...before.map((other) => [other, row]), ...after.map((other) => [row, other])];
    showJob(row, before, after);
  } else if (matches) showMatches(matches);
  else showOverview();
  redraw();
}

function visit(row) {
  select(row);
  reveal([row]);
}

function find(query) {
  matches = query ? search(query) : null;
  view.matched = matches && new Uint8Array(allRows.length);
  for (const row of matches ?? []) view.matched[row] = 1;
  byId("found").textContent = matches ? `${matches.length.toLocaleString("en")} found` : "";
  select(-1);
  if (matches?.length) reveal(matches);
}

searchBox.addEventListener("input", () => find(searchBox.value.trim()));
searchBox.addEventListener("keydown", ({ key, shiftKey }) => {
  if (key !== "Enter" || !matches?.length) return;
  const at = matches.indexOf(view.selected);
  visit(matches.at(shiftKey ? Math.max(at, 0) - 1 : (at + 1) % matches.length));
});

byId("panel").addEventListener("click", ({ target }) => {
  const { row, query } = target.closest("button")?.dataset ?? {};
  if (row) visit(Number(row));
  if (query) {
    searchBox.value = query;
    find(query);
  }
});

canvas.addEventListener("pointerdown", ({ pointerId, button, clientX, clientY }) => {
  if (button !== 0) return;
  canvas.setPointerCapture(pointerId);
  press = { x: clientX, y: clientY, dragged: false };
});

canvas.addEventListener("pointermove", ({ clientX, clientY, offsetX, offsetY }) => {
  if (press && (press.dragged || Math.hypot(clientX - press.x, clientY - press.y) > DRAG)) {
    pan(press.x - clientX);
    scroller.scrollTop += press.y - clientY;
    press = { x: clientX, y: clientY, dragged: true };
  }
  const row = press ? -1 : jobAt(offsetX, offsetY);
  canvas.style.cursor = press?.dragged ? "grabbing" : row < 0 ? "" : "pointer";
  tip.hidden = row < 0;
  if (row < 0) return;
  const waited = duration(jobs.start[row] - jobs.queued[row]);
  tip.textContent = `${title(row)}\nwaited ${waited}, ran ${duration(jobs.running[row] * 1e3)}`;
  Object.assign(tip.style, { left: `${clientX + 12}px`, top: `${clientY + 14}px` });
});

canvas.addEventListener("pointerup", ({ offsetX, offsetY }) => {
  if (press && !press.dragged) select(jobAt(offsetX, offsetY));
  press = null;
});
canvas.addEventListener("pointercancel", () => (press = null));
canvas.addEventListener("pointerleave", () => (tip.hidden = true));
canvas.addEventListener("dblclick", () => view.selected >= 0 && reveal([view.selected]));

canvas.addEventListener("wheel", (event) => {
  if (event.offsetX < GUTTER) return;
  event.preventDefault();
  tip.hidden = true;
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
  if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) pan(dx || dy);
  else zoom(Math.exp(dy / 300), timeAt(event.offsetX));
}, { passive: false });

const KEYS = {
  w: () => zoom(1 / 2),
  s: () => zoom(2),
  a: () => pan(-view.width / 5),
  d: () => pan(view.width / 5),
  f: () => view.selected >= 0 && reveal([view.selected]),
  0: fit,
  "/": () => searchBox.select(),
  escape: () => (view.selected >= 0 ? select(-1) : find((searchBox.value = ""))),
};
Object.assign(KEYS, { "+": KEYS.w, "-": KEYS.s, arrowleft: KEYS.a, arrowright: KEYS.d });

addEventListener("keydown", (event) => {
  const action = KEYS[event.key.toLowerCase()];
  const typing = event.target === searchBox && event.key !== "Escape";
  if (!action || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
byId("zoom-in").addEventListener("click", KEYS.w);
byId("zoom-out").addEventListener("click", KEYS.s);
byId("fit").addEventListener("click", fit);
scroller.addEventListener("scroll", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", resize);
new ResizeObserver(resize).observe(scroller);

document.title = `${printable(data.title)} - gpuq`;
byId("summary").textContent =
  `${printable(data.title)}: ${counted(allRows.length, "job")} in ${duration(lastTime)}`;
byId("legend").append("Under a stream, it waits for:", ...causes.map(phaseName));
resize();
fit();
select(-1);
