// What was found in the chosen case.

function showDetail({ chosen: one, source }) {
  byId("detail").hidden = !one;
  if (!one) return;
  const speed = (value) => typeof value === "number" && `${figure(value)} GB/s`;
  const isFaulty = one.verdict === "faulty";
  const figures = [
    ["Bytes right", hasRun(one) && one.expected > 0 && share(one.right, one.expected)],
    ["The plugin was given", one.given],
    ["Cold", one.cold && duration(one.cold)],
    ["In a graph", one.graph && duration(one.graph)],
    ["Apparent speed", isFaulty && speed(apparentSpeed(one, "cold"))],
    [isFaulty ? "True speed" : "Speed", speed(trueSpeed(one, "cold"))],
    ["memcpy", speed(one.memcpy)],
    ["Peak memory", one.memory && bytes(one.memory.peak)],
  ].filter(([, value]) => value);
  const notes = [
    signOf(one) === "hidden" &&
      "This variant has a fault, which this dtype and shape do not expose.",
    one.reason && (hasRun(one) && one.predicted ? `Not timed. ${one.reason}` : one.reason),
    one.ungated && "Timed without the gate, so launch overhead is included.",
    one.throttled,
    one.busy && "The GPU was busy with other work, so these times are in doubt.",
    ...(one.flags ?? []).map((flag) => flag.message),
  ];
  const finding = ({ kind, cause, message }) =>
    make("p.finding", make("b", kind), cause && ` [${cause}]`, " ", message);
  const showTrace = () => {
    choose({ trace: one.id });
    goTo("traces");
  };
  fill(
    byId("detail"),
    make("header", make("h3", one.id), verdictOf(one)),
    make(
      "dl",
      figures.map(([name, value]) => make("div", make("dt", name), make("dd", value))),
    ),
    stripsOf(one),
    one.findings?.map(finding),
    notes.filter(Boolean).map((note) => make("p", note)),
    make(
      "p.small",
      originOf(one),
      " ",
      source.traces.some(({ id }) => id === one.id) && linkButton("Show its trace", showTrace),
    ),
  );
}
