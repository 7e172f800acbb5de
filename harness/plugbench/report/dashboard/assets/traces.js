// What Nsight Systems saw: bytes against those needed, and the work of one launch over time.

const MOST_TRACES = 16;
const MOST_OPERATIONS = 24;

const traceName = (trace) => `${trace.variant}, ${trace.dtype} ${trace.shape}, on ${trace.host}`;

const fullest = (traces) =>
  traces.sort((a, b) => b.cold.operations.length - a.cold.operations.length)[0];

function showTraces(view) {
  const inFamily = (trace) => trace.family === view.family;
  const traces = view.source.traces.filter(
    (one) => inFamily(one) && view.inDtype(one) && view.inVariant(one),
  );
  const named = (id) => traces.find((trace) => trace.id === id);
  const chosen =
    named(view.trace?.id) ??
    named(view.chosen?.id) ??
    fullest(traces.filter((t) => t.copy === "short")) ??
    traces[0];
  byId("traces").querySelector(".pair").style.display = chosen ? "" : "none";
  if (!chosen) {
    const other = [view.source, ...data.sources].find((source) => source.traces.some(inFamily));
    const showOther = () =>
      choose({ source: other.name, family: view.family, dtype: "", variant: "" });
    const advice = [make("code", "plugbench profile --save"), " stores one. "];
    fill(
      byId("traces-lead"),
      "None of these cases has a stored trace. ",
      advice,
      other && linkButton(`Show those of ${other.label}`, showOther),
    );
    return;
  }
  const isOwn = chosen.id === view.chosen?.id;
  const lacks = !view.source.traceById.has(view.chosen?.id);
  fill(
    byId("trace-whose"),
    !isOwn && [
      `This is the trace of ${traceName(chosen)}, not of the chosen case`,
      view.chosen && `, ${traceName(view.chosen)}${lacks ? ", which has none" : ""}`,
      ".",
    ],
  ).hidden = isOwn;
  const launches = ["cold", "graph"].filter((name) => chosen[name]);
  const launch = launches.includes(view.launch) ? view.launch : "cold";
  offer(
    "trace",
    traces.map((trace) => trace.id),
    chosen.id,
    (id) => traceName(view.source.traceById.get(id)),
  );
  offer("launch", launches, launch);

  const first = traces.indexOf(chosen) - (traces.indexOf(chosen) % MOST_TRACES);
  const shown = traces.slice(first, first + MOST_TRACES);
  const some =
    shown.length < traces.length &&
    ` The chart has ${shown.length} of ${traces.length} cases, around the chosen one.`;
  fill(
    byId("traces-lead"),
    `Recorded by nsys ${chosen.nsys} on ${chosen.environment.description}.`,
    some,
  );
  showChart("chart-bytes", bytesChart(shown));
  showChart("chart-timeline", timelineChart(chosen[launch]));
  fill(
    byId("trace-notes"),
    chosen.notes.map((note) => make("p.finding", make("b", chosen.copy), " ", note)),
  );
}

function bytesChart(traces) {
  const percent = (trace) => (100 * trace.bytes_moved) / Math.max(trace.bytes_needed, 1);
  const words = (trace) =>
    [
      share(trace.bytes_moved, trace.bytes_needed),
      trace.copy !== "exact" && trace.copy,
      trace.bytes_from !== "trace" && "verified",
    ]
      .filter(Boolean)
      .join(", ");
  const common = {
    type: "bar",
    orientation: "h",
    hoverinfo: "none",
    y: traces.map((_, row) => row),
    customdata: traces.map((t) => t.id),
  };
  const moved = (name, marker, wanted) => ({
    ...common,
    name,
    marker,
    x: traces.map((t) => (wanted(t) ? percent(t) : null)),
    showlegend: traces.some(wanted),
  });
  const most = Math.max(100, ...traces.map(percent));
  return {
    traces: [
      { ...common, name: "needed", marker: hatched("fault"), x: traces.map(() => 100), width: 0.4 },
      {
        ...moved("traced", { color: colour("right") }, (t) => t.bytes_from === "trace"),
        width: 0.42,
      },
      {
        ...moved("verified", { color: colour("tuned") }, (t) => t.bytes_from !== "trace"),
        width: 0.42,
      },
    ],
    layout: {
      barmode: "overlay",
      xaxis: axis("share of the bytes needed", { ticksuffix: "%", range: [0, most * 1.02] }),
      yaxis: {
        ...rowAxis(
          traces.map((t) => lines(clipped(t.variant, 24), clipped(`${t.host} ${t.dtype}`, 24))),
        ),
        range: [traces.length - 0.5, -0.7],
      },
      annotations: traces.map((trace, row) => ({
        ...{
          x: 0,
          y: row - 0.2,
          xanchor: "left",
          yanchor: "bottom",
          showarrow: false,
          borderpad: 0,
        },
        text: plain(words(trace)),
        font: { size: 11, color: colour(trace.copy === "exact" ? "soft" : "fault") },
      })),
    },
    height: 100 + 44 * traces.length,
    summary: traces.map((trace) => `${traceName(trace)}: ${words(trace)}.`).join(" "),
    onClick: (id) => choose({ trace: id }, { replace: true }),
  };
}

function timelineChart(launch) {
  const operations = launch.operations.slice(0, MOST_OPERATIONS);
  const label = (one) => {
    if (one.bytes === null) return one.own || !one.layer ? "kernel" : one.layer.split(" ")[0];
    return `${one.name} ${bytes(one.bytes)}`;
  };
  if (!operations.length) return "It asked for no copy and launched no kernel.";
  if (launch.span_seconds === null)
    return `This case gets no time. It asked for: ${operations.map(label).join(", ")}.`;

  const kindOf = (one) =>
    one.bytes_needed !== null ? "wrong length" : one.own ? "the variant's" : "the engine's";
  const markers = new Map([
    ["wrong length", hatched("fault")],
    ["the variant's", { color: colour("right") }],
    ["the engine's", { color: colour("line"), line: { color: colour("plain"), width: 1 } }],
  ]);
  const note = (one) =>
    duration(one.seconds) + (one.bytes_needed === null ? "" : `; needs ${bytes(one.bytes_needed)}`);
  const traces = [...groupBy(operations, kindOf)].map(([name, own]) => ({
    ...{
      name,
      type: "bar",
      orientation: "h",
      marker: markers.get(name),
      width: 0.6,
      hoverinfo: "text",
    },
    ...{
      textposition: "outside",
      cliponaxis: false,
      constraintext: "none",
      textfont: { size: 11 },
    },
    base: own.map((one) => one.start * 1e6),
    x: own.map((one) => one.seconds * 1e6),
    y: own.map((one) => operations.indexOf(one)),
    text: own.map(note),
    hovertext: own.map((one) => lines(one.name, one.layer, note(one))),
  }));
  const cut =
    launch.operations.length > operations.length
      ? `; the first ${operations.length} of ${launch.operations.length}`
      : "";
  return {
    traces,
    layout: {
      barmode: "overlay",
      xaxis: axis(`µs from the launch's first work${cut}`, {
        range: [0, launch.span_seconds * 1e6 * (isNarrow() ? 1.9 : 1.45)],
      }),
      yaxis: rowAxis(operations.map((one) => plain(clipped(label(one), 26)))),
    },
    height: Math.max(110 + 34 * operations.length, 230),
    summary: operations.map((one) => `${label(one)}, ${note(one)}.`).join(" "),
  };
}
