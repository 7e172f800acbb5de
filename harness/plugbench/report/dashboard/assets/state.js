// What the dashboard shows of its data, for the choices in the URL.

for (const source of data.sources) {
  source.name = `${source.machine}/${source.stack}`;
  source.label = `${source.machine} · ${source.stack}`;
  for (const one of [...source.cases, ...source.traces]) {
    one.id = [one.family, one.variant, one.host, one.dtype, one.shape].join("/");
    one.environment = source.environments[one.environment];
  }
  source.byId = new Map(source.cases.map((one) => [one.id, one]));
  source.commitPositions = new Map(source.commits.map(({ hash }, at) => [hash, at]));
  source.traceById = new Map(source.traces.map((one) => [one.id, one]));
}

const isNamed = (name) => (one) => one.name === name;

// A link needs only its case, which says the rest.
function sourceAskedFor(asked) {
  const hasIt = (source) =>
    source.byId.has(asked.get("case")) || source.families.some(isNamed(asked.get("family")));
  return (
    data.sources.find(isNamed(asked.get("source"))) ?? data.sources.find(hasIt) ?? data.sources[0]
  );
}

// A choice that the data does not have gives way to the default, and `notices` says so.
function currentView() {
  const asked = choices();
  const source = sourceAskedFor(asked);
  const linked = source.byId.get(asked.get("case"));
  const lacking = [];
  const pick = (key, offered, usual = offered[0]) => {
    if (offered.includes(asked.get(key))) return asked.get(key);
    if (asked.get(key)) lacking.push(`${key} ${asked.get(key)}`);
    return offered.includes(usual) ? usual : offered[0];
  };

  const offers = { family: source.families.map((one) => one.name) };
  const family = pick("family", offers.family, linked?.family);
  const inFamily = source.cases.filter((one) => one.family === family);
  offers.host = distinct([...inFamily.filter(hasRun), ...inFamily].map((one) => one.host));
  const host = pick("host", offers.host, linked?.family === family && linked.host);
  const onHost = inFamily.filter((one) => one.host === host);
  for (const key of ["dtype", "variant"])
    offers[key] = ["", ...distinct(onHost.map((one) => one[key]))];
  const [dtype, variant] = [pick("dtype", offers.dtype), pick("variant", offers.variant)];
  if (asked.get("case") && !linked) lacking.push(`case ${asked.get("case")}`);

  const inDtype = (one) => !dtype || one.dtype === dtype;
  const inVariant = (one) => !variant || one.variant === variant;
  const cases = onHost.filter((one) => inDtype(one) && inVariant(one));
  const headline = source.families.find(isNamed(family));
  const named = (id) => cases.find((one) => one.id === id);
  const isChosen = cases.includes(linked);
  const chosen = isChosen
    ? linked
    : (named(headline.memory?.case) ?? named(headline.wrong?.case) ?? firstToShow(cases));
  const isElsewhere = asked.get("source") && asked.get("source") !== source.name;
  return {
    ...{ source, family, host, dtype, variant, offers, headline, inDtype, inVariant },
    ...{ inFamily, onHost, cases, chosen, isChosen },
    trace: source.traceById.get(asked.get("trace")),
    launch: asked.get("launch") === "graph" ? "graph" : "cold",
    notices: [
      isElsewhere && `This page has no results of ${asked.get("source")}.`,
      lacking.length > 0 && `${source.label} has no results of ${lacking[0]} here.`,
      (isElsewhere || lacking.length > 0) && `It shows ${family} on ${host}, of ${source.label}.`,
    ],
  };
}

// The machine is always named, so that a link outlives the coming of others.
const linkTo = ({ source, family, host, dtype, variant, ...view }) => ({
  ...{ source: source.name, family, host, dtype, variant },
  case: view.isChosen && view.chosen.id,
  trace: view.trace?.family === family && view.trace.id,
  launch: view.launch !== "cold" && view.launch,
});

// Lifts the filters that would hide it.
function showCase(one, source, section) {
  const view = currentView();
  choose({
    source: source.name,
    family: one.family,
    host: one.host,
    dtype: view.inDtype(one) && view.dtype,
    variant: view.inVariant(one) && view.variant,
    case: one.id,
    trace: null,
  });
  section ? goTo(section) : goToCase();
}

// It keeps the rest of what is shown, but for a host that was only the default, and a trace that
// was picked beside another case.
function changeFilter(name, value) {
  const view = currentView();
  const kept = linkTo(view);
  if (view.host === view.offers.host[0]) kept.host = null;
  if (name !== "launch") kept.trace = null;
  choose({ ...kept, [name]: value });
}
