// Turns the pointer, the keys and the search box into changes of the view.

const DRAG = 4; // pixels of movement that make a press a drag
const searchBox = byId("search"), tip = byId("tip");

// The first letter leaves what was there before, and the others only refine the search.
searchBox.addEventListener("input", () => {
  (view.selected >= 0 || !view.query ? go : adjust)(() => lookFor(searchBox.value.trim()));
});

byId("panel").addEventListener("click", ({ target }) => {
  const { row, query } = target.closest("button")?.dataset ?? {};
  if (row) go(() => visit(Number(row)));
  if (query) go(() => lookFor(query));
});

function showTip(row, x, y) {
  tip.hidden = row < 0;
  if (row < 0) return;
  const waited = isSpan(row) ? "" : `waited ${duration(jobs.start[row] - jobs.queued[row])}, `;
  const ran = jobs.ran[row] ? `ran ${duration(jobs.running[row] * 1e3)}` : outcomes[row];
  tip.textContent = `${title(row)}\n${waited}${ran}`;
  const left = Math.min(x + 12, innerWidth - tip.offsetWidth - 4);
  Object.assign(tip.style, { left: `${left}px`, top: `${y + 14}px` });
}

function listenTo(pane) {
  const { canvas, scroller } = pane;
  const on = (type, listener) => canvas.addEventListener(type, listener, { passive: false });
  let press = null, dragged = false;

  on("pointerdown", ({ pointerId, button, clientX, clientY }) => {
    if (button !== 0) return;
    canvas.setPointerCapture(pointerId);
    [press, dragged] = [{ x: clientX, y: clientY }, false];
  });
  on("pointermove", ({ clientX, clientY, offsetX, offsetY }) => {
    if (press && (dragged ||= Math.hypot(clientX - press.x, clientY - press.y) > DRAG)) {
      adjust(() => pan(press.x - clientX));
      scroller.scrollTop += press.y - clientY;
      press = { x: clientX, y: clientY };
    }
    const row = press ? -1 : jobAt(pane, offsetX, offsetY);
    canvas.style.cursor = press && dragged ? "grabbing" : row < 0 ? "" : "pointer";
    showTip(row, clientX, clientY);
  });
  for (const type of ["pointerup", "pointercancel"]) on(type, () => (press = null));
  on("pointerleave", () => showTip(-1));
  // The second of two clicks frames what the first selected, wherever the pointer has slipped to.
  on("click", ({ detail, offsetX, offsetY }) => {
    if (dragged) record();
    else go(detail > 1 ? KEYS.f : () => select(jobAt(pane, offsetX, offsetY)));
  });
  on("wheel", (event) => {
    if (event.offsetX < view.gutter) return;
    event.preventDefault();
    showTip(-1);
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) adjust(() => pan(dx || dy));
    else adjust(() => zoom(Math.exp(dy / 300), timeAt(event.offsetX)));
  });
  scroller.addEventListener("scroll", () => adjust(() => showTip(-1)));
  new ResizeObserver(resize).observe(scroller);
}

const KEYS = {
  w: () => zoom(1 / 2),
  s: () => zoom(2),
  a: () => pan((view.gutter - view.width) / 5),
  d: () => pan((view.width - view.gutter) / 5),
  f: () => view.selected >= 0 && reveal([view.selected]),
  0: fit,
  "/": () => searchBox.select(),
  enter: ({ shiftKey }) => step(shiftKey),
  escape: () => {
    if (view.selected < 0) find("");
    select(-1);
  },
};
Object.assign(KEYS, { "+": KEYS.w, "-": KEYS.s, arrowleft: KEYS.a, arrowright: KEYS.d });

// Enter and Esc both leave the search box, so that the next key acts on the timeline.
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), typing = event.target === searchBox;
  if (!Object.hasOwn(KEYS, key) || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (typing ? key !== "enter" && key !== "escape" : key === "enter" && event.target.matches("button")) return;
  event.preventDefault();
  searchBox.blur();
  if (!typing || key === "enter") (event.repeat ? adjust : go)(() => KEYS[key](event));
});
for (const [id, action] of [["zoom-in", KEYS.w], ["zoom-out", KEYS.s], ["fit", fit]]) {
  byId(id).addEventListener("click", () => go(action));
}
panes.forEach(listenTo);
addEventListener("popstate", restore);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", resize);

document.title = `${printable(data.title)} - gpuq`;
byId("title").textContent = printable(data.title);
byId("summary").textContent =
  `${data.sampledRuns.length ? "a sample of " : ""}${counted(jobRows.length, "job")} in ${duration(lastTime)}`;
byId("legend").append(element("span", "", "Under a stream, it waits for:"), ...causes.map(phaseName));
history.scrollRestoration = "manual";
resize();
restore();
