// Elements and figures. Text from results is only ever appended as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// `spec` is a tag with classes, as in "p.small". A plain object first among the rest has attributes.
function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

// Children that are false, null or undefined are left out.
function fill(element, ...children) {
  const kept = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) kept.append(child);
  element.replaceChildren(kept);
  return element;
}

function linkButton(text, action) {
  const button = make("button.link", { type: "button" }, text);
  button.addEventListener("click", action);
  return button;
}

function table(headers, rows) {
  const cell = (value, at) =>
    make(typeof value === "string" ? "td.fixed" : "td", { "data-header": headers[at] }, value);
  const head = make(
    "tr",
    headers.map((header) => make("th", { scope: "col" }, header)),
  );
  const body = rows.map((row) => make("tr", row.map(cell)));
  const list = make("table.list", make("thead", head), make("tbody", body));
  return make("div.scroll", list);
}

const distinct = (values) => [...new Set(values)];

const someOf = (names) => {
  const all = distinct(names);
  return all.slice(0, 3).join(", ") + (all.length > 3 ? ` and ${all.length - 3} more` : "");
};

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function median(values) {
  const sorted = [...values].sort((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

// Figures are rounded as Python rounds those in the page's sentences: to even, from the exact value.
function rounder(digits) {
  const { format } = new Intl.NumberFormat("en", { ...digits, roundingMode: "halfEven" });
  return (value) => format(Number(value).toPrecision(60));
}

const whole = rounder({ maximumFractionDigits: 0 });
const threeDigits = rounder({ maximumSignificantDigits: 3 });
const figure = (value) => (value >= 100 ? whole(value) : threeDigits(value));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

// `units` are in rising order, each `step` times the one before.
function scaled(value, step, units) {
  const power = Math.max(
    units.findLastIndex((_, at) => value >= step ** at),
    0,
  );
  return `${figure(value / step ** power)} ${units[power]}`;
}

const bytes = (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB"]);
const flopRate = (rate) =>
  scaled(rate, 1000, ["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s"]);

function duration(seconds) {
  if (!seconds) return "–";
  if (seconds < 1e-3) return `${figure(seconds * 1e6)} µs`;
  return seconds < 1 ? `${figure(seconds / 1e-3)} ms` : `${figure(seconds)} s`;
}

// In exact bytes where rounding would hide the difference.
function share(part, all) {
  if (part !== all && bytes(part) === bytes(all)) return `${whole(part)} of ${whole(all)} B`;
  return `${bytes(part)} of ${bytes(all)}`;
}
