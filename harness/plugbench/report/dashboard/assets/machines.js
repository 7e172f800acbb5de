// The same cases on every machine and software stack.

const MOST_LISTED = 10;

const twinsOn = (source, cases) =>
  cases.map((one) => source.byId.get(one.id)).filter((one) => one && hasRun(one));

// Times compare only for the same work, and never between host memory and a GPU.
function timeRatio(one, other, timing) {
  const isAlike =
    one.expected === other.expected && one.given === other.given && isOnGpu(one) === isOnGpu(other);
  return isAlike && one[timing] && other[timing] ? one[timing] / other[timing] : null;
}

function machineRow(source, view) {
  const twins = twinsOn(source, view.cases);
  const { environment } = twins[0] ?? source.cases[0];
  const typical = (timing) => {
    const ratios = twins
      .map((one) => timeRatio(one, view.source.byId.get(one.id), timing))
      .filter(Boolean);
    return ratios.length ? `${median(ratios).toFixed(2)}×` : "–";
  };
  const count = (words, test) => twins.some(test) && `${whole(twins.filter(test).length)} ${words}`;
  const hasFlag = (kind) => (one) => one.flags?.some((flag) => flag.kind === kind);
  const flags = [
    count("not as predicted", (one) => !one.predicted),
    count("disagree", hasFlag("disagrees")),
    count("slower", hasFlag("slower")),
    count("busy", (one) => one.busy),
  ].filter(Boolean);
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
      : linkButton(source.machine, () => choose({ ...linkTo(view), source: source.name }));
  const hardware = environment.gpu_index === null ? "host memory, not a GPU" : environment.device;
  return [
    make("div.fixed", name, make("div.small", hardware)),
    make("span.long", versions.join(", ")),
    distinct(twins.map((one) => (one.environment.commit ?? "–").slice(0, 8)))
      .slice(0, 3)
      .join(" ") || "–",
    whole(twins.length),
    typical("cold"),
    typical("graph"),
    flags.length ? make("b", flags.join(", ")) : "none",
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
    make("span.long", flag.message),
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
  const traces = data.sources.flatMap((source, position) => {
    const twins = twinsOn(source, cases).filter(
      (one) => isOnCurve(one, "cold") && isOnGpu(one) === onGpu,
    );
    return twins.length ? speedCurve(source.label, twins, "cold", seriesStyle(position)) : [];
  });
  if (!traces.length) return "No right case has a cold time here.";
  return {
    traces,
    layout: { xaxis: sizeAxis(), yaxis: axis("GB/s", { rangemode: "tozero", tickformat: ",~r" }) },
    height: 300 + 10 * traces.length,
    summary: `Cold throughput of ${variant} against size, on ${counted(traces.length / 2, "machine")}.`,
  };
}

function showMachines(view) {
  const headers = ["Machine", "Stack", "Commit", "Cases", "Cold time", "Graph time", "Flags"];
  const note =
    data.sources.length > 1
      ? "Times are median ratios to those of the machine in bold. A case is flagged as slower, or as disagreeing, against other machines with the same commit and stack."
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
  fill(byId("machines-caption"), "Cold throughput", make("span", `Of ${variant}, on ${view.host}`));
  showChart("chart-machines", machinesChart(view, variant));
}

function showCaseOnMachines({ chosen }) {
  const rows = data.sources.flatMap((source) => {
    const one = source.byId.get(chosen?.id);
    if (!one) return [];
    const name = make(
      "div.fixed",
      source.machine,
      make("div.small", source.stack, one.busy && ", GPU busy"),
    );
    return [[name, verdictOf(one), duration(one.cold), duration(one.graph)]];
  });
  fill(
    byId("machines-case"),
    make("h3", "The chosen case", make("span", chosen?.id ?? "None")),
    table(["Machine", "Verdict", "Cold", "Graph"], rows),
  );
}
