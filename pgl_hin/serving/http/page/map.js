// The map of the vectors, drawn by Plotly.
//
// Plotly reads markup in its hover labels and legends, so this page draws both itself. The only
// names that reach Plotly are those of annotations, which are escaped.

import { get, post } from "./api.js";
import { byId, chooser, count, element, fill, span } from "./dom.js";
import { startMoving } from "./moving.js";
import { nameOf, on, open, state } from "./state.js";

const GROUP_COLOURS = [
  ...["#4c78e8", "#f08a3c", "#2fae82", "#e0566b", "#9a6fe0"],
  ...["#d4b02c", "#35b3d6", "#df7bc4", "#8aa832", "#a97c5b"],
];
const ORDERED_COLOURS = ["#5b46b8", "#3b7fc4", "#27a69a", "#7dc24f", "#f0bd2d"];
const METHOD_NAMES = { tsne: "t-SNE", pca: "PCA" };
const MARKS = {
  similar: { title: "similar", symbol: "circle-open", sign: "○", size: 12 },
  recommended: { title: "recommended", symbol: "diamond-open", sign: "◇", size: 11 },
  asked: { title: "asked about", symbol: "circle", sign: "●", size: 13 },
};
const LONGEST_ANNOTATION = 32;
const CONFIG = { displayModeBar: false, scrollZoom: true, responsive: true, showTips: false };

/** Plotly changes the layout that it is given, so each drawing gets a new one. */
const blankLayout = () => ({
  xaxis: { visible: false },
  yaxis: { visible: false },
  margin: { l: 0, r: 44, t: 0, b: 0 }, // The zoom buttons stand on the right.
  paper_bgcolor: "rgba(0,0,0,0)",
  plot_bgcolor: "rgba(0,0,0,0)",
  dragmode: "pan",
  hovermode: "closest",
  showlegend: false,
});

const plot = byId("plot");
const choice = { type: "", color: "", method: "tsne" };
const hiddenGroups = new Set();
/** The map on show, as the server sent it, with the `method` and `type` that it was asked for. */
let shown = null;
let highlight = { asked: [], recommended: [], similar: [] };
/** The highlighted nodes that have a place on this map, each with `x`, `y` and its `mark`. */
let placed = [];
let newestRequest = null;
let drawnArrangement = null;

const themeColour = (name) => getComputedStyle(plot).getPropertyValue(name).trim();
const escaped = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function colourOf(group) {
  if (group < 0) return themeColour("--faint");
  return (shown.is_ordered ? ORDERED_COLOURS : GROUP_COLOURS)[group];
}

/** The groups that occur, with the grey one first so that it lies below. */
const groupsShown = () => [...new Set(shown.points.map((p) => p.group))].sort((a, b) => a - b);

function trace(points, marker) {
  const [x, y] = [points.map((point) => point.x), points.map((point) => point.y)];
  return { type: "scatter", mode: "markers", hoverinfo: "none", x, y, customdata: points, marker };
}

function annotation(node) {
  const letters = [...nameOf(node)];
  const cut = letters.length > LONGEST_ANNOTATION ? "…" : "";
  return {
    x: node.x,
    y: node.y,
    text: escaped(letters.slice(0, LONGEST_ANNOTATION).join("") + cut),
    showarrow: false,
    yshift: 22,
    borderpad: 3,
    bgcolor: themeColour("--text"),
    font: { color: themeColour("--surface"), size: 12, family: themeColour("font-family") },
  };
}

async function draw() {
  if (!shown) return;
  const size = Math.min(11, Math.max(5, 290 / Math.sqrt(shown.points.length)));
  const groups = groupsShown().filter((group) => !hiddenGroups.has(group));
  const dots = groups.map((group) => {
    const points = shown.points.filter((point) => point.group === group);
    return trace(points, { size, color: colourOf(group), opacity: 0.7 });
  });
  const marks = Object.entries(MARKS).map(([mark, { symbol, size }]) => {
    const line = { width: 1.6, color: themeColour("--surface") };
    const points = placed.filter((node) => node.mark === mark);
    return trace(points, { symbol, size, line, color: themeColour("--text") });
  });
  const layout = blankLayout();
  layout.annotations = placed.filter((node) => node.mark === "asked").slice(-1).map(annotation);
  // The user's pan and zoom last until the points themselves move.
  const arrangement = `${shown.method} ${shown.type}`;
  if (arrangement === drawnArrangement) {
    layout.xaxis.range = plot.layout.xaxis.range;
    layout.yaxis.range = plot.layout.yaxis.range;
  }
  drawnArrangement = arrangement;
  await Plotly.react(plot, [...dots, ...marks], layout, CONFIG);
}

