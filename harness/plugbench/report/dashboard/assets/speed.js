// Throughput against size, as curves and as a table.

const ROLE_HUES = new Map([
  ["corrected", "right"],
  ["tuned", "tuned"],
  ["baseline", "plain"],
]);

const SMALLEST_ON_CURVE = 256; // bytes; an empty tensor would stretch the axis

const isOnCurve = (one, timing) =>
  one.verdict === "correct" && one.expected >= SMALLEST_ON_CURVE && apparentSpeed(one, timing);

// A marker for each case, and a line through the median at each size.
function speedCurve(name, cases, timing, style) {
  const octaves = [...groupBy(cases, (one) => Math.round(Math.log2(one.expected))).values()]
    .map((group) => [
      median(group.map((one) => one.expected)),
      median(group.map((one) => trueSpeed(one, timing))),
    ])
    .sort(([a], [b]) => a - b);
  const describe = (one) =>
    lines(
      `${name}, ${one.dtype} ${one.shape}`,
      `${figure(trueSpeed(one, timing))} GB/s, ${duration(one[timing])}`,
      one.busy && "GPU busy",
    );
  const common = { ...style, name: plain(name), legendgroup: `of ${name}` };
  return [
    {
      ...common,
      x: octaves.map(([x]) => x),
      y: octaves.map(([, y]) => y),
      mode: "lines",
      hoverinfo: "skip",
      showlegend: false,
    },
    {
      ...common,
      x: cases.map((one) => one.expected),
      y: cases.map((one) => trueSpeed(one, timing)),
      mode: "markers",
      hovertext: cases.map(describe),
      customdata: cases.map((one) => one.id),
    },
  ];
}

function peakLine(peak, along) {
  const [across, text] = [along === "x" ? "y" : "x", `card's peak, ${figure(peak)} GB/s`];
  const line = { color: colour("soft"), width: 1, dash: "dash" };
  const ends = {
    [`${along}ref`]: "paper",
    [`${along}0`]: 0,
    [`${along}1`]: 1,
    [`${across}0`]: peak,
    [`${across}1`]: peak,
  };
  return { type: "line", line, layer: "below", name: text, showlegend: true, ...ends };
}

function throughputChart(view, timing) {
  const shapes = new Set(view.onHost.map((one) => `${one.dtype}/${one.shape}`));
  const here = new Set(view.onHost.map((one) => one.variant));
  const isYardstick = (one) =>
    one.role === "baseline" &&
    shapes.has(`${one.dtype}/${one.shape}`) &&
    (one.host === view.host || !here.has(one.variant));
  const isFix = (one) =>
    one.role !== "baseline" && (one.role !== "faulty" || one.variant === view.variant);
  const cases = [...view.inFamily.filter(isYardstick), ...view.onHost.filter(isFix)].filter(
    (one) => view.inDtype(one) && isOnCurve(one, timing),
  );
  if (!cases.length) return `No right case has a ${timing} time here.`;
  const [unused, spare] = [new Map(ROLE_HUES), ["other", "hidden", "surprise"]];
  const traces = [...groupBy(cases, (one) => one.variant)].flatMap(([name, own], position) => {
    const style = seriesStyle(position, unused.get(own[0].role) ?? spare.shift() ?? "fault");
    unused.delete(own[0].role);
    return speedCurve(name, own, timing, style);
  });
  const peak = timing === "cold" && peakOf(view.onHost[0]);
  const fastest = Math.max(...cases.map((one) => trueSpeed(one, timing)));
  return {
    traces,
    layout: {
      xaxis: sizeAxis(),
      yaxis: axis("GB/s", { range: [0, 1.06 * Math.max(fastest, peak || 0)], tickformat: ",~r" }),
      shapes: peak ? [peakLine(peak, "x")] : [],
    },
    summary: `Throughput against size, ${timing}. The fastest case reaches ${figure(fastest)} GB/s.`,
    onClick: (id) => showCase(view.source.byId.get(id), view.source),
  };
}

function showSpeed(view) {
  showChart("chart-cold", throughputChart(view, "cold"));
  showChart("chart-graph", throughputChart(view, "graph"));
  showChart("chart-apparent", apparentChart(view));
}
