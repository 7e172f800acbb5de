// What each variant holds and allocates, at one dtype and shape.

// Those of the case chosen in the grid; until one is, of the headline's.
function memoryCases(view) {
  const metered = view.onHost.filter((one) => one.memory && view.inDtype(one));
  const isLike = (model) => (one) => one.dtype === model.dtype && one.shape === model.shape;
  const leading = !choices().has("case") && view.source.byId.get(view.headline.memory?.case);
  const wanted = leading || view.chosen;
  const model = (wanted && metered.find(isLike(wanted))) ?? metered[0];
  return model ? metered.filter(isLike(model)) : [];
}

function memoryChart(cases, source) {
  const series = [
    ["peak held", "peak", { color: colour("right") }],
    ["mean held", "mean", { color: colour("tuned") }],
    ["seen by NVML", "nvml", hatched("plain")],
  ].filter(([, key]) => cases.some((one) => key in one.memory));
  const most = Math.max(...cases.flatMap((one) => series.map(([, key]) => one.memory[key] ?? 0)));
  const traces = series.map(([name, key, marker]) => ({
    ...{ name, marker, type: "bar", orientation: "h", textposition: "outside" },
    ...{ cliponaxis: false, hoverinfo: "none", constraintext: "none", textfont: { size: 11 } },
    x: cases.map((one) => (one.memory[key] ?? 0) / 2 ** 20),
    y: cases.map((_, row) => row),
    text: cases.map((one) => (key in one.memory ? bytes(one.memory[key]) : "")),
    customdata: cases.map((one) => one.id),
  }));
  return {
    traces,
    layout: {
      xaxis: axis("MiB", { range: [0, (most / 2 ** 20) * (isNarrow() ? 1.5 : 1.2)] }),
      yaxis: rowAxis(cases.map((one) => plain(clipped(one.variant, 24)))),
    },
    height: 100 + 56 * cases.length,
    summary: cases.map((one) => `${one.variant} holds ${bytes(one.memory.peak)}.`).join(" "),
    onClick: (id) => showCase(source.byId.get(id), source),
  };
}

function againstNvml({ nvml, reserved, disagrees }) {
  if (nvml === undefined) return "not read";
  return disagrees ? make("b", `disagrees: ${bytes(nvml)}, not ${bytes(reserved)}`) : "agrees";
}

function showMemory(view) {
  const cases = memoryCases(view);
  byId("memory").hidden = !cases.length;
  if (!cases.length) return showChart("chart-memory", "No case here allocates.");
  const [{ dtype, shape }] = cases;
  fill(byId("memory-caption"), "Bytes held", make("span", `${dtype} ${shape}, on ${view.host}`));
  showChart("chart-memory", memoryChart(cases, view.source));
  const row = (one) => [
    linkButton(one.variant, () => showCase(one, view.source)),
    whole(one.memory.first),
    whole(one.memory.warm),
    duration(one.cold) + (one.ungated ? " *" : ""),
    againstNvml(one.memory),
  ];
  fill(
    byId("memory-table"),
    make("h3", "Allocations and time", make("span", "In the first launch, and in each one after")),
    table(["variant", "first", "after", "cold", "NVML"], cases.map(row)),
    cases.some((one) => one.ungated) &&
      make("p.small", "* Timed without the gate, so the host's time to allocate is included."),
  );
}