function legendButton(group) {
  const swatch = span("swatch");
  swatch.style.background = colourOf(group);
  const button = element(
    "button",
    { "aria-pressed": !hiddenGroups.has(group) },
    swatch,
    span("name", shown.groups[group] ?? "other or none"),
  );
  button.onclick = () => {
    if (!hiddenGroups.delete(group)) hiddenGroups.add(group);
    button.setAttribute("aria-pressed", !hiddenGroups.has(group));
    draw();
  };
  return button;
}

function showStatus(note = "") {
  const marks = Object.entries(MARKS).filter(([mark]) => placed.some((n) => n.mark === mark));
  const sample = shown.points.length < shown.total ? ` of ${count(shown.total)}` : "";
  const parts = [
    `${METHOD_NAMES[shown.method]} of ${count(shown.points.length)}${sample} nodes${note}`,
    ...marks.reverse().map(([, { sign, title }]) => `${sign} ${title}`),
  ];
  fill(byId("map-status"), parts.map((part) => span("", part)));
}

async function placeHighlight() {
  if (!shown) return;
  const [map, asked] = [shown, highlight];
  const marked = Object.keys(MARKS).flatMap((mark) => asked[mark].map((n) => ({ ...n, mark })));
  const nodes = marked.map(({ type, id }) => ({ type, id }));
  const request = { method: map.method, type: map.type || null, nodes };
  const { places } = await post("map/places", request).catch(() => ({ places: [] }));
  if (map !== shown || asked !== highlight) return;
  placed = places.flatMap((place, at) => (place ? [{ ...marked[at], ...place }] : []));
  showStatus(shown.method === choice.method ? "" : ", while t-SNE is being computed");
  await draw();
}

/** t-SNE takes seconds the first time, so PCA stands in for it until then. */
async function loadMap() {
  const request = (newestRequest = { ...choice });
  const needsLayout = request.method === "tsne" && request.type !== shown?.type;
  try {
    for (const method of needsLayout ? ["pca", "tsne"] : [request.method]) {
      const map = await get("map", { ...request, method });
      if (request !== newestRequest) return;
      shown = { ...map, method, type: request.type };
      hiddenGroups.clear();
      const greyLast = groupsShown().sort((a, b) => (a < 0) - (b < 0));
      fill(byId("legend"), greyLast.map(legendButton));
      await placeHighlight();
    }
  } catch (error) {
    fill(byId("map-status"), span("error", error.message));
  }
}

function showTooltip({ points: [{ customdata: node }], event }) {
  const [tooltip, frame] = [byId("tooltip"), plot.getBoundingClientRect()];
  const group = shown.groups[node.group] ?? MARKS[node.mark]?.title ?? node.type;
  const details = group === node.type ? group : `${node.type} · ${group}`;
  fill(tooltip, span("name", nameOf(node)), span("quiet", details));
  tooltip.hidden = false;
  const left = Math.min(event.clientX - frame.left + 14, frame.width - tooltip.offsetWidth - 4);
  tooltip.style.left = `${Math.max(0, left)}px`;
  tooltip.style.top = `${event.clientY - frame.top + 14}px`;
}

function showControls() {
  const { types, colors } = state.run.map;
  choice.color = colors[0].value;
  const control = (label, key, options) =>
    chooser(label, options, choice[key], (value) => {
      choice[key] = value;
      loadMap();
    });
  fill(
    byId("map-controls"),
    control("Colour", "color", colors.map(({ value, title }) => [value, title])),
    types.length > 1 && control("Show", "type", [["", "all types"], ...types.map((t) => [t, t])]),
    control("Layout", "method", Object.entries(METHOD_NAMES)),
  );
}

/** Plotly is large, so the rest of the page does not wait for it. */
function loadPlotly() {
  return new Promise((onload) => {
    document.head.append(element("script", { src: "plotly.min.js", onload }));
  });
}

export async function startMap() {
  if (!state.run.map) {
    byId("map").remove();
    return;
  }
  on("highlight", (marks) => {
    highlight = { ...marks };
    placeHighlight();
  });
  await loadPlotly();
  await Plotly.newPlot(plot, [], blankLayout(), CONFIG);
  plot.on("plotly_click", ({ points }) => open(points[0].customdata));
  plot.on("plotly_hover", showTooltip);
  plot.on("plotly_unhover", () => (byId("tooltip").hidden = true));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  startMoving(plot);
  showControls();
  await loadMap();
}
