// Keeps the view in the page's address, so that Back, a reload and a copied link all restore it.

// Browsers ignore a page that changes its history too often, as one would for each turn of a wheel.
const SETTLE_MS = 150;
let settling = 0;

function address() {
  const row = view.selected;
  return `#${new URLSearchParams({
    ...(row >= 0 && { run: text("run", row), job: jobs.job[row] }),
    ...(view.query && { q: view.query }),
    t: [view.from, view.to].join("_"),
    y: panes.map(({ scroller }) => Math.round(scroller.scrollTop)).join("_"),
  })}`;
}

function record() {
  clearTimeout(settling);
  if (address() !== location.hash) history.replaceState(null, "", address());
}

// For one step of a gesture, or of typing.
function adjust(change) {
  change();
  redraw();
  clearTimeout(settling);
  settling = setTimeout(record, SETTLE_MS);
}

// For a whole action. One that leads to another job or search is a step that Back undoes.
function go(change) {
  const { selected, query } = view;
  record();
  change();
  redraw();
  if (view.selected === selected && view.query === query) record();
  else history.pushState(null, "", address());
}

// Anyone can edit an address, so what makes no sense in it is left at its default.
function restore() {
  clearTimeout(settling);
  const saved = new URLSearchParams(location.hash.slice(1));
  const numbers = (key) => (saved.get(key) ?? "").split("_").map(Number);
  find(saved.get("q") ?? "");
  select(allRows.findIndex((row) =>
    `${jobs.job[row]}` === saved.get("job") && text("run", row) === (saved.get("run") ?? text("run", row))));
  const [from, to] = numbers("t"), depths = numbers("y");
  panes.forEach(({ scroller }, index) => (scroller.scrollTop = depths[index] || 0));
  if (from < to && Number.isFinite(to - from)) show(from, to);
  else if (view.selected >= 0) reveal([view.selected]);
  else fit();
  redraw();
}
