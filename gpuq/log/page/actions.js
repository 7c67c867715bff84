// What a user can do to the view, by whichever key, click or address.

// Sets the search, and leaves the panel to `select`.
function find(query) {
  view.query = query;
  view.matches = query ? search(query) : null;
  view.matched = view.matches && new Uint8Array(allRows.length);
  for (const row of view.matches ?? []) view.matched[row] = 1;
  byId("found").textContent = view.matches ? `${numeral(view.matches.length)} found` : "";
  if (byId("search").value.trim() !== query) byId("search").value = query;
}

// Selects a job, or none for -1.
function select(row) {
  view.selected = row;
  if (row >= 0) {
    const before = producers(row), after = followers(row);
    view.related = [...before.map((other) => [other, row]), ...after.map((other) => [row, other])];
    showJob(row, before, after);
  } else if (view.matches) showMatches(view.matches);
  else showOverview();
}

// Frames some jobs, and scrolls to the first of them.
function reveal(rows) {
  frame(rows);
  scrollToLane(streamLane[rows[0]]);
  scrollToLane(queueLane[rows[0]]);
}

function fit() {
  show(-MARGIN, lastTime + MARGIN);
  for (const { scroller } of panes) scroller.scrollTop = 0;
}

function visit(row) {
  select(row);
  reveal([row]);
}

function lookFor(query) {
  find(query);
  select(-1);
  if (view.matches?.length) reveal(view.matches);
}

function step(backwards) {
  const { matches, selected } = view;
  if (!matches?.length) return;
  const at = matches.indexOf(selected);
  visit(matches.at(backwards ? Math.max(at, 0) - 1 : (at + 1) % matches.length));
}
