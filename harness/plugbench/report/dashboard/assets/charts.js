// Charts, through plotly.js. Starting that takes longer than all the rest of the page, so it waits
// for a chart to come into sight, or for a pause.

const waitingCharts = new Map();
const chartsInSight = new Set();
const chartActions = new Map();
let nextChart;

const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const onNewColours = (action) =>
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", action);
const isNarrow = () => innerWidth < 560;

// plotly.js reads some HTML in its labels.
const plain = (text) =>
  String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lines = (...texts) => texts.filter(Boolean).map(plain).join("<br>");
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

const SYMBOLS = ["circle", "diamond", "square", "triangle-up", "cross", "x", "star"];
const HUES = ["right", "tuned", "other", "fault", "hidden", "surprise"];

function seriesStyle(position, hue = HUES[position % HUES.length]) {
  return {
    mode: "lines+markers",
    hoverinfo: "text",
    line: { color: colour(hue), width: 2 },
    marker: { color: colour(hue), size: 7, symbol: SYMBOLS[position % SYMBOLS.length] },
  };
}

const hatched = (hue) => ({
  color: colour("panel"),
  line: { color: colour(hue), width: 1 },
  pattern: { shape: "/", fgcolor: colour(hue), bgcolor: colour("panel"), size: 7, solidity: 0.25 },
});

function axis(title, more = {}) {
  const line = colour("line");
  const named = title && { title: { text: title, standoff: 8 } };
  return {
    ...named,
    gridcolor: line,
    zerolinecolor: line,
    automargin: true,
    fixedrange: true,
    ...more,
  };
}

// With a few ticks at powers of two, however near each other the traces' sizes are.
function sizeAxis(traces) {
  const powers = traces.flatMap((trace) => trace.x).map(Math.log2);
  const [least, most] = [Math.min(...powers) - 0.5, Math.max(...powers) + 0.5];
  const step = [1, 2, 3, 5].find((one) => (most - least) / one <= 5) ?? 10;
  const tickvals = Array.from({ length: 50 }, (_, n) => 2 ** (step * n));
  return axis("output size", {
    type: "log",
    range: [least, most].map((power) => power * Math.log10(2)),
    tickvals,
    ticktext: tickvals.map(bytes),
    tickangle: 0,
  });
}

// An axis with a label for each row, from the top down.
function rowAxis(ticktext) {
  const range = [ticktext.length - 0.5, -0.5];
  const tickvals = ticktext.map((_, row) => row);
  return axis(null, {
    tickvals,
    ticktext,
    range,
    showgrid: false,
    zeroline: false,
    ticklabelstandoff: 6,
  });
}

// `chart` has `traces`, `layout` and a `summary` for screen readers, and may have a `height` and an
// `onClick`. A string in its place is shown as the reason that there is no chart.
function showChart(id, chart) {
  const element = byId(id);
  const isEmpty = typeof chart === "string";
  if (isEmpty || element.classList.contains("empty")) {
    globalThis.Plotly?.purge(element);
    fill(element, isEmpty && chart);
  }
  element.classList.toggle("empty", isEmpty);
  element.role = isEmpty ? null : "img";
  element.ariaLabel = chart.summary ?? null;
  element.style.height = chart.height ? `${chart.height}px` : "";
  isEmpty ? waitingCharts.delete(element) : waitingCharts.set(element, chart);
  chartActions.set(element, chart.onClick);
  requestAnimationFrame(() => setTimeout(drawCharts));
}

// Those out of sight follow one at a time, while nothing else is asked of the page.
function drawCharts(isWanted = (element) => chartsInSight.has(element)) {
  if (document.readyState === "loading") return;
  clearTimeout(nextChart);
  const [first] = [...waitingCharts.keys()].filter((element) => !isWanted(element));
  if (first)
    nextChart = setTimeout(
      drawCharts,
      globalThis.Plotly ? 100 : 1000,
      (element) => element === first,
    );
  for (const [element, chart] of waitingCharts) {
    if (!isWanted(element)) continue;
    if (!globalThis.Plotly) document.head.append(make("script", byId("plotly").textContent));
    waitingCharts.delete(element);
    const isNew = !element.data;
    const layout = {
      height: element.clientHeight,
      margin: { l: 4, r: 12, t: 6, b: 4 },
      paper_bgcolor: colour("panel"),
      plot_bgcolor: colour("panel"),
      font: {
        family: getComputedStyle(element).fontFamily,
        size: isNarrow() ? 10 : 12,
        color: colour("soft"),
      },
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      hovermode: "closest",
      hoverlabel: { bgcolor: colour("ink"), font: { color: colour("panel") }, align: "left" },
      dragmode: false,
      ...chart.layout,
    };
    Plotly.react(element, chart.traces, layout, {
      displayModeBar: false,
      responsive: true,
      showTips: false,
    });
    if (isNew) {
      element.on("plotly_click", ({ points: [{ customdata }] }) => {
        if (customdata) chartActions.get(element)?.(customdata);
      });
    }
  }
}

function watchCharts() {
  const observer = new IntersectionObserver((entries) => {
    for (const entry of entries)
      chartsInSight[entry.isIntersecting ? "add" : "delete"](entry.target);
    drawCharts();
  });
  for (const element of document.querySelectorAll(".chart")) {
    observer.observe(element);
    // plotly.js acts as a finger lifts. The browser's own click comes later, and would land on
    // whatever that action has brought under the finger.
    element.addEventListener("touchend", (event) => {
      const hasActed = chartActions.get(element) && event.target.closest(".draglayer");
      if (hasActed && event.cancelable) event.preventDefault();
    });
  }
  addEventListener("load", () => drawCharts());
  addEventListener("beforeprint", () => drawCharts(() => true));
}
