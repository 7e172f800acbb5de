// The verdicts. A family of the suite has a row for each variant, and a column for each dtype and
// shape. A user's op has a row for each shape, and a column for each type and format.

const MOST_LEVEL_HEADINGS = 3;

const gridCells = new Map();

function showGrid(cases) {
  const isUsers = cases.some((one) => one.isUsers);
  const [row, group, column] = isUsers
    ? ["shape", "variant", "dtype"]
    : ["variant", "dtype", "shape"];
  const columnOf = (one) => JSON.stringify([one[group], one[column]]);
  const sizeOf = (own) => (isUsers ? 0 : Math.max(...own.map((one) => one.expected)));
  const groups = [...groupBy(cases, (one) => one[group]).values()].map((own) =>
    [...groupBy(own, columnOf).values()].sort((a, b) => sizeOf(a) - sizeOf(b)).map(([one]) => one),
  );
  const columns = groups.flat();

  gridCells.clear();
  const rows = [...groupBy(cases, (one) => one[row])].map(([name, own]) => {
    const cells = groupBy(own, columnOf);
    const aside = isUsers ? own[0].edge : own[0].role !== name && own[0].role;
    return make(
      "tr",
      make("th.side", { scope: "row" }, make("b", name), aside && make("span", aside)),
      columns.map((one) => gridCell(cells.get(columnOf(one))?.[0])),
    );
  });
  const above = (cells) => make("tr", make("td.side"), cells);
  const spanning = (own) =>
    make("th.group", { colspan: own.length, scope: "colgroup" }, own[0][group]);
  const head = make(
    "thead",
    (!isUsers || groups.length > 1) && above(groups.map(spanning)),
    above(columns.map((one) => make("th.column", { scope: "col" }, make("span", one[column])))),
  );
  const isLevel = isUsers && columns.length <= MOST_LEVEL_HEADINGS;
  const grid = fill(byId("grid"), head, make("tbody", rows));
  grid.style.maxWidth = `${(isUsers ? 280 : 180) + (isLevel ? 110 : 48) * columns.length}px`;
  grid.classList.toggle("by-shape", isUsers);
  grid.classList.toggle("level", isLevel);
  byId("grid-and-detail").classList.toggle("pair", isUsers && columns.length <= 10);

  const counts = groupBy(cases, signOf);
  const entry = (sign) =>
    make("li", signMark(sign), `${whole(counts.get(sign).length)} ${SIGNS.get(sign)[1]}`);
  fill(byId("legend"), [...SIGNS.keys()].filter((sign) => counts.has(sign)).map(entry));
  if (!cases.length)
    fill(byId("legend"), make("li", "No case has both this dtype and this variant."));
}

function gridCell(one) {
  if (!one) return make("td");
  const [mark, words] = SIGNS.get(signOf(one));
  const title = `${one.variant}, ${one.dtype} ${one.shape}: ${words}`;
  const attributes = { type: "button", tabindex: -1, title, "aria-label": title, value: one.id };
  const button = make(`button.sign.${signOf(one)}`, attributes, mark);
  gridCells.set(one.id, button);
  return make("td", button);
}

// The chosen cell is the grid's one tab stop.
function markChosenCell(chosen) {
  for (const cell of byId("grid").querySelectorAll("[aria-selected]")) {
    cell.removeAttribute("aria-selected");
    cell.firstChild.tabIndex = -1;
  }
  const button = gridCells.get(chosen?.id);
  if (!button) return;
  button.parentElement.setAttribute("aria-selected", true);
  button.tabIndex = 0;
  const [cell, frame] = [button, byId("grid").parentElement].map((one) =>
    one.getBoundingClientRect(),
  );
  if (cell.right > frame.right || cell.left < frame.left)
    byId("grid").parentElement.scrollLeft += cell.right - frame.right + 40;
}

function neighbour(button, key) {
  const cell = button.parentElement;
  const inRow = [...cell.parentElement.querySelectorAll("button")];
  const rows = [...byId("grid").tBodies[0].rows];
  const inColumn = rows.map((row) => row.cells[cell.cellIndex].firstChild).filter(Boolean);
  const step = (line, by) => line[line.indexOf(button) + by] ?? button;
  return {
    ArrowLeft: step(inRow, -1),
    ArrowRight: step(inRow, 1),
    ArrowUp: step(inColumn, -1),
    ArrowDown: step(inColumn, 1),
    Home: inRow[0],
    End: inRow.at(-1),
  }[key];
}

const chooseCell = (id) => choose({ case: id, trace: null }, { replace: true });

// From another section, where it is among the cases shown.
function revealCell(id) {
  choose({ case: id, trace: null });
  goToCase();
}

function watchGrid() {
  byId("grid").addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    chooseCell(target.value);
    byId("detail").scrollIntoView({ block: "nearest" });
  });
  byId("grid").addEventListener("keydown", (event) => {
    const next = !event.altKey && !event.metaKey && neighbour(event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
    chooseCell(next.value);
  });
}
