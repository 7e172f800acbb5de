// The choices in the URL's fragment, and the ways from one part of a page to another.

// A bare `#history` is short for `#section=history`.
const choices = () => new URLSearchParams(location.hash.slice(1).replace(/^\w+$/, "section=$&"));

// A page's `render` draws the choices, and returns those that a link to that view needs.
// A new filter is a step in the browser's history; a new cell of the grid is not.
function choose(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](
    "seen",
    "",
    fragmentOf({ ...Object.fromEntries(choices()), section: null, ...changes }),
  );
  settle();
}

function fragmentOf(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return `#${new URLSearchParams(given)}`.replaceAll("%2F", "/");
}

// Afterwards the URL says what is shown, whatever it asked for.
function settle() {
  const view = render();
  const sections = [...document.querySelectorAll("section:not([hidden])")].map(({ id }) => id);
  const shown = fragmentOf({
    ...view,
    section: sections.find((id) => id === choices().get("section")),
  });
  if (history.state === null || (location.hash && location.hash !== shown))
    history.replaceState("seen", "", location.hash ? shown : location.href);
  const link = (section) =>
    make("a", { href: fragmentOf({ ...view, section }) }, byId(`${section}-title`).textContent);
  fill(document.querySelector("nav"), sections.map(link));
}

// Says where the page shows other than what was asked for.
function showNotice(sentences) {
  const told = sentences.filter(Boolean);
  const close = linkButton("Close", () => showNotice([]));
  fill(byId("notice"), told.length > 0 && [told.join(" "), " ", close]).hidden = !told.length;
}

function goTo(section) {
  byId(section).focus({ preventScroll: true });
  byId(section).scrollIntoView();
}

// With as much of the grid above it as fits.
function goToCase() {
  goTo("verdicts");
  byId("detail").scrollIntoView({ block: "nearest" });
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

function start() {
  const arrive = () => {
    const isNew = history.state === null;
    settle();
    if (isNew && choices().has("section")) goTo(choices().get("section"));
    else if (isNew && choices().has("case")) goToCase();
  };
  addEventListener("popstate", arrive);
  // A move to a section is no step in the browser's history.
  document.querySelector("nav").addEventListener("click", (event) => {
    if (!event.target.hash || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    history.replaceState("seen", "", event.target.hash);
    goTo(choices().get("section"));
  });
  watchGrid();
  watchCharts();
  arrive();
}
