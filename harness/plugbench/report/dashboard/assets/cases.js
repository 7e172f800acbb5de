// What is worked out from a case's result.

const hasRun = (one) => one.verdict !== "skipped";
const isOnGpu = (one) => one.environment.gpu_index !== null;
const commitOf = (one) => (one.environment.commit ?? "–").slice(0, 8);

// In GB/s, to the five digits that are stored.
const speedOf = (count, seconds) => Number((count / seconds / 1e9).toPrecision(5));
const apparentSpeed = (one, timing) =>
  one[timing] && one.traffic ? speedOf(one.traffic, one[timing]) : null;
const trueSpeed = (one, timing) =>
  apparentSpeed(one, timing) &&
  speedOf(one.traffic * (one.right / Math.max(one.expected, 1)), one[timing]);

// The card's peak does not bound a copy to another card.
const peakOf = ({ environment }) => (environment.peer ? null : environment.peak_gb_per_s);

function originOf({ environment, at }) {
  const torch = environment.torch ? `, torch ${environment.torch}` : "";
  return `Measured on ${environment.description}; Python ${environment.python}${torch}; ${at.slice(0, 10)}.`;
}

// The case that a grid opens on.
const firstToShow = (cases) =>
  cases.find((one) => one.verdict === "faulty") ??
  cases.find((one) => !one.predicted || one.notes) ??
  cases.find(hasRun) ??
  cases[0];
