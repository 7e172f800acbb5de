// Draws the page for the choices in the URL, and again when they change.

let drawnFilters = null;

function render() {
  const view = currentView();
  const filters = JSON.stringify([
    view.source.name,
    view.family,
    view.host,
    view.dtype,
    view.variant,
  ]);
  if (filters !== drawnFilters) {
    drawnFilters = filters;
    const labels = new Map(data.sources.map((source) => [source.name, source.label]));
    offer("source", [...labels.keys()], view.source.name, (name) => labels.get(name));
    for (const [name, values] of Object.entries(view.offers)) offer(name, values, view[name]);
    offerCsv("csv-shown", "CSV of", [[view.source, view.cases]]);
    for (const show of [showHeadline, showGrid, showSpeed, showMachines, showRegressions])
      show(view);
  }
  markChosenCell(view);
  for (const show of [showDetail, showMemory, showTraces, showCaseOnMachines, showHistory])
    show(view);
}

addEventListener("popstate", render);
addEventListener("change", ({ target }) => choose({ [target.name]: target.value }));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  drawnFilters = null;
  render();
});
// The fragment holds the filters, so a link to a section must not replace it.
document.querySelector("nav").addEventListener("click", (event) => {
  if (!event.target.hash) return;
  event.preventDefault();
  goTo(event.target.hash.slice(1));
});

offerCsv(
  "csv-all",
  "CSV of all",
  data.sources.map((source) => [source, source.cases]),
);
watchGrid();
watchCharts();
render();
