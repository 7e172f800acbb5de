// Rows of marks along one scale, each with its figures in words beside it.

// `place` gives a value's position, from 0 to 1. `ticks` and `limits` have [value, label]. A row has
// a `label`, its `words`, and `marks`; a mark has a `value`, a `tone`, and may have an `interval`,
// and the `id` and `title` of a case.
function gauge({ place, ticks, limits, rows }) {
  const percent = (value) => 100 * Math.min(Math.max(place(value), 0), 1);
  const at = (value) => ({ style: `left:${percent(value)}%` });
  const span = ([low, high]) => ({ style: `left:${percent(low)}%;right:${100 - percent(high)}%` });
  const mark = ({ value, tone, interval, id, title }) => {
    const dot = make(`i.dot.${tone}`, { ...at(value), ...(id && { title }) });
    if (id) dot.addEventListener("click", () => revealCell(id));
    return [interval && make(`i.interval.${tone}`, span(interval)), dot];
  };
  const track = (marks) =>
    make(
      "div.track",
      { "aria-hidden": true },
      ticks.map(([value]) => make("i.tick", at(value))),
      limits.map(([value]) => make("i.limit", at(value))),
      marks.map(mark),
    );
  const scale = (labels) =>
    make(
      "div.row.scale",
      { "aria-hidden": true },
      make(
        "div.track",
        labels.map(([value, label]) => make("span", at(value), label)),
      ),
    );
  const row = ({ label, marks, words }) =>
    make("div.row", make("div.label", label), track(marks), make("div.words", words));
  return make("div.gauge", scale(limits), rows.map(row), scale(ticks));
}

const RATIO_TONES = new Map([
  ["slower", "fault"],
  ["faster", "tuned"],
  ["unsure", "hidden"],
]);

// A ratio has a `label`, its `ratio`, `interval` and `verdict`, and `fails` if it does.
// `thresholds` are in percent.
function ratioGauge(ratios, thresholds = []) {
  const limits = thresholds.map((percent) => [1 + percent / 100, `fails past +${percent}%`]);
  const values = [...ratios.flatMap((one) => one.interval), ...limits.map(([value]) => value)];
  const logs = values.filter((value) => value > 0).map((value) => Math.abs(Math.log(value)));
  const reach = 1.15 * Math.max(0.01, ...logs);
  const digits = (value) => value.toFixed(3);
  const row = ({ label, ratio, interval, verdict, fails }) => ({
    label,
    marks: [{ value: ratio, interval, tone: RATIO_TONES.get(verdict) ?? "plain" }],
    words: [
      `${digits(ratio)} (${interval.map(digits).join(" to ")}) `,
      make("b", fails ? "SLOWER" : verdict),
    ],
  });
  const outer = Number(Math.exp(0.75 * reach).toPrecision(3));
  return gauge({
    place: (value) => 0.5 + Math.log(value) / (2 * reach),
    ticks: [1 / outer, 1, outer].map((value) => [value, `${figure(value)}×`]),
    limits,
    rows: ratios.map(row),
  });
}
