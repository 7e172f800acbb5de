// What each variant holds and allocates, at one dtype and shape.

// Those of the case that is chosen in the grid.
const memoryCases = ({ onHost, chosen }) =>
  onHost.filter((one) => one.memory && chosen && settingOf(one) === settingOf(chosen));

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

// With both of the figures that it holds against each other.
function againstNvml({ nvml, reserved, disagrees }) {
  if (nvml === undefined) return "not read";
  if (reserved === undefined) return bytes(nvml);
  return [bytes(nvml), disagrees ? make("b", ", disagrees") : ", agrees"];
}

function showMemory(view) {
  byId("memory").hidden = !view.onHost.some((one) => one.memory);
  const cases = memoryCases(view);
  const setting = view.chosen ? `${view.chosen.dtype} ${view.chosen.shape}` : "No case";
  fill(byId("memory-caption"), "Bytes held", make("span", `${setting}, on ${view.host}`));
  byId("memory-table").hidden = !cases.length;
  if (!cases.length)
    return showChart("chart-memory", "No memory was measured at this dtype and shape.");
  showChart("chart-memory", memoryChart(cases, view.source));
  const row = (one) => [
    linkButton(one.variant, () => showCase(one, view.source)),
    whole(one.memory.first),
    whole(one.memory.warm),
    duration(one.cold) + (one.ungated ? " *" : ""),
    "reserved" in one.memory ? bytes(one.memory.reserved) : "–",
    againstNvml(one.memory),
  ];
  fill(
    byId("memory-table"),
    make("h3", "Allocations and time", make("span", "In the first launch, and in each one after")),
    table(["variant", "first", "after", "cold", "reserved", "NVML"], cases.map(row)),
    cases.some((one) => "nvml" in one.memory) &&
      make("p.small", `NVML agrees if it is within ${bytes(data.nvmlSlack)} of what was reserved.`),
    cases.some((one) => one.ungated) &&
      make("p.small", "* Timed without the gate, so the host's time to allocate is included."),
  );
}
