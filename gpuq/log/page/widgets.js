// The parts that the panel is made of. Text from the log reaches the page only as text nodes.

const LISTED = 8; // items that a list begins with
const PAGE = 200; // and that it grows by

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
// Messages have their `code` in backticks.
const prose = (className, words) =>
  element("p", className, ...printable(words).split(/`([^`]+)`/).map((part, at) => (at % 2 ? element("code", "", part) : part)));
const cells = (left, right) => [element("span", "", left), element("span", "", right)];
const pair = (left, right) => element("div", "row", ...cells(left, right));
// A figure is never broken across lines: the words beside it give way.
const figure = (words, value) => element("div", "row figure", ...cells(words, value));

// What a link does is in its `data-` attribute, which controls.js acts on.
function jobLink(row, value, ...details) {
  const link = element("button", "row figure", ...cells(title(row), value));
  if (details.length) link.append(element("span", "detail", ...details));
  link.dataset.row = row;
  return link;
}

function queryLink(query, className, ...children) {
  const link = element("button", className, ...children);
  link.dataset.query = query;
  link.title = "Find these jobs";
  return link;
}

// The first `most` items, and a button that brings more.
function list(items, render, most = LISTED) {
  const shown = items.slice(0, most).map((item) => render(item)), rest = items.slice(most);
  if (!rest.length) return shown;
  const more = element("button", "link more", `and ${numeral(rest.length)} more`);
  more.addEventListener("click", () => more.replaceWith(...list(rest, render, PAGE)));
  return [...shown, more];
}

function section(id, heading, ...children) {
  if (!children.length) return "";
  return Object.assign(element("section", "", element("h3", "", heading), ...children), { id });
}
