// How far a user's op is from the card's limits.

const roofShare = ({ share: part }) => `${(100 * part).toFixed(part >= 0.1 ? 0 : 1)}%`;

// The bandwidth's slope up to each peak of arithmetic, and that peak from there on.
function roofs(cases, [left, right]) {
  const roofed = cases.filter((one) => one.roofline.peak_flop_per_s && peakOf(one));
  return [...groupBy(roofed, (one) => one.roofline.peak_flop_per_s)].map(([peak, [one]], at) => {
    const bandwidth = peakOf(one) * 1e9;
    const x = [left, peak / bandwidth, right];
    return {
      ...{ x, y: x.map((intensity) => Math.min(peak, intensity * bandwidth)) },
      name: `roof: ${figure(peakOf(one))} GB/s, ${flopRate(peak)}`,
      ...{ mode: "lines", hoverinfo: "skip" },
      line: { color: colour("soft"), width: 1.5, dash: ["solid", "dash", "dot"][at % 3] },
    };
  });
}

// A little past whole powers of ten, so that an axis has two labels at least.
const decadesAround = (values) => [
  0.8 * 10 ** Math.floor(Math.log10(Math.min(...values))),
  1.25 * 10 ** Math.ceil(Math.log10(Math.max(...values) * 1.01)),
];

function rooflineChart(cases) {
  const ridge = (one) => one.roofline.peak_flop_per_s / (peakOf(one) * 1e9);
  const across = cases
    .flatMap((one) => [one.roofline.flops_per_byte, ridge(one)])
    .filter((value) => value > 0 && value < Infinity);
  const ends = decadesAround(across);
  const words = (one) =>
    `${flopRate(one.roofline.flop_per_s)} at ${figure(one.roofline.flops_per_byte)} FLOP/byte`;
  const points = [...groupBy(cases, (one) => one.dtype)].map(([name, own], position) => ({
    ...seriesStyle(position),
    ...{ name: plain(clipped(name, 40)), mode: "markers" },
    x: own.map((one) => one.roofline.flops_per_byte),
    y: own.map((one) => one.roofline.flop_per_s),
    hovertext: own.map((one) => lines(one.dtype, one.shape, words(one))),
    customdata: own.map((one) => one.id),
  }));
  const traces = [...roofs(cases, ends), ...points];
  const rates = traces.flatMap((trace) => trace.y);
  const range = decadesAround(rates).map(Math.log10);
  const tickvals = Array.from({ length: 17 }, (_, power) => 10 ** power);
  return {
    traces,
    layout: {
      xaxis: axis("FLOP/byte", { type: "log", range: ends.map(Math.log10), dtick: 1 }),
      yaxis: axis(null, { type: "log", range, tickvals, ticktext: tickvals.map(flopRate) }),
      showlegend: traces.length <= 12,
    },
    summary: cases.map((one) => `${one.id}: ${words(one)}.`).join(" "),
    onClick: revealCell,
  };
}

function shareGauge(cases) {
  const most = Math.max(1, ...cases.map((one) => one.roofline.share));
  return gauge({
    place: (value) => value / most,
    ticks: [0, 0.5, 1].map((part) => [part * most, `${whole(100 * part * most)}%`]),
    limits: [[1, "roofline"]],
    rows: cases.map(({ id, dtype, shape, roofline }) => ({
      label: linkButton(`${dtype} at ${shape}`, () => revealCell(id)),
      marks: [{ value: roofline.share, interval: [0, roofline.share], tone: "right" }],
      words: `${roofShare(roofline)}, bound by ${roofline.bound}`,
    })),
  });
}

function limitsTable(cases) {
  const columns = Object.entries({
    case: (one) => `${one.dtype} at ${one.shape}`,
    "FLOP/s": ({ roofline }) => roofline?.flop_per_s && flopRate(roofline.flop_per_s),
    "FLOP/byte": ({ roofline }) => roofline?.flops_per_byte && figure(roofline.flops_per_byte),
    cold: (one) => duration(one.cold),
    reference: ({ reference, referenceUngated: ungated }) =>
      (reference && duration(reference)) || (ungated && `${duration(ungated)}*`),
  }).filter(([, cell]) => cases.some(cell));
  return table(
    columns.map(([name]) => name),
    cases.map((one) => columns.map(([, cell]) => cell(one) || "")),
  );
}

function whyNoRoofline(cases) {
  if (!cases.some((one) => one.cold)) return "No case was timed, so there is no roofline.";
  const advice = "`--flops`, or `flops` in a check's file, states the op's arithmetic.";
  return cases.some(isOnGpu)
    ? `There is no roofline, since the arithmetic is not known. ${advice}`
    : `Only a GPU has a roofline. On cpu, FLOP/s are shown if the arithmetic is known. ${advice}`;
}

// `remarks` are blocks that say where the peaks come from.
function showRoofline(cases, remarks) {
  byId("roofline").hidden = !cases.some((one) => one.isUsers);
  const known = cases.filter((one) => one.roofline || one.reference || one.referenceUngated);
  const computing = known.filter((one) => one.roofline?.flops_per_byte);
  const roofed = known.filter((one) => one.roofline?.share);
  byId("chart-roofline").parentElement.hidden = !computing.length;
  showChart("chart-roofline", computing.length ? rooflineChart(computing) : "");
  if (!known.length) return fill(byId("limits"), make("p", withCode(whyNoRoofline(cases))));
  fill(
    byId("limits"),
    roofed.length ? shareGauge(roofed) : make("p", "No peak is known here, so there is no roof."),
    limitsTable(known),
    make("div.small", blocksOf(remarks)),
  );
}
