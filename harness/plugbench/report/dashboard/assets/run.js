// Draws the page of one run of `check` or `compare`.

const seenNames = new Map();
for (const check of data.checks) {
  const count = (seenNames.get(check.name) ?? 0) + 1;
  seenNames.set(check.name, count);
  if (count > 1) check.name += ` (${count})`;
  for (const one of check.cases) one.environment = check.environment;
}

const statusMark = (status) => make(`span.status.${status}`, status);

function showOutcome() {
  document.title = `${data.title}: ${data.status}`;
  fill(
    byId("headline"),
    statusMark(data.status),
    make("h1", data.summary),
    make("div.lead", blocksOf(data.lead ?? [])),
  );
  fill(byId("problems"), blocksOf(data.problems)).hidden = !data.problems.length;
}

function showRatios({ ratios = [], thresholds, blocks = [] } = {}) {
  byId("ratios").hidden = !ratios.length;
  const labelled = (one) => ({ ...one, label: [one.name, " ", make("span.small", one.figure)] });
  if (ratios.length) fill(byId("ratios-gauge"), ratioGauge(ratios.map(labelled), thresholds));
  fill(byId("ratios-table"), blocksOf(blocks));
}

function showEngines({ blocks = [], engines = [] } = {}) {
  byId("engines").hidden = !engines.length;
  fill(byId("engines-text"), blocksOf(blocks)).hidden = !blocks.length;
  const longest = Math.max(...engines.flatMap(({ layers }) => layers.map((one) => one.seconds)));
  const row = (layer) => {
    const bar = make(`span.bar.${layer.role}`);
    bar.style.width = `${(100 * layer.seconds) / longest}%`;
    const role = layer.role !== "other" && layer.role;
    const owner = layer.role !== "plugin" && layer.plugin_node && ` for ${layer.plugin_node}`;
    return make(
      "li",
      make("span.long", role && make("b", role, owner, ": "), layer.layer),
      make("span.time", duration(layer.seconds)),
      bar,
      make("span.small.long", [layer.formats, layer.tactic].filter(Boolean).join(" · ")),
    );
  };
  const column = ({ summary, layers }) =>
    make("div.panel", make("p", summary), make("ol.layers", layers.map(row)));
  fill(byId("engines-layers"), engines.map(column));
}

function showNodes({ runs = [], blocks = [] } = {}) {
  byId("nodes").hidden = !blocks.length;
  fill(byId("nodes-table"), blocksOf(blocks));
  if (!runs.length) return showChart("chart-nodes", "No error was measured along the model.");
  const told = (error) => (error <= 1e-9 ? "≤1e-9" : error >= 100 ? "≥100" : magnitude(error));
  const trace = (name, key, style, isShown = () => true) => {
    const own = runs.filter((run) => key in run && isShown(run));
    const x = own.map((run) => runs.indexOf(run) + 1);
    const text = own.map((run) => lines(run.node, `${name}: ${told(run[key])}`));
    return { ...style, name, x, y: own.map((run) => run[key]), text };
  };
  const dashed = { line: { color: colour("soft"), dash: "dash" } };
  const crossed = { mode: "markers", marker: { color: colour("fault"), size: 13, symbol: "x" } };
  const traces = [
    trace("own error", "own", seriesStyle(0)),
    trace("so far", "soFar", seriesStyle(2)),
    trace("rounding", "allowed", { ...seriesStyle(1, "soft"), ...dashed }),
    trace("faulty", "soFar", { ...seriesStyle(3), ...crossed }, (run) => run.isFaulty),
  ];
  showChart("chart-nodes", {
    traces: traces.filter(({ x }) => x.length),
    layout: {
      xaxis: axis("plugin node", { tick0: 1, dtick: Math.ceil(runs.length / 8) }),
      yaxis: axis("relative error", { type: "log", exponentformat: "e" }),
    },
    summary: `The errors of ${counted(runs.length, "node")}, which the table below lists.`,
  });
}

function showChecks() {
  byId("checks").hidden = byId("filters").hidden = data.checks.length < 2;
  const show = (check) => {
    choose({ check: check.name, case: null });
    goTo(check.findings.length ? "findings" : "verdicts");
  };
  const row = (check) => [
    linkButton(check.name, () => show(check)),
    statusMark(check.status),
    make("span.long", check.summary),
  ];
  const weight = ({ status }) => ["faulty", "incomplete", "passed"].indexOf(status);
  const worstFirst = [...data.checks].sort((a, b) => weight(a) - weight(b));
  fill(byId("checks-table"), table(["Check", "Status", "Result"], worstFirst.map(row)));
}

let drawnCheck = null;

function showCheck(check) {
  const names = data.checks.map(({ name }) => name);
  offer("check", names, check.name);
  const unsaid = [
    check.name !== data.title && check.name,
    !check.name.includes(check.op) && check.op,
  ];
  document.title = [`${data.title}: ${data.status}`, ...unsaid].filter(Boolean).join(" · ");
  fill(byId("origin"), blocksOf(check.origin));
  fill(byId("findings-text"), blocksOf(check.findings));
  byId("findings").hidden = !check.findings.length;
  showGrid(check.cases);
  showAccuracy(check.cases);
  showRoofline(check.cases, check.rooflineRemarks);
  fill(byId("report-text"), blocksOf(check.rest));
}

// It opens on the check that explains its status. Of a comparison, that is never OLD's.
function render() {
  const asked = choices();
  const check =
    data.checks.find(({ name }) => name === asked.get("check")) ??
    data.checks.find(({ status, isOld }) => status === data.status && !isOld) ??
    data.checks[0];
  if (!check) {
    const ofChecks = "section:not(#ratios, #engines)";
    for (const section of document.querySelectorAll(ofChecks)) section.hidden = true;
    return {};
  }
  if (check !== drawnCheck) showCheck((drawnCheck = check));
  const linked = check.cases.find(({ id }) => id === asked.get("case"));
  const chosen = linked ?? firstToShow(check.cases);
  const place = data.checks.length > 1 && check.name;
  markChosenCell(chosen);
  showDetail(chosen, { place, repeat: chosen?.repeat });
  showNotice([
    asked.get("check") && asked.get("check") !== check.name && `No check is ${asked.get("check")}.`,
    asked.get("case") && !linked && `${check.name} has no case ${asked.get("case")}.`,
  ]);
  return { check: place, case: linked?.id };
}

addEventListener("change", ({ target }) => choose({ check: target.value, case: null }));
offerCsv(
  "csv-all",
  "CSV of all",
  { check: (check) => check.name },
  data.checks.map((check) => [check, check.cases]),
);
onNewColours(() => drawnCheck && showRoofline(drawnCheck.cases, drawnCheck.rooflineRemarks));
showOutcome();
showRatios(data.comparison);
showEngines(data.whole);
showNodes(data.nodes);
onNewColours(() => showNodes(data.nodes));
showChecks();
start();
