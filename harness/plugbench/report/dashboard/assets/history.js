// The chosen case's times over commits, and the regressions among the cases shown.

const NOW_BY_WEIGHT = ["lasts", "unconfirmed", "recovered", "another card"];

const regressionText = ({ figure: name, ratio }) =>
  ratio ? `${ratio.toFixed(2)}× ${name}` : "began to fail";

const isRegression = ({ now }) => now !== "another card";

function historyChart({ source: { commits }, chosen }) {
  const { regressions: slower = [], busy = [], ...times } = chosen?.history ?? {};
  const regressions = slower.filter(isRegression);
  const timings = ["cold", "graph", "kernels"].filter((name) => times[name]);
  if (!timings.length) return "This case has no time in any commit.";
  const describe = (name) => (commit, at) =>
    lines(
      `${shortHash(commit)}, measured ${commit.at.slice(0, 10)}`,
      `${name}: ${duration(Number(`${times[name][at] ?? 0}e-6`))}`,
      busy.includes(at) && "GPU busy",
    );
  const traces = timings.map((name, position) => ({
    ...seriesStyle(position),
    ...{ name, connectgaps: true, x: commits.map((_, at) => at), y: times[name] },
    hovertext: commits.map(describe(name)),
  }));
  const marks = (name, symbol, hue, points, text) => ({
    ...{
      name,
      text,
      mode: "markers+text",
      textposition: "top center",
      hoverinfo: "skip",
      cliponaxis: false,
    },
    x: points.map(([at]) => at),
    y: points.map(([at, timing]) => times[timing]?.[at] ?? 0),
    marker: { symbol, size: 14, color: colour(hue) },
    textfont: { color: colour(hue) },
  });
  const points = regressions.map((one) => [one.position, one.figure]);
  if (points.length)
    traces.push(
      marks("regression", "triangle-up", "fault", points, regressions.map(regressionText)),
    );
  if (busy.length)
    traces.push(
      marks(
        "GPU busy",
        "circle-open",
        "hidden",
        busy.map((at) => [at, timings[0]]),
        "",
      ),
    );

  const step = Math.ceil(commits.length / (isNarrow() ? 3 : 6));
  const tickvals = commits
    .map((_, at) => at)
    .filter((at) => (commits.length - 1 - at) % step === 0);
  const slowest = Math.max(...timings.flatMap((name) => times[name]));
  return {
    traces,
    layout: {
      xaxis: axis("commit", {
        tickvals,
        ticktext: tickvals.map((at) => plain(shortHash(commits[at]))),
        range: [-0.5 - step / 4, commits.length - 0.5 + step / 2],
        zeroline: false,
      }),
      yaxis: axis("µs a launch", { range: [0, slowest * 1.18] }),
    },
    summary: `Times over ${counted(commits.length, "commit")}, with ${counted(regressions.length, "regression")}.`,
  };
}

function showHistory(view) {
  fill(
    byId("history-caption"),
    "The chosen case over commits",
    make("span", view.chosen?.id ?? "None"),
  );
  showChart("chart-history", historyChart(view));
}

function showChanges({ source, cases }) {
  const ratios = cases.flatMap((one) =>
    (one.history.changes ?? []).map((change) => {
      const name = linkButton(`${one.dtype} ${one.shape}`, () => showCase(one, source, "history"));
      return { ...change, label: [name, " ", make("span.small", change.figure)] };
    }),
  );
  const how =
    "Each latest time over the median of up to three commits before, with the interval that the noise between runs allows";
  fill(
    byId("changes"),
    ratios.length > 0 && [make("h3", "The latest change", make("span", how)), ratioGauge(ratios)],
  ).hidden = !ratios.length;
}

function showRegressions({ source, cases }) {
  const built = [make("a", { href: data.asv }, "asv's own pages"), " have every graph."];
  const notBuilt = [
    "For a link to asv's own pages, run ",
    make("code", "asv publish --html-dir site/asv"),
    " before ",
    make("code", "plugbench publish"),
    ".",
  ];
  fill(
    byId("history-lead"),
    `This machine and stack have results of ${counted(source.commits.length, "commit")}. `,
    data.asv ? built : notBuilt,
  );
  const found = cases.flatMap((one) =>
    (one.history.regressions ?? []).map((regression) => ({ one, ...regression })),
  );
  const weight = ({ now }) => NOW_BY_WEIGHT.indexOf(now);
  found.sort((a, b) => weight(a) - weight(b) || (b.ratio ?? 1e9) - (a.ratio ?? 1e9));
  const rows = found.slice(0, MOST_LISTED).map((regression) => {
    const { one, position, now, ratio, runs_before: runs } = regression;
    const name = linkButton(`${one.variant}, ${one.dtype} ${one.shape}`, () =>
      showCase(one, source, "history"),
    );
    const against = `against ${counted(runs, "earlier run")}`;
    return [
      name,
      shortHash(source.commits[position]),
      make("div.fixed", regressionText(regression), ratio && make("div.small", against)),
      now,
    ];
  });
  const shifted = ([position, share]) =>
    make(
      "p.alert",
      `At ${shortHash(source.commits[position])}, memcpy itself took up to ${(1 + share).toFixed(2)}× as long in a graph, so launches cost more in that run. `,
      "There, a case that spends its time on launches is flagged only for a larger change. ",
      make("code", "plugbench compare"),
      " can tell.",
    );
  const none =
    source.commits.length > 1
      ? `None in these ${counted(cases.filter(hasRun).length, "case")}.`
      : "It takes two commits to find one.";
  fill(
    byId("regressions"),
    make(
      "h3",
      "Regressions",
      make("span", "Slower than the commits before, beyond the noise; or failing where it passed"),
    ),
    rows.length ? table(["Case", "Commit", "Change", "Now"], rows) : make("p", none),
    source.launchShifts.map(shifted),
    found.some(({ now }) => now === "unconfirmed") &&
      make("p.small", "Unconfirmed: no later commit has measured it again."),
    !found.every(isRegression) &&
      make(
        "p.small",
        "Another card: no earlier run used this one, and cards of one model can differ by that much. It does not count as a regression.",
      ),
    found.length > rows.length &&
      make(
        "p.small",
        `The worst ${rows.length} of ${whole(found.length)}. The filters narrow the list.`,
      ),
  );
}
