// Error against tolerance: a row for each type and format, with a mark for each shape.

const errorShare = (accuracy) => accuracy.share ?? Infinity;

function magnitude(value) {
  if (value === null) return "∞";
  return value >= 1e5 || (value && value < 1e-3) ? value.toExponential(2) : figure(value);
}

// Never rounded across the tolerance.
function shareInWords(value) {
  if (value > 1e9) return "far past the tolerance";
  if (value > 1) return `${magnitude(Math.max(value, 1.01))}× the tolerance`;
  return `${value < 0.01 ? "under 1" : Math.floor(100 * value)}% of the tolerance`;
}

function errorInWords(accuracy) {
  if (accuracy.error === 0) return "none";
  const allowed = `${magnitude(accuracy.error)}, where ${magnitude(accuracy.allowed)} is allowed`;
  return `${shareInWords(errorShare(accuracy))}: ${allowed}`;
}

function showAccuracy(cases) {
  byId("accuracy").hidden = !cases.some((one) => one.isUsers);
  const judged = cases.filter((one) => one.accuracy);
  if (!judged.length) {
    const why = "The outputs had to be exact copies, there was no reference, or none was compared.";
    return fill(byId("errors"), make("p", `No error was measured. ${why}`));
  }
  const mark = (one) => ({
    id: one.id,
    title: `${one.shape}: ${errorInWords(one.accuracy)}`,
    value: errorShare(one.accuracy),
    tone: one.verdict === "faulty" ? "fault" : "right",
  });
  const rows = [...groupBy(judged, (one) => one.dtype)].map(([label, own]) => {
    const worst = own.reduce((a, b) => (errorShare(b.accuracy) > errorShare(a.accuracy) ? b : a));
    const where = linkButton(worst.shape, () => revealCell(worst.id));
    const words =
      worst.accuracy.error === 0
        ? `No error in ${counted(own.length, "case")}`
        : [errorInWords(worst.accuracy), ", at ", where];
    return { label, marks: own.map(mark), words };
  });
  const ticks = [
    [1e-3, "≤0.1%"],
    [1e-2, "1%"],
    [1e-1, "10%"],
    [1, "100%"],
    [10, "10×"],
    [100, "≥100×"],
  ];
  const place = (value) => (Math.log10(value) + 3) / 5;
  fill(byId("errors"), gauge({ place, ticks, limits: [[1, "tolerance"]], rows }));
}
