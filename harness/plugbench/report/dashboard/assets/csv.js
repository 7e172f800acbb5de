// The results, as a file to download.

const told = (remarks) => remarks?.map(({ kind, message }) => `${kind}: ${message}`).join(" ");

const CSV_COLUMNS = {
  ...Object.fromEntries(
    ["id", "family", "variant", "host", "dtype", "shape", "role", "verdict", "reason"].map(
      (key) => [key, (one) => one[key]],
    ),
  ),
  as_predicted: (one) => one.predicted,
  bytes_expected: (one) => one.expected,
  bytes_correct: (one) => one.right,
  cold_seconds: (one) => one.cold,
  graph_seconds: (one) => one.graph,
  gb_per_s: (one) => trueSpeed(one, "cold"),
  apparent_gb_per_s: (one) => apparentSpeed(one, "cold"),
  memcpy_gb_per_s: (one) => one.memcpy,
  busy: (one) => Boolean(one.busy),
  findings: (one) => told(one.findings),
  ...Object.fromEntries(
    ["device", "peer", "driver", "cuda", "tensorrt", "torch", "python", "commit"].map((key) => [
      key,
      (one) => one.environment[key],
    ]),
  ),
  measured_at: (one) => one.at,
  peak_bytes: (one) => one.memory?.peak,
  mean_bytes: (one) => one.memory?.mean,
  nvml_bytes: (one) => one.memory?.nvml,
  allocations: (one) => one.memory?.warm,
  graph_gb_per_s: (one) => trueSpeed(one, "graph"),
  peak_gb_per_s: peakOf,
  kernels_seconds: (one) => one.kernels,
  notes: (one) => told(one.notes),
  error: (one) => one.accuracy && (one.accuracy.error ?? "inf"),
  error_allowed: (one) => one.accuracy && (one.accuracy.allowed ?? "inf"),
  flop_per_s: (one) => one.roofline?.flop_per_s,
  roofline_share: (one) => one.roofline?.share,
};

// Of a comparison. They are filled in the rows of NEW.
if (data.comparison) {
  for (const name of ["cold", "graph"]) {
    Object.assign(CSV_COLUMNS, {
      [`old_${name}_seconds`]: (one) => one.ratios?.[name]?.old_seconds,
      [`${name}_ratio`]: (one) => one.ratios?.[name]?.ratio,
      [`${name}_ratio_low`]: (one) => one.ratios?.[name]?.interval[0],
      [`${name}_ratio_high`]: (one) => one.ratios?.[name]?.interval[1],
      [`${name}_ratio_verdict`]: (one) => one.ratios?.[name]?.verdict,
    });
  }
}

// A spreadsheet would run text that starts like a formula.
function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// `groups` has pairs of a place, such as a machine, and cases. `placeColumns` come first.
function offerCsv(id, words, placeColumns, groups) {
  const count = groups.reduce((total, [, cases]) => total + cases.length, 0);
  byId(id).hidden = !count;
  fill(byId(id), `${words} ${counted(count, "result")}`).onclick = () => {
    const fields = (columns, one) => Object.values(columns).map((field) => csvField(field(one)));
    const rows = groups.flatMap(([place, cases]) =>
      cases.map((one) => [...fields(placeColumns, place), ...fields(CSV_COLUMNS, one)]),
    );
    const headers = Object.keys({ ...placeColumns, ...CSV_COLUMNS });
    const text = [headers, ...rows].map((row) => `${row.join(",")}\r\n`);
    const href = URL.createObjectURL(new Blob(text, { type: "text/csv" }));
    make("a", { href, download: "plugbench.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
}
