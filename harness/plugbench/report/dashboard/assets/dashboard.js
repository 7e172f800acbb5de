// Draws the dashboard for the choices in the URL.

let drawnFilters = null;

function render() {
  const view = currentView();
  const { source, chosen, cases } = view;
  const filters = JSON.stringify([source.name, view.family, view.host, view.dtype, view.variant]);
  if (filters !== drawnFilters) {
    drawnFilters = filters;
    const labels = new Map(data.sources.map((one) => [one.name, one.label]));
    offer("source", [...labels.keys()], source.name, (name) => labels.get(name));
    for (const [name, values] of Object.entries(view.offers)) offer(name, values, view[name]);
    offerCsv("csv-shown", "CSV of", PLACE_COLUMNS, [[source, cases]]);
    showGrid(cases);
    showAccuracy(cases);
    showRoofline(cases, view.headline.rooflineRemarks);
    for (const show of [showHeadline, showSpeed, showMachines, showChanges, showRegressions])
      show(view);
  }
  markChosenCell(chosen);
  showDetail(chosen, chosen && beyondItsResult(chosen, source));
  for (const show of [showMemory, showTraces, showCaseOnMachines, showHistory]) show(view);
  showNotice(view.notices);
  return linkTo(view);
}

function beyondItsResult(one, source) {
  const pattern = one.id.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll("'", ".");
  const showTrace = () => {
    choose({ trace: null });
    goTo("traces");
  };
  return {
    place: source.label,
    repeat: one.findings && `plugbench run '^${pattern}$'`,
    link: source.traceById.has(one.id) && linkButton("Show its trace", showTrace),
  };
}

const PLACE_COLUMNS = { machine: (source) => source.machine, stack: (source) => source.stack };

addEventListener("change", ({ target }) => changeFilter(target.name, target.value));
offerCsv(
  "csv-all",
  "CSV of all",
  PLACE_COLUMNS,
  data.sources.map((source) => [source, source.cases]),
);
onNewColours(() => {
  drawnFilters = null;
  render();
});
start();
