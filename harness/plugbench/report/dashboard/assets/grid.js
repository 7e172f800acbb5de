// The verdicts: a row for each variant, and a column for each dtype and shape.

const gridCells = new Map();

function showGrid({ cases }) {
  const columnOf = (one) => JSON.stringify([one.dtype, one.shape]);
  const sizeOf = (group) => Math.max(...group.map((one) => one.expected));
  const dtypes = [...groupBy(cases, (one) => one.dtype)].map(([name, own]) => ({
    name,
    columns: [...groupBy(own, columnOf).values()]
      .sort((a, b) => sizeOf(a) - sizeOf(b))
      .map(([one]) => one),
  }));
  const columns = dtypes.flatMap((dtype) => dtype.columns);

  gridCells.clear();
  const rows = [...groupBy(cases, (one) => one.variant).values()].map((own) => {
    const [{ variant, role }] = own;
    const cells = groupBy(own, columnOf);
    const heading = make(
      "th.side",
      { scope: "row" },
      make("b", variant),
      role !== variant && make("span", role),
    );
    return make(
      "tr",
      heading,
      columns.map((column) => gridCell(cells.get(columnOf(column))?.[0])),
    );
  });
  const above = (cells) => make("tr", make("td.side"), cells);
  const head = make(
    "thead",
    above(
      dtypes.map(({ name, columns: own }) =>
        make("th.dtype", { colspan: own.length, scope: "colgroup" }, name),
      ),
    ),
    above(columns.map(({ shape }) => make("th.shape", { scope: "col" }, make("span", shape)))),
  );
  fill(byId("grid"), head, make("tbody", rows)).style.maxWidth = `${180 + 48 * columns.length}px`;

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
function markChosenCell({ chosen }) {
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
  if (cell.right > frame.right)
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

function watchGrid() {
  byId("grid").addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    choose({ case: target.value }, { replace: true });
    byId("detail").scrollIntoView({ block: "nearest" });
  });
  byId("grid").addEventListener("keydown", (event) => {
    const next = !event.altKey && !event.metaKey && neighbour(event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
    choose({ case: next.value }, { replace: true });
  });
}
