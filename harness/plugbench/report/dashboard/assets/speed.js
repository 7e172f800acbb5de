// Throughput against size, as curves and as a table.

const ROLE_HUES = new Map([
  ["corrected", "right"],
  ["tuned", "tuned"],
  ["baseline", "plain"],
]);

const SMALLEST_ON_CURVE = 256; // bytes; an empty tensor would stretch the axis

const isOnCurve = (one, timing) =>
  ["correct", "consistent"].includes(one.verdict) &&
  one.expected >= SMALLEST_ON_CURVE &&
  apparentSpeed(one, timing);

const settingOf = (one) => JSON.stringify([one.dtype, one.shape]);

// `series` has the cases of each curve under its name. Those of one dtype and shape are drawn at
// one size, that of the op's output, though `memcpy` may write another amount to match its traffic.
// Their points can hide each other, so each one's tooltip has them all.
function jointPlot(view, series, timing) {
  const sizes = groupBy(view.onHost.filter(hasRun), settingOf);
  const entries = [...series].flatMap(([name, own]) => own.map((one) => ({ name, one })));
  const together = groupBy(entries, ({ one }) => settingOf(one));
  const line = ({ name, one }) =>
    `${clipped(name, 48)}: ${figure(trueSpeed(one, timing))} GB/s, ${duration(one[timing])}` +
    (one.busy ? ", GPU busy" : "");
  return {
    sizeOf: (one) =>
      (sizes.get(settingOf(one))?.find(({ role }) => role !== "baseline") ?? one).expected,
    describe: (one) =>
      lines(`${one.dtype} ${one.shape}`, ...together.get(settingOf(one)).map(line)),
  };
}

// A marker for each case, and a line through the median at each size.
function speedCurve(name, cases, timing, style, { sizeOf, describe }) {
  const octaves = [...groupBy(cases, (one) => Math.round(Math.log2(sizeOf(one)))).values()]
    .map((group) => [median(group.map(sizeOf)), median(group.map((one) => trueSpeed(one, timing)))])
    .sort(([a], [b]) => a - b);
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
      x: cases.map(sizeOf),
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

// The fixes, and the baselines that they are held against, by variant.
function curvesOf(view, timing) {
  const settings = new Set(view.onHost.map(settingOf));
  const here = new Set(view.onHost.map((one) => one.variant));
  const isYardstick = (one) =>
    one.role === "baseline" &&
    settings.has(settingOf(one)) &&
    (one.host === view.host || !here.has(one.variant));
  const isFix = (one) =>
    one.role !== "baseline" && (one.role !== "faulty" || one.variant === view.variant);
  const cases = [...view.inFamily.filter(isYardstick), ...view.onHost.filter(isFix)].filter(
    (one) => view.inDtype(one) && isOnCurve(one, timing),
  );
  return groupBy(withOwnMemcpy(cases, timing), (one) => one.variant);
}

// A user's op has no variant for its `memcpy`, but each case has the speed of one.
function withOwnMemcpy(cases, timing) {
  const copies = cases.filter((one) => one.isUsers && one.memcpy && timing === "cold");
  const copy = (one) => ({
    ...one,
    ...{ variant: "memcpy", role: "baseline" },
    cold: one.traffic / one.memcpy / 1e9,
  });
  return [...copies.map(copy), ...cases];
}

function throughputChart(view, timing) {
  const curves = curvesOf(view, timing);
  const cases = [...curves.values()].flat();
  if (timing === "graph" && !isOnGpu(view.onHost[0])) return "Only a GPU runs graphs.";
  if (!cases.length) return `No passing case of 256 B or more has a ${timing} time here.`;
  const [unused, spare] = [new Map(ROLE_HUES), ["other", "hidden", "surprise"]];
  const plot = jointPlot(view, curves, timing);
  const traces = [...curves].flatMap(([name, own], position) => {
    const style = seriesStyle(position, unused.get(own[0].role) ?? spare.shift() ?? "fault");
    unused.delete(own[0].role);
    // An outline shows around the point that is drawn over it.
    if (own[0].role === "baseline")
      Object.assign(style.marker, { symbol: `${style.marker.symbol}-open`, size: 13 });
    return speedCurve(name, own, timing, style, plot);
  });
  const peak = timing === "cold" && peakOf(view.onHost[0]);
  const fastest = Math.max(...cases.map((one) => trueSpeed(one, timing)));
  return {
    traces,
    layout: {
      xaxis: sizeAxis(traces),
      yaxis: axis("GB/s", { range: [0, 1.06 * Math.max(fastest, peak || 0)], tickformat: ",~r" }),
      shapes: peak ? [peakLine(peak, "x")] : [],
    },
    summary: `Throughput against size, ${timing}. The fastest case reaches ${figure(fastest)} GB/s.`,
    onClick: (id) => showCase(view.source.byId.get(id), view.source),
  };
}

// The points of both curves: a row for each dtype and shape.
function speedTable(view) {
  const columns = ["cold", "graph"].flatMap((timing) =>
    [...curvesOf(view, timing)].map(([name, own]) => ({
      ...{ name, timing, own },
      bySetting: groupBy(own, settingOf),
    })),
  );
  const { sizeOf } = jointPlot(view, []);
  const settings = [
    ...groupBy(
      columns.flatMap(({ own }) => own),
      settingOf,
    ),
  ].sort(([, [a]], [, [b]]) => sizeOf(a) - sizeOf(b));
  const cell = (setting) => (column) => {
    const one = column.bySetting.get(setting)?.[0];
    return one ? figure(trueSpeed(one, column.timing)) : "–";
  };
  const rows = settings.map(([setting, [one]]) => [
    `${one.dtype} ${one.shape}`,
    bytes(sizeOf(one)),
    ...columns.map(cell(setting)),
  ]);
  const headers = columns.map(({ name, timing }) => [name, make("div.small", timing)]);
  return rows.length > 0 && table(["case", "output", ...headers], rows);
}

function showSpeed(view) {
  showChart("chart-cold", throughputChart(view, "cold"));
  showChart("chart-graph", throughputChart(view, "graph"));
  const speeds = speedTable(view);
  fill(byId("speeds"), make("h3", "The same in GB/s"), speeds).hidden = !speeds;
  // A user's op gets no time where it has a finding.
  byId("chart-apparent").parentElement.hidden = view.onHost[0].isUsers;
  showChart("chart-apparent", apparentChart(view));
}
