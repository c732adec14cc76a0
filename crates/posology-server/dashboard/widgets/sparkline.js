// A probe's trace through the steered reply, over its trace through the plain one.

import { html, svg } from "../common/dom.js";
import { extent, share, signed } from "../common/numbers.js";
import { monitor } from "../state/monitor.js";

const [WIDTH, HEIGHT] = [96, 24];
const MOST_POINTS = 64;
/** So that a short or flat trace is not blown up. */
const [LEAST_TOKENS, LEAST_SPAN] = [24, 0.1];

/** @param {string} name */
export function sparkline(name) {
  const lines = ["plain", "steered"].map((kind) => svg("polyline", { class: kind }));
  const reading = html("span", { class: "reading", title: "The probe's cosine" });
  const picture = svg("svg", { viewBox: `0 -2 ${WIDTH} ${HEIGHT + 4}`, "aria-hidden": "true" }, lines);

  function draw() {
    const replies = [monitor.plain, monitor.steered];
    const length = Math.max(LEAST_TOKENS, ...replies.map((reply) => reply?.position ?? 0));
    const stride = Math.ceil(length / MOST_POINTS);
    const series = replies.map((reply) => {
      const trace = reply?.traces.get(name);
      const points = [];
      if (reply && trace) for (let at = 0; at < reply.position; at += stride) points.push([at, trace[at]]);
      return points;
    });
    const [low, high] = extent(series.flat().map((point) => point[1]));
    const margin = Math.max(0, LEAST_SPAN - (high - low)) / 2;
    /** @param {number[]} point */
    const place = ([at, value]) =>
      `${((WIDTH * at) / length).toFixed(1)},${(HEIGHT * share(value, [high + margin, low - margin])).toFixed(1)}`;
    series.forEach((points, index) => lines[index].setAttribute("points", points.map(place).join(" ")));
    const latest = monitor.steered?.traces.get(name)?.[monitor.steered.position - 1];
    reading.textContent = latest === undefined ? "" : signed(latest);
  }

  return { element: html("div", { class: "sparkline" }, picture, reading), draw };
}
