// Elements and figures. Text from results is only ever appended as text.

const byId = (id) => document.getElementById(id);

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
  const cell = (value) => make(typeof value === "string" ? "td.fixed" : "td", value);
  const head = make(
    "tr",
    headers.map((header) => make("th", { scope: "col" }, header)),
  );
  const body = rows.map((row) => make("tr", row.map(cell)));
  const list = make("table.list", make("thead", head), make("tbody", body));
  return make("div.scroll", list);
}

const distinct = (values) => [...new Set(values)];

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

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const figure = (value) =>
  value >= 100 ? whole(value) : String(Number(Number(value).toPrecision(3)));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function scaled(value, units) {
  const [unit, size] = units.find(([, least]) => value >= least) ?? units.at(-1);
  return `${figure(value / size)} ${unit}`;
}

const bytes = (count) =>
  scaled(count, [
    ["GiB", 2 ** 30],
    ["MiB", 2 ** 20],
    ["KiB", 2 ** 10],
    ["B", 1],
  ]);
const duration = (seconds) =>
  seconds
    ? scaled(seconds, [
        ["s", 1],
        ["ms", 1e-3],
        ["µs", 1e-6],
      ])
    : "–";

// In exact bytes where rounding would hide the difference.
function share(part, all) {
  if (part !== all && bytes(part) === bytes(all)) return `${whole(part)} of ${whole(all)} B`;
  return `${bytes(part)} of ${bytes(all)}`;
}
