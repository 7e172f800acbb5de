// The latest results, as a file to download.

const CSV_COLUMNS = {
  machine: (_, source) => source.machine,
  stack: (_, source) => source.stack,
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
  findings: (one) => one.findings?.map(({ kind, message }) => `${kind}: ${message}`).join(" "),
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
};

// A spreadsheet would run text that starts like a formula.
function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// `groups` has pairs of a source and some of its cases.
function offerCsv(id, words, groups) {
  const count = groups.reduce((total, [, cases]) => total + cases.length, 0);
  fill(byId(id), `${words} ${counted(count, "result")}`).onclick = () => {
    const fields = Object.values(CSV_COLUMNS);
    const rows = groups.flatMap(([source, cases]) =>
      cases.map((one) => fields.map((field) => csvField(field(one, source)))),
    );
    const text = [Object.keys(CSV_COLUMNS), ...rows].map((row) => `${row.join(",")}\r\n`);
    const href = URL.createObjectURL(new Blob(text, { type: "text/csv" }));
    make("a", { href, download: "plugbench.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
}
