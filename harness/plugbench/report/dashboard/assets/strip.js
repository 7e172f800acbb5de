// A verdict as a sign, and an output as a strip of bytes. Neither relies on colour.

const SIGNS = new Map([
  ["correct", ["✓", "correct"]],
  ["noted", ["i", "correct, with a note"]],
  ["consistent", ["≈", "consistent with its own fp32"]],
  ["faulty", ["✕", "faulty"]],
  ["hidden", ["○", "fault hidden"]],
  ["surprise", ["!", "not as predicted"]],
  ["unjudged", ["!", "no verdict"]],
  ["skipped", ["–", "not run"]],
  ["unknown", ["?", "another verdict"]],
]);

function signOf(one) {
  if (one.verdict === "unjudged") return "unjudged";
  if (!one.predicted && !one.isUsers) return "surprise";
  // Nothing is predicted of a user's op but that it passes. A strict check's note fails it.
  if (!one.predicted) return hasRun(one) ? "faulty" : "unjudged";
  if (one.verdict === "correct" && one.notes) return "noted";
  if (one.verdict === "correct" && one.role === "faulty") return "hidden";
  const isKnown = ["correct", "consistent", "faulty", "skipped"].includes(one.verdict);
  return isKnown ? one.verdict : "unknown";
}

const signMark = (sign) => make(`span.sign.${sign}`, { "aria-hidden": true }, SIGNS.get(sign)[0]);
const verdictOf = (one) => make("span.verdict", signMark(signOf(one)), SIGNS.get(signOf(one))[1]);

const PARTS = new Map([
  [".", "right"],
  ["U", "unwritten"],
  ["u", "partly unwritten"],
  ["W", "wrong"],
  ["w", "partly wrong"],
]);

const part = (name, attributes = {}) => make(`span.part.${name.replace(" ", "-")}`, attributes);

// Runs of like cells, as [name, share of the tensor].
function runsOf(strip) {
  const runs = (strip.cells.match(/(.)\1*/gs) ?? []).map((run) => [
    PARTS.get(run[0]) ?? "unused",
    run.length / strip.cells.length,
  ]);
  const overrun = (count) =>
    count ? [["overrun", Math.min(count / Math.max(strip.bytes, 1), 1)]] : [];
  return [...overrun(strip.before), ...runs, ...overrun(strip.after)];
}

function bar([runs, caption]) {
  const words = runs.map(([name, size]) => `${figure(size * 100)}% ${name}`).join(", then ");
  const parts = runs.map(([name, size]) =>
    part(name, { style: `flex-grow:${size * 1000}`, title: name }),
  );
  const key = distinct(runs.map(([name]) => name)).map((name) => make("li", part(name), name));
  const strip = make("div.bytes", { role: "img", "aria-label": words }, parts);
  return make("div.strip", strip, make("ul.legend", make("li", caption), key));
}

function captionOf(strip) {
  const outside = [
    strip.before && `${bytes(strip.before)} written before its start`,
    strip.after && `${bytes(strip.after)} written past its end`,
  ];
  return [`${strip.tensor}, ${bytes(strip.bytes)}`, ...outside.filter(Boolean)].join("; ");
}

const damageOf = (strip) =>
  runsOf(strip).reduce(
    (sum, [name, size]) => sum + (["right", "unused"].includes(name) ? 0 : size * strip.bytes),
    0,
  );

function stripsOf(one, { worstOnly = false } = {}) {
  let drawn;
  const isIntact = (strip) => !strip.before && !strip.after && !/[^. ]/.test(strip.cells);
  const hasManyIntact = one.strips?.length > (worstOnly ? 1 : 2) && one.strips.every(isIntact);
  if (one.strips && !hasManyIntact) {
    const strips = [...one.strips]
      .sort((a, b) => damageOf(b) - damageOf(a))
      .slice(0, worstOnly ? 1 : undefined);
    drawn = strips.map((strip) => [runsOf(strip), captionOf(strip)]);
  } else if ((one.verdict === "correct" || hasManyIntact) && one.expected) {
    drawn = [[[["right", 1]], `All outputs, ${bytes(one.expected)}`]];
  } else if (
    one.right < one.expected &&
    one.findings?.some((f) => /^(unwritten|wrong-)/.test(f.kind))
  ) {
    const rest = one.findings.some((f) => f.kind === "wrong-values") ? "wrong" : "unwritten";
    const runs = [
      ["right", one.right / one.expected],
      [rest, 1 - one.right / one.expected],
    ];
    drawn = [[runs.filter(([, size]) => size), "Shares only: no places were stored"]];
  } else {
    return null;
  }
  const named = ([name, size]) => [name === "right" && one.noReference ? "no finding" : name, size];
  return drawn.map(([runs, caption]) => bar([runs.map(named), caption]));
}
