// The data, and the choices in the URL's fragment that say what is shown of it.

const data = JSON.parse(byId("data").textContent);

for (const source of data.sources) {
  source.name = `${source.machine}/${source.stack}`;
  source.label = `${source.machine} · ${source.stack}`;
  for (const one of [...source.cases, ...source.traces]) {
    one.id = [one.family, one.variant, one.host, one.dtype, one.shape].join("/");
    one.environment = source.environments[one.environment];
  }
  source.byId = new Map(source.cases.map((one) => [one.id, one]));
  source.traceById = new Map(source.traces.map((one) => [one.id, one]));
}

const hasRun = (one) => one.verdict !== "skipped";
const isOnGpu = (one) => one.environment.gpu_index !== null;
const apparentSpeed = (one, timing) =>
  one[timing] && one.traffic ? one.traffic / one[timing] / 1e9 : null;
const trueSpeed = (one, timing) =>
  apparentSpeed(one, timing) &&
  (apparentSpeed(one, timing) * one.right) / Math.max(one.expected, 1);

const choices = () => new URLSearchParams(location.hash.slice(1));

// A choice that the data does not have falls back to the default, so any old link opens.
function currentView() {
  const asked = choices();
  const pick = (key, offered) => (offered.includes(asked.get(key)) ? asked.get(key) : offered[0]);

  const source = data.sources.find((one) => one.name === asked.get("source")) ?? data.sources[0];
  const offers = { family: source.families.map((one) => one.name) };
  const family = pick("family", offers.family);
  const inFamily = source.cases.filter((one) => one.family === family);
  offers.host = distinct([...inFamily.filter(hasRun), ...inFamily].map((one) => one.host));
  const host = pick("host", offers.host);
  const onHost = inFamily.filter((one) => one.host === host);
  for (const key of ["dtype", "variant"])
    offers[key] = ["", ...distinct(onHost.map((one) => one[key]))];
  const [dtype, variant] = [pick("dtype", offers.dtype), pick("variant", offers.variant)];

  const inDtype = (one) => !dtype || one.dtype === dtype;
  const inVariant = (one) => !variant || one.variant === variant;
  const cases = onHost.filter((one) => inDtype(one) && inVariant(one));
  const headline = source.families.find((one) => one.name === family);
  const named = (id) => cases.find((one) => one.id === id);
  const chosen =
    named(asked.get("case")) ??
    named(headline.wrong?.case) ??
    cases.find((one) => one.verdict === "faulty") ??
    cases.find(hasRun) ??
    cases[0];
  return {
    ...{ source, family, host, dtype, variant, offers, headline, inDtype, inVariant },
    ...{ inFamily, onHost, cases, chosen },
    trace: asked.get("trace"),
    launch: pick("launch", ["cold", "graph"]),
  };
}

// A new filter is a step in the browser's history; a new cell of the grid is not.
function choose(changes, { replace = false } = {}) {
  const next = choices();
  for (const [key, value] of Object.entries(changes))
    value ? next.set(key, value) : next.delete(key);
  history[replace ? "replaceState" : "pushState"](null, "", `#${next}`.replaceAll("%2F", "/"));
  render();
}

// Lifts the filters that would hide it.
function showCase(one, source, section = "verdicts") {
  const view = currentView();
  choose({
    source: source.name,
    family: one.family,
    host: one.host,
    dtype: view.inDtype(one) && view.dtype,
    variant: view.inVariant(one) && view.variant,
    case: one.id,
  });
  goTo(section);
}

function goTo(section) {
  byId(section).focus({ preventScroll: true });
  byId(section).scrollIntoView();
}

function offer(name, values, chosen, labelOf = (value) => value || "all") {
  const select = document.querySelector(`select[name=${name}]`);
  fill(
    select,
    values.map((value) => make("option", { value }, labelOf(value))),
  );
  select.value = chosen;
  select.disabled = !values.length;
}
