// Finds jobs from what people type or paste. A query is terms, all of which must hold:
//
//   #84                                     an id
//   failed   job.failed                     an outcome
//   key=7   key: 7   "key":7   key 7        the whole value of a field or of a bound key
//   anything else                           part of a name, error or value, in any case

const NUMBER_FIELDS = ["job", "device", "stream", "batch", "steps", "bytes"];
const TEXT_FIELDS = ["name", "kind", "queue", "priority", "error", "cause", "worker", "tenant", "run"];
const SEARCHED_FIELDS = ["name", "kind", "queue", "error", "cause", "worker", "tenant"];
const OUTCOMES = ["done", "failed", "cancelled"];
const OUTCOME_KEYS = ["event", "outcome"];
const boundKeys = new Set(data.bound.flatMap((pairs) => pairs.map(([key]) => key)));

const VALUE = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'|\[[^\]]*\]|(?:compute|host) (?:\d+|copies)\b|[^\s,{}]+`;
const PAIR = new RegExp(String.raw`^[\s,{]*("(?:[^"\\]|\\.)*"|[^\s:=,]+)(?:\s*[:=]\s*|\s+)(${VALUE})[,}]*`);
const WORD = /^\s*(\S+)/;

function parsed(json) {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

const unquoted = (token) => (/^(".*"|'.*')$/.test(token) ? parsed(token) ?? token.slice(1, -1) : token);
const quoted = (token) => (/^[\w./-]+$/.test(token) ? token : JSON.stringify(token));
const pairQuery = (key, value) => `${quoted(key)}=${quoted(value)}`;

// A job of a batched function has a list of its callers' values. The lists are split as text,
// since JSON.parse would round long ids.
const itemsOf = (value) => (value.startsWith("[") && value.match(/"(?:[^"\\]|\\.)*"|[^\s,[\]]+/g)) || [];

function equals(value, wanted) {
  const items = itemsOf(value).map(unquoted), wantedItems = itemsOf(wanted).map(unquoted);
  return value === wanted || items.includes(wanted) || (items.length > 0 && `${items}` === `${wantedItems}`);
}

// The outcome that a word or an event's name means, if any.
const outcomeIn = (word) => OUTCOMES.find((outcome) => outcome === word.toLowerCase().replace(/^job\./, ""));

// A test of a row for one key's value, or null if there is no such key.
function hasValue(key, wanted) {
  const field = key.replace(/^gpuq_/, "").toLowerCase(), tests = [];
  if (boundKeys.has(key)) {
    const hits = data.bound.map((pairs) => pairs.some(([own, value]) => own === key && equals(value, wanted)));
    tests.push((row) => hits[jobs.bound[row]]);
  }
  if (NUMBER_FIELDS.includes(field)) tests.push((row) => `${jobs[field][row]}` === wanted.replace(/^#/, ""));
  if (TEXT_FIELDS.includes(field)) tests.push((row) => data.labels[jobs[field][row]] === wanted);
  if (OUTCOME_KEYS.includes(field) && outcomeIn(wanted)) tests.push((row) => outcomes[row] === outcomeIn(wanted));
  return tests.length ? (row) => tests.some((test) => test(row)) : null;
}

function hasText(words) {
  const needle = words.toLowerCase(), holds = (haystack) => haystack.toLowerCase().includes(needle);
  const inBound = data.bound.map((pairs) => pairs.some(([, value]) => holds(value)));
  const inLabel = labels.map((label, code) => holds(label) || holds(data.labels[code] ?? ""));
  return (row) => inBound[jobs.bound[row]] || SEARCHED_FIELDS.some((field) => inLabel[jobs[field][row]]);
}

// The tests for a query's ids, outcomes and pairs, and the words that are none of those.
function terms(query) {
  const tests = [], words = [];
  while (query.trim()) {
    const pair = query.match(PAIR), test = pair && hasValue(unquoted(pair[1]), unquoted(pair[2]));
    const [whole, word] = test ? pair : query.match(WORD);
    if (test) tests.push(test);
    else if (/^#\d+$/.test(word)) tests.push(hasValue("job", word));
    else if (outcomeIn(unquoted(word))) tests.push((row) => outcomes[row] === outcomeIn(unquoted(word)));
    else words.push(unquoted(word));
    query = query.slice(whole.length);
  }
  return { tests, words };
}

function onePerJob(rows) {
  const seen = new Set();
  return rows.filter((row) => !seen.has(jobOf(row)) && seen.add(jobOf(row)));
}

// The rows that match, in order of time. Spaces are ambiguous, so the first reading that finds
// anything is taken: the words as a phrase, the words apart, one pair, or all of it as text.
function search(query) {
  const { tests, words } = terms(query), [key, ...value] = query.split("=");
  const readings = [
    () => (words.length ? [...tests, hasText(words.join(" "))] : tests),
    () => [...tests, ...words.map(hasText)],
    () => [hasValue(key, value.join("=")) ?? (() => false)],
    // An error that mentions "device 1" or "failed" is no answer to a query of just that.
    () => (words.length ? [hasText(query)] : tests),
  ];
  for (const reading of readings) {
    const wanted = reading(), rows = allRows.filter((row) => wanted.every((test) => test(row)));
    if (rows.length) return onePerJob(rows.sort(byStart));
  }
  return [];
}
