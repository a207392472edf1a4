// Draws the numbers of page_data.py with Plotly, and works the page's controls.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];

const DOWNLOAD = { name: "download", title: "Download plot as SVG", icon: Plotly.Icons.camera, click: download };
const CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: "autosize",
  // Only these, because others lead to Plotly's own servers.
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", DOWNLOAD]],
};
const LINE_WIDTH = 2.5;
// On these screens a swipe over a chart has to scroll the page.
const TOUCH_SCREEN = matchMedia("(pointer: coarse), (max-width: 640px)");

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return [...new Float32Array(bytes.buffer)];
}

// Plotly reads tags and entities in its labels.
function asText(name) {
  return name.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

// Returns the index of the last of the sorted values that is at most `limit`, or 0.
function lastUpTo(sorted, limit) {
  let [low, high] = [0, sorted.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    [low, high] = sorted[middle] <= limit ? [middle, high] : [low, middle - 1];
  }
  return low;
}

// The mean height of the line through x and y, in a window of x around each of `places`.
// The window narrows at the ends, so that a curve is neither shifted nor cut.
function smoothed([x, y], level, places = x) {
  const areas = [0];
  for (let i = 1; i < x.length; i++) areas.push(areas[i - 1] + ((x[i] - x[i - 1]) * (y[i] + y[i - 1])) / 2);
  const heightAt = (at, i = lastUpTo(x, at)) =>
    at > x[i] && i + 1 < x.length ? y[i] + ((y[i + 1] - y[i]) * (at - x[i])) / (x[i + 1] - x[i]) : y[i];
  const areaUpTo = (at, i = lastUpTo(x, at)) => areas[i] + ((at - x[i]) * (y[i] + heightAt(at, i))) / 2;
  const reach = ((x.at(-1) - x[0]) * level) / 100;
  return places.map((at) => {
    const side = Math.min(reach, at - x[0], x.at(-1) - at);
    return side > 0 ? (areaUpTo(at + side) - areaUpTo(at - side)) / (2 * side) : heightAt(at);
  });
}

// `recorded` has the values, and for a band the ends of their interval. Hovering shows those.
function line(x, y, recorded, method, name, isThick) {
  const dash = method.dashes.map((length) => `${length * LINE_WIDTH}px`).join(",");
  const isSmoothed = y !== recorded[0];
  const label = [
    "%{meta}",
    `${isSmoothed ? "Recorded " : ""}<b>%{customdata[1]:.5~g}</b> at %{x:,.7~r}`,
    recorded[1] && "95% interval %{customdata[2]:.4~g} to %{customdata[3]:.4~g}",
    isSmoothed && "Smoothed %{customdata[0]:.5~g}",
  ];
  return {
    x,
    y,
    customdata: y.map((value, index) => [value, ...recorded.map((each) => each[index])]),
    name: asText(name),
    meta: asText(name),
    legendgroup: asText(method.name),
    mode: x.length < 4 ? "lines+markers" : "lines",
    opacity: isThick ? 1 : 0.35,
    line: { color: method.colour, width: isThick ? LINE_WIDTH : 1, dash: (isThick && dash) || "solid" },
    hovertemplate: `${label.filter(Boolean).join("<br>")}<extra></extra>`,
  };
}

function bandTraces(packed, method, level) {
  const [x, ...recorded] = packed.map(unpack);
  const [middle, low, high] = level ? recorded.map((y) => smoothed([x, y], level)) : recorded;
  const centre = line(x, middle, recorded, method, method.name, true);
  if (!low) return [centre];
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

// Returns a run's x and y, sorted by x.
function along(packed, against) {
  const [steps, seconds, values] = packed.map(unpack);
  const x = against === "steps" ? steps : seconds;
  const order = x.map((_, index) => index).sort((a, b) => x[a] - x[b]);
  return [x, values].map((each) => order.map((index) => each[index]));
}

function isTicked(kind, index) {
  return document.querySelector(`input[data-${kind}="${index}"]`).checked;
}

function groupTraces(group, band, metric, against, level) {
  const method = data.methods[group.method];
  const having = group.runs.filter((run) => metric.runs[run]);
  const finished = having.filter((run) => data.runs[run].state === "finished");
  const counted = finished.length ? finished : having;
  // One run stands for its group only if it is alone. Several with no span in common have no IQM.
  const isShown = (run) => isTicked("run", run) && (byId("each-run").checked || (!band && counted.includes(run)));
  const traces = having.filter(isShown).map((run) => {
    const [x, recorded] = along(metric.runs[run], against);
    const y = level ? smoothed(along(metric.means[run] ?? metric.runs[run], against), level, x) : recorded;
    const { name, state } = data.runs[run];
    const label = state === "finished" ? name : `${name} (${state})`;
    return line(x, y, [recorded], method, label, counted.length === 1 && run === counted[0]);
  });
  return band ? [...traces, ...bandTraces(band, method, level)] : traces;
}

// Rescales the traces to be logarithmic on both sides of 0 and linear close to it, and returns the ticks.
function toSymmetricLog(traces) {
  const values = traces.flatMap((trace) => trace.y).sort((a, b) => a - b);
  const sizes = values.map(Math.abs).filter(Boolean).sort((a, b) => a - b);
  const unit = sizes[Math.floor(sizes.length / 20)] ?? 1;
  const scaled = (value) => Math.asinh(value / unit);
  for (const trace of traces) trace.y = trace.y.map(scaled);
  const [low, high] = [values[0], values.at(-1)].map(scaled);
  const even = [0, 1, 2, 3, 4, 5, 6].map((index) => low + ((high - low) * index) / 6);
  const zero = low <= 0 && high >= 0 ? [0] : [];
  const places = even.filter((place) => !zero.length || Math.abs(place) > (high - low) / 12);
  const rounded = (digits) => places.map((place) => Number((Math.sinh(place) * unit).toPrecision(digits)));
  const digits = [1, 2, 3, 4].find((count) => new Set(rounded(count)).size === places.length) ?? 5;
  const ticks = [...zero, ...rounded(digits)];
  return { tickvals: ticks.map(scaled), ticktext: ticks.map(String) };
}

function draw(element, traces, xTitle, yTitle, isLogarithmic) {
  const axis = (title) => ({
    title: { text: asText(title), standoff: 8 },
    automargin: true,
    zeroline: false,
    gridcolor: "#e6e6e6",
  });
  const isSymmetric = isLogarithmic && traces.some((trace) => trace.y.some((value) => value <= 0));
  const yaxis = isSymmetric
    ? { ...axis(`${yTitle} (symmetric log)`), type: "linear", ...toSymmetricLog(traces) }
    : { ...axis(yTitle), type: isLogarithmic ? "log" : "linear" };
  const layout = {
    margin: { l: 10, r: 10, t: 26, b: 10 },
    font: { family: "system-ui, sans-serif", size: 13, color: "#1c1c1c" },
    showlegend: false,
    hovermode: "closest",
    dragmode: TOUCH_SCREEN.matches ? false : "zoom",
    // A zoom lasts for as long as its axis means the same.
    xaxis: { ...axis(xTitle), uirevision: xTitle },
    yaxis: { ...yaxis, uirevision: [xTitle, yTitle, yaxis.type, yaxis.tickvals].join() },
    annotations: traces.length ? [] : [{ text: "Nothing to show", showarrow: false, xref: "paper", yref: "paper" }],
  };
  Plotly.react(element, traces, layout, CONFIG);
}

// The page's own legend and captions are outside the chart, so the file gets them here.
function download(chart) {
  const lines = chart.data.filter((trace) => trace.legendgroup);
  const entries = new Map(lines.sort((a, b) => a.opacity - b.opacity).map((each) => [each.legendgroup, each]));
  const traces = chart.data.map((trace) => ({
    ...trace,
    name: trace.legendgroup,
    showlegend: entries.get(trace.legendgroup) === trace,
  }));
  const level = chart.dataset.task ? Number(byId("smoothing").value) : 0;
  const caption = data.tasks[chart.dataset.task] ?? "Performance profile";
  const layout = {
    ...structuredClone(chart.layout),
    title: { text: asText(caption) + (level ? " (smoothed)" : "") },
    margin: { ...chart.layout.margin, t: 50 },
    showlegend: true,
    legend: { tracegroupgap: 0, itemwidth: 40 },
  };
  const longest = Math.max(0, ...data.methods.map(({ name }) => name.length));
  const size = { width: 700 + 8 * longest, height: Math.max(420, 130 + 22 * entries.size) };
  Plotly.downloadImage({ data: traces, layout }, { format: "svg", filename: "chart", ...size });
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
    draw(element, traces, data.axis_titles[against], `${metric.source}/${metric.field}`, byId("logarithmic").checked);
  }
  if (data.profiles.length) {
    const shown = data.profiles.filter(({ method }) => isTicked("method", method));
    const traces = shown.flatMap(({ method, band }) => bandTraces(band, data.methods[method], 0));
    draw(byId("profile"), traces, "Normalised score", "Share of runs above it", false);
  }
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
  for (const control of all("input, select")) control.addEventListener("change", drawCharts);
  TOUCH_SCREEN.addEventListener("change", drawCharts);
  // After Back, a browser restores the controls without a `change`, and only once this script has run.
  addEventListener("pageshow", drawCharts);
}
