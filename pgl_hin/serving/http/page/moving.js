// Pans and zooms the map by keyboard and by buttons. Plotly handles the mouse and dragging.

import { byId } from "./dom.js";

const STEP = 0.15;
const ZOOM = 1.5;

/** `right` and `up` are shares of the view, and `scale` multiplies its width and height. */
function move(plot, { right = 0, up = 0, scale = 1 }) {
  const moved = ([low, high], shift) => {
    const [middle, half] = [(low + high) / 2 + shift * (high - low), (scale * (high - low)) / 2];
    return [middle - half, middle + half];
  };
  Plotly.relayout(plot, {
    "xaxis.range": moved(plot.layout.xaxis.range, right),
    "yaxis.range": moved(plot.layout.yaxis.range, up),
  });
}

export function startMoving(plot) {
  const zoomIn = () => move(plot, { scale: 1 / ZOOM });
  const zoomOut = () => move(plot, { scale: ZOOM });
  const reset = () => Plotly.relayout(plot, { "xaxis.autorange": true, "yaxis.autorange": true });
  const keys = {
    ArrowLeft: () => move(plot, { right: -STEP }),
    ArrowRight: () => move(plot, { right: STEP }),
    ArrowUp: () => move(plot, { up: STEP }),
    ArrowDown: () => move(plot, { up: -STEP }),
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    0: reset,
  };
  plot.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("zoom-reset").onclick = reset;
}
