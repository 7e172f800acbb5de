// The top of the page: the headline's three cards, where they came from, and any warnings.

function showHeadline({ source, headline, inFamily, cases }) {
  const link = (words, one) => linkButton(words, () => showCase(one, source));
  const card = (key, heading, content = headline[key]) => {
    const { figure: value, label, lines: texts, case: id, elsewhere } = content ?? {};
    const [one, twin] = [source.byId.get(id), source.byId.get(elsewhere)];
    return (
      value &&
      make(
        `div.panel.card.${key}`,
        make("h2", heading),
        make("p.figure", value),
        make("p.small", label),
        key === "wrong" && stripsOf(one, { worstOnly: true }),
        key === "speed" && speedBars(one),
        key === "fix" && stripsOf(source.byId.get((headline.speed ?? headline.memory)?.case) ?? {}),
        texts.map((text) => make("p", withCode(text))),
        one &&
          make(
            "div.links",
            link("Show this case", one),
            twin && link(`As ${twin.dtype} on ${twin.host}`, twin),
          ),
      )
    );
  };
  const shown = [headline.wrong, headline.speed, headline.memory, ...headline.engines]
    .map((one) => source.byId.get(one?.case))
    .filter(Boolean);
  const commits = distinct(inFamily.filter(hasRun).map(commitOf));
  const hasFix = inFamily.some((one) => one.role === "faulty");
  const origins = (shown.length ? shown : inFamily.slice(0, 1)).map(originOf);
  const hosts = distinct(inFamily.map((one) => one.host)).join(", ");
  const scope = `These counts cover all hosts (${hosts}), dtypes and variants. The grid shows ${whole(cases.length)} of those ${counted(inFamily.length, "case")}.`;
  fill(
    byId("headline"),
    make("h1", headline.title),
    headline.background && make("p.lead", headline.background),
    make(
      "div.cards",
      card("wrong", hasFix ? "What was wrong" : "What is wrong"),
      card("fix", hasFix ? "What fixes it" : "What has no finding"),
      card("speed", hasFix ? "How fast the fix is" : "How fast it is"),
      card("memory", "What the fix saves"),
      headline.engines.map((one) => card("engine", source.byId.get(one.case).variant, one)),
    ),
    cases.length < inFamily.length && make("p.small.scope", scope),
    distinct(origins).map((origin) => make("p.small", origin)),
    commits.length > 1 &&
      make("p.small", `These cases were last measured at different commits: ${someOf(commits)}.`),
  );
  showAlerts(source, inFamily);
}

function speedBars(one) {
  const rows = [
    [one.variant, trueSpeed(one, "cold")],
    ["memcpy", one.memcpy],
    ["peak", peakOf(one)],
  ].filter(([, v]) => v);
  const most = Math.max(...rows.map(([, value]) => value));
  const row = ([name, value]) => [
    make("span", name),
    make("i", { style: `width:${(100 * value) / most}%` }),
    make("span", figure(value)),
  ];
  return make("div.meter", rows.map(row));
}

// One for each thing that is said, with all of its cases.
function notesOf(cases, source) {
  const all = cases.flatMap((one) => (one.notes ?? []).map((note) => ({ one, ...note })));
  return [...groupBy(all, ({ kind, message }) => kind + message).values()].map((own) => {
    const [{ one, kind, message }] = own;
    const where = linkButton(`${one.dtype} ${one.shape}`, () => showCase(one, source));
    const more = own.length > 1 && ` and ${own.length - 1} more`;
    return make("p.alert.note", make("b", `Note: ${kind} `), withCode(message), " ", where, more);
  });
}

function showAlerts(source, inFamily) {
  const about = (cases, words) =>
    cases.length > 0 &&
    make(
      "p.alert",
      `${counted(cases.length, "case")} ${words} `,
      linkButton("Show the first", () => showCase(cases[0], source)),
    );
  fill(
    byId("alerts"),
    about(
      source.cases.filter((one) => !one.predicted && !one.isUsers),
      "on this machine did not come out as predicted.",
    ),
    about(
      source.cases.filter((one) => !one.predicted && one.isUsers),
      "of this machine's checks failed, or got no verdict.",
    ),
    about(
      inFamily.filter((one) => one.busy),
      "ran while the GPU was busy with other work, which puts the times in doubt.",
    ),
    notesOf(inFamily, source),
    data.problems.map((problem) => make("p.alert", make("b", "Left out: "), problem)),
  );
}
