// A faulty variant's apparent speed beside its true one.

function apparentChart(view) {
  const timed = view.cases.filter((one) => one.verdict === "faulty" && apparentSpeed(one, "cold"));
  if (!timed.length) return "No faulty case among these was timed.";
  // Of each variant, the largest case that gets about half right, or else the largest.
  const rank = (one) => Math.abs(one.right / one.expected - 0.5) < 0.2;
  const cases = [...groupBy(timed, (one) => one.variant).values()]
    .map((own) =>
      own.reduce((a, b) => ((rank(b) - rank(a) || b.expected - a.expected) > 0 ? b : a)),
    )
    .sort((a, b) => rank(b) - rank(a) || b.expected - a.expected);
  const fixOf = (one) => {
    const isFix = (other) =>
      ROLE_HUES.has(other.role) && other.role !== "baseline" && isOnCurve(other, "cold");
    const twins = view.onHost.filter(
      (other) => other.dtype === one.dtype && other.shape === one.shape && isFix(other),
    );
    return twins.length ? Math.max(...twins.map((other) => trueSpeed(other, "cold"))) : null;
  };
  const series = [
    ["apparent", cases.map((one) => apparentSpeed(one, "cold")), hatched("fault")],
    ["true", cases.map((one) => trueSpeed(one, "cold")), { color: colour("fault") }],
    [
      "the fix",
      cases.map(fixOf),
      { color: colour("line"), line: { color: colour("right"), width: 1.5 } },
    ],
  ];
  // A copy of nothing has no limit to its apparent speed, so bars are cut.
  const most = Math.min(
    Math.max(...series.flatMap(([, values]) => values)),
    2.2 * Math.max(...series[1][1], ...series[2][1]) || Infinity,
  );
  const traces = series.map(([name, values, marker]) => ({
    ...{
      name,
      marker,
      type: "bar",
      orientation: "h",
      textposition: "outside",
      cliponaxis: false,
      hoverinfo: "none",
    },
    x: values.map((value) => value && Math.min(value, most)),
    y: cases.map((_, row) => row),
    text: values.map((value) =>
      value === null ? "" : `${value > most ? "▸ " : ""}${figure(value)}`,
    ),
    constraintext: "none",
    textfont: { size: 11 },
    customdata: cases.map((one) => one.id),
  }));
  const peak = peakOf(view.onHost[0]);
  const words = (one, row) =>
    `${one.variant} seems to reach ${figure(series[0][1][row])} GB/s, and truly ${figure(series[1][1][row])}.`;
  return {
    traces,
    layout: {
      xaxis: axis("GB/s, cold", { range: [0, most * (isNarrow() ? 1.4 : 1.1)], tickformat: ",~r" }),
      yaxis: rowAxis(
        cases.map((one) =>
          lines(clipped(one.variant, 24), clipped(`${one.dtype} ${one.shape}`, 24)),
        ),
      ),
      shapes: peak && peak < most ? [peakLine(peak, "y")] : [],
    },
    height: 100 + 56 * cases.length,
    summary: cases.map(words).join(" "),
    onClick: (id) => showCase(view.source.byId.get(id), view.source),
  };
}
