// Draws the numbers of page_data.py with Plotly, and works the page's controls.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];

const CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: "autosize",
  // Only these, because others lead to Plotly's own servers.
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
  toImageButtonOptions: { format: "svg", filename: "chart" },
};
const AXIS_TITLES = { steps: "Environment steps", seconds: "Seconds" };
const LINE_WIDTH = 2.5;

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return [...new Float32Array(bytes.buffer)];
}

// Plotly reads tags and entities in its labels.
function asText(name) {
  return name.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

// A centred mean whose window narrows at the ends, so that a curve is neither shifted nor cut.
function smoothed(values, level) {
  const reach = level && Math.ceil((values.length * level) / 100);
  return values.map((_, index) => {
    const side = Math.min(reach, index, values.length - 1 - index);
    const window = values.slice(index - side, index + side + 1);
    return window.reduce((sum, value) => sum + value) / window.length;
  });
}

function line(x, y, method, name, isThick) {
  const dash = method.dashes.map((length) => `${length * LINE_WIDTH}px`).join(",");
  return {
    x,
    y,
    name: asText(name),
    mode: x.length < 4 ? "lines+markers" : "lines",
    opacity: isThick ? 1 : 0.35,
    line: { color: method.colour, width: isThick ? LINE_WIDTH : 1, dash: (isThick && dash) || "solid" },
    hovertemplate: "%{fullData.name}<br><b>%{y:.5~g}</b> at %{x:,.7~r}<extra></extra>",
  };
}

function bandTraces(packed, method, level) {
  const [x, ...rest] = packed.map(unpack);
  const [middle, low, high] = rest.map((values) => smoothed(values, level));
  const centre = line(x, middle, method, method.name, true);
  if (!low) return [centre];
  centre.customdata = low.map((value, index) => [value, high[index]]);
  centre.hovertemplate = centre.hovertemplate.replace(
    "<extra>",
    "<br>95% interval %{customdata[0]:.4~g} to %{customdata[1]:.4~g}<extra>",
  );
  const shade = {
    x: [...x, ...[...x].reverse()],
    y: [...low, ...[...high].reverse()],
    mode: "none",
    fill: "toself",
    fillcolor: `${method.colour}2e`,
    hoverinfo: "skip",
  };
  return [shade, centre];
}

function isTicked(kind, index) {
  return document.querySelector(`input[data-${kind}="${index}"]`).checked;
}

function groupTraces(group, band, metric, against, level) {
  const method = data.methods[group.method];
  const having = group.runs.filter((run) => metric.runs[run]);
  // Without a band, one run stands for the group.
  const finished = having.find((run) => data.runs[run].state === "finished");
  const leader = band ? null : (finished ?? having[0]);
  const isShown = (run) => isTicked("run", run) && (run === leader || byId("each-run").checked);
  const traces = having.filter(isShown).map((run) => {
    const [steps, seconds, values] = metric.runs[run].map(unpack);
    const x = against === "steps" ? steps : seconds;
    const order = x.map((_, index) => index).sort((a, b) => x[a] - x[b]);
    const { name, state } = data.runs[run];
    const y = smoothed(order.map((index) => values[index]), level);
    const label = state === "finished" ? name : `${name} (${state})`;
    return line(order.map((index) => x[index]), y, method, label, run === leader);
  });
  return band ? [...traces, ...bandTraces(band, method, level)] : traces;
}

function draw(element, traces, xTitle, yTitle, yType) {
  const axis = (title) => ({
    title: { text: asText(title), standoff: 8 },
    automargin: true,
    zeroline: false,
    gridcolor: "#e6e6e6",
  });
  const layout = {
    margin: { l: 10, r: 10, t: 26, b: 10 },
    font: { family: "system-ui, sans-serif", size: 13, color: "#1c1c1c" },
    showlegend: false,
    hovermode: "closest",
    // A zoom lasts for as long as its axis means the same.
    xaxis: { ...axis(xTitle), uirevision: xTitle },
    yaxis: { ...axis(yTitle), type: yType, uirevision: xTitle + yTitle + yType },
    annotations: traces.length ? [] : [{ text: "Nothing to show", showarrow: false, xref: "paper", yref: "paper" }],
  };
  Plotly.react(element, traces, layout, CONFIG);
}

function drawCharts() {
  const metric = data.metrics[byId("metric").value];
  const against = byId("against").value;
  const level = Number(byId("smoothing").value);
  for (const element of all(".chart[data-task]")) {
    const traces = data.groups.flatMap((group, index) =>
      group.task === Number(element.dataset.task) && isTicked("method", group.method)
        ? groupTraces(group, metric.bands[index]?.[against], metric, against, level)
        : [],
    );
    const scale = byId("logarithmic").checked ? "log" : "linear";
    draw(element, traces, AXIS_TITLES[against], `${metric.source}/${metric.field}`, scale);
  }
  if (data.profiles.length) {
    const shown = data.profiles.filter(({ method }) => isTicked("method", method));
    const traces = shown.flatMap(({ method, band }) => bandTraces(band, data.methods[method], 0));
    draw(byId("profile"), traces, "Normalised score", "Share of runs above it", "linear");
  }
}

function listMetrics() {
  const sections = new Map();
  data.metrics.forEach(({ source, field }, index) => {
    if (!sections.has(source)) {
      sections.set(source, byId("metric").appendChild(document.createElement("optgroup")));
      sections.get(source).label = source;
    }
    sections.get(source).append(new Option(`${source}/${field}`, index));
  });
  byId("metric").value = data.ranked_by;
}

// Rows without a number stay last in either direction.
function sortBy(heading) {
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
    if (a.dataset.value === undefined) {
      return direction * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    }
    return !a.dataset.value - !b.dataset.value || direction * (a.dataset.value - b.dataset.value);
  };
  body.append(...[...body.rows].sort(compare));
}

for (const heading of all(".sortable th")) heading.addEventListener("click", () => sortBy(heading));
if (data.metrics.length) {
  listMetrics();
  for (const control of all("input, select")) control.addEventListener("change", drawCharts);
  drawCharts();
}
