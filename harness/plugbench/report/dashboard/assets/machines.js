// The same cases on every machine and software stack.

const MOST_LISTED = 10;

const shortHash = (commit) => commit.hash.slice(0, 8);
const twinsOn = (source, cases) =>
  cases.map((one) => source.byId.get(one.id)).filter((one) => one && hasRun(one));

const timeAt = (source, one, timing, hash) =>
  one.history[timing]?.[source.commitPositions.get(hash)];

// At the newest commit that both have. Times compare only for the same work, and never between
// host memory and a GPU.
function timeRatio(source, one, ours, timing) {
  const other = ours.byId.get(one.id);
  const isAlike =
    one.expected === other.expected && one.given === other.given && isOnGpu(one) === isOnGpu(other);
  const shared = source.commits.findLast(
    ({ hash }) => timeAt(source, one, timing, hash) && timeAt(ours, other, timing, hash),
  );
  if (!isAlike || !shared) return [];
  const ratio = timeAt(source, one, timing, shared.hash) / timeAt(ours, other, timing, shared.hash);
  return { ratio, commit: shortHash(shared) };
}

function typicalRatio(source, twins, view, timing) {
  if (source === view.source) return "–";
  const ratios = twins.flatMap((one) => timeRatio(source, one, view.source, timing));
  if (!ratios.length) return "not compared";
  const at = make("div.small", `at ${someOf(ratios.map(({ commit }) => commit))}`);
  return make("div.fixed", `${median(ratios.map(({ ratio }) => ratio)).toFixed(2)}×`, at);
}

// "None" is said only of cases that were held against another machine's.
function flagsOf(twins) {
  const count = (words, test) => twins.some(test) && `${whole(twins.filter(test).length)} ${words}`;
  const hasFlag = (kind) => (one) => one.flags?.some((flag) => flag.kind === kind);
  const compared = twins.flatMap((one) => one.compared ?? []);
  const found = [count("disagree", hasFlag("disagrees")), count("slower", hasFlag("slower"))];
  const own = [count("failed", (one) => !one.predicted), count("busy", (one) => one.busy)];
  const listed = (words) => words.some(Boolean) && make("b", words.filter(Boolean).join(", "));
  const others = someOf(compared.flatMap((one) => one.others));
  const commits = someOf(compared.map((one) => one.commit));
  const how = `${counted(compared.length, "case")} against ${others}, at ${commits}`;
  return [
    compared.length ? [listed(found) || "none", make("div.small.long", how)] : "not compared",
    listed(own) && make("div", listed(own)),
  ];
}

function machineRow(source, view) {
  const twins = twinsOn(source, view.cases);
  const { environment } = twins[0] ?? source.cases[0];
  const names = {
    driver: "driver",
    cuda: "CUDA",
    tensorrt: "TensorRT",
    torch: "torch",
    python: "Python",
  };
  const versions = Object.entries(names)
    .filter(([key]) => environment[key])
    .map(([key, name]) => `${name} ${environment[key]}`);
  const name =
    source === view.source
      ? make("b", source.machine)
      : linkButton(source.machine, () => changeFilter("source", source.name));
  const hardware = environment.gpu_index === null ? "host memory, not a GPU" : environment.device;
  return [
    make("div.fixed", name, make("div.small", hardware)),
    make("span.long", versions.join(", ")),
    someOf(twins.map(commitOf)) || "–",
    whole(twins.length),
    typicalRatio(source, twins, view, "cold"),
    typicalRatio(source, twins, view, "graph"),
    flagsOf(twins),
  ];
}

function flaggedCases(view) {
  const flagged = data.sources.flatMap((source) =>
    twinsOn(source, view.cases).flatMap((one) =>
      (one.flags ?? []).map((flag) => ({ source, one, flag })),
    ),
  );
  if (!flagged.length) return null;
  flagged.sort((a, b) => (b.flag.ratio ?? 1e9) - (a.flag.ratio ?? 1e9));
  const row = ({ source, one, flag }) => [
    linkButton(one.id, () => showCase(one, source)),
    make("span.long", flagText(one, flag)),
  ];
  const rows = flagged.slice(0, MOST_LISTED).map(row);
  return make(
    "details",
    make("summary", `The worst ${rows.length} of ${counted(flagged.length, "flag")}`),
    table(["Case", "Flag"], rows),
  );
}

function machinesChart(view, variant) {
  const cases = view.onHost.filter((one) => one.variant === variant && view.inDtype(one));
  const onGpu = isOnGpu(view.onHost[0]);
  const drawn = new Map(
    data.sources.map((source) => [
      source.label,
      twinsOn(source, cases).filter((one) => isOnCurve(one, "cold") && isOnGpu(one) === onGpu),
    ]),
  );
  const plot = jointPlot(view, drawn, "cold");
  const traces = [...drawn].flatMap(([label, twins], position) => {
    return twins.length ? speedCurve(label, twins, "cold", seriesStyle(position), plot) : [];
  });
  if (!traces.length) return "No passing case has a cold time here.";
  return {
    traces,
    layout: {
      xaxis: sizeAxis(traces),
      yaxis: axis("GB/s", { rangemode: "tozero", tickformat: ",~r" }),
    },
    height: 300 + 10 * traces.length,
    summary: `Cold throughput of ${variant} against size, on ${counted(traces.length / 2, "machine")}.`,
  };
}

function showMachines(view) {
  const headers = ["Machine", "Stack", "Latest", "Cases", "Cold time", "Graph time", "Flags"];
  const note =
    data.sources.length > 1
      ? "Times are median ratios to those of the machine in bold. A case is flagged as slower, or as disagreeing, against other machines with the same stack. Both go by the newest commit that the machines share."
      : "Copy another machine's folder into results/ to see it here.";
  fill(
    byId("machines-table"),
    table(
      headers,
      data.sources.map((source) => machineRow(source, view)),
    ),
    make("p.small", note),
    flaggedCases(view),
  );

  const withRole = (role) => view.onHost.find((one) => one.role === role)?.variant;
  const variant =
    view.variant || (withRole("tuned") ?? withRole("corrected") ?? view.onHost[0].variant);
  fill(
    byId("machines-caption"),
    "Cold throughput",
    make("span", `Of ${variant}, on ${view.host}, at each one's latest commit`),
  );
  showChart("chart-machines", machinesChart(view, variant));
}

function showCaseOnMachines({ chosen }) {
  const rows = data.sources.flatMap((source) => {
    const one = source.byId.get(chosen?.id);
    if (!one) return [];
    const name = make(
      "div.fixed",
      source.machine,
      make("div.small", `${source.stack}, at ${commitOf(one)}`, one.busy && ", GPU busy"),
    );
    return [[name, verdictOf(one), duration(one.cold), duration(one.graph)]];
  });
  fill(
    byId("machines-case"),
    make("h3", "The chosen case", make("span", chosen?.id ?? "None")),
    table(["Machine", "Verdict", "Cold", "Graph"], rows),
  );
}
