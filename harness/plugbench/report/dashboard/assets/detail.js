// What was found in the chosen case.

// An op that crashed left no bytes to count, and one that failed a later check had them all right.
function hasCountedBytes(one) {
  const isDamaged = one.findings?.some(({ kind }) => /^(unwritten|wrong-)/.test(kind));
  const isShort = one.right < one.expected && (one.right > 0 || isDamaged);
  return one.expected > 0 && (one.verdict === "correct" || Boolean(one.strips) || isShort);
}

function figuresOf(one) {
  const speed = (value) => typeof value === "number" && `${figure(value)} GB/s`;
  const isFaulty = one.verdict === "faulty";
  const bytesLabel = one.noReference ? "Bytes with no finding" : "Bytes right";
  return [
    [bytesLabel, hasCountedBytes(one) && share(one.right, one.expected)],
    ["Worst error", one.accuracy && errorInWords(one.accuracy)],
    ["The plugin was given", one.given],
    ["Reformats", one.reformats && whole(one.reformats)],
    ["Cold", one.cold && duration(one.cold)],
    ["In a graph", one.graph && duration(one.graph)],
    ["Apparent speed", isFaulty && speed(apparentSpeed(one, "cold"))],
    [isFaulty ? "True speed" : "Speed", speed(trueSpeed(one, "cold"))],
    ["memcpy", speed(one.memcpy)],
    ["Of the roofline", one.roofline?.share && roofShare(one.roofline)],
    ["Peak memory", one.memory && bytes(one.memory.peak)],
  ].filter(([, value]) => value);
}

function reasonOf(one) {
  if (!one.reason || (one.isUsers && one.findings)) return null;
  const reason = one.reason.replace(/\.?$/, ".");
  if (!one.predicted) return reason;
  return hasRun(one) ? `${one.cold ? "" : "Not timed. "}${reason}` : `Not run: ${reason}`;
}

const trialsNotRun = (one) =>
  [...groupBy(one.trialsNotRun ?? [], ([, reason]) => reason.replace(/\.$/, ""))].map(
    ([reason, own]) => `Not run: ${own.map(([trial]) => trial).join(", ")}, since ${reason}.`,
  );

const flagText = ({ compared }, flag) =>
  `At commit ${compared.commit}, with ${compared.stack}, ${flag.message}`;

// `place` names its machine or check, `repeat` is a command, and `link` leads to more about it.
function showDetail(one, { place, repeat, link } = {}) {
  byId("detail").hidden = !one;
  if (!one) return;
  const remarks = [
    signOf(one) === "hidden" &&
      "This variant has a fault, which this dtype and shape do not expose.",
    one.verdict === "unjudged" && "No reference judged its values.",
    reasonOf(one),
    ...trialsNotRun(one),
    one.ungated && "Timed without the gate, so launch overhead is included.",
    one.throttled,
    one.busy && "The GPU was busy with other work, so these times are in doubt.",
    ...(one.flags ?? []).map((flag) => flagText(one, flag)),
  ];
  const finding = ({ kind, cause, message }) =>
    make("p.finding", make("b", kind), cause && ` [${cause}]`, " ", withCode(message));
  const note = ({ kind, message }) =>
    make("p.note", make("b", `Note: ${kind}`), " ", withCode(message));
  fill(
    byId("detail"),
    make("header", make("h3", one.id), verdictOf(one)),
    place && make("p.small.place", place),
    make(
      "dl",
      figuresOf(one).map(([name, value]) => make("div", make("dt", name), make("dd", value))),
    ),
    stripsOf(one),
    one.findings?.map(finding),
    one.notes?.map(note),
    remarks.filter(Boolean).map((remark) => make("p", withCode(remark))),
    repeat && [make("p.small", "To repeat this failure:"), commandOf(repeat)],
    make("p.small", originOf(one), " ", link),
  );
}
