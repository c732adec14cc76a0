// An SVG chart with two linear axes, and the marks that the report draws on it.

import { html, svg } from "../common/dom.js";
import { extent, fixed, share, withInterval } from "../common/numbers.js";

/** @import { Estimate } from "../common/profile.js" */

const [WIDTH, HEIGHT] = [360, 230];
const [LEFT, RIGHT, TOP, BOTTOM] = [34, WIDTH - 8, 8, HEIGHT - 36];
/** Keeps the outermost marks off the frame. */
const INSET = 8;

/** Round values within a range. @param {number[]} range */
function ticks([low, high]) {
  const rough = (high - low || 1) / 7;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((multiple) => multiple * unit >= rough) ?? 10);
  const first = Math.ceil(low / step);
  const digits = Math.max(0, -Math.floor(Math.log10(step)));
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => {
    const value = (first + index) * step;
    return { value, label: step >= 1000 && value ? `${value / 1000}k` : fixed(value, digits) };
  });
}

export class Chart {
  /** @param {string} title @param {string} xLabel @param {number[]} xRange @param {number[]} yRange */
  constructor(title, xLabel, xRange, yRange) {
    /** @param {number} value */
    this.x = (value) => LEFT + INSET + share(value, xRange) * (RIGHT - LEFT - 2 * INSET);
    /** @param {number} value */
    this.y = (value) => BOTTOM - share(value, yRange) * (BOTTOM - TOP);
    this.marks = svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
      ticks(yRange).flatMap(({ value, label }) => [
        svg("path", { class: "grid", d: `M${LEFT} ${this.y(value)}H${RIGHT}` }),
        svg("text", { x: LEFT - 6, y: this.y(value) + 4, "text-anchor": "end" }, label),
      ]),
      ticks(xRange).map(({ value, label }) => svg("text", { x: this.x(value), y: BOTTOM + 16 }, label)),
      svg("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 4 }, xLabel),
    );
    this.legend = html("div", { class: "legend" });
    this.element = html("figure", { class: "chart" }, html("figcaption", {}, title), this.marks, this.legend);
  }

  /** Names a kind of mark under the chart. @param {string} kind @param {string} label */
  key(kind, label) {
    this.legend.append(html("span", { class: kind }, label));
  }

  /** @param {string} kind @param {number[][]} points */
  line(kind, points) {
    const path = points.map(([x, y]) => `${this.x(x)},${this.y(y)}`).join(" ");
    this.marks.append(svg("polyline", { class: kind, points: path }));
  }

  /** @param {string} kind @param {number} y */
  level(kind, y) {
    this.line(`rule ${kind}`, [
      [-Infinity, y],
      [Infinity, y],
    ]);
  }

  /** @param {string} kind @param {number} x */
  upright(kind, x) {
    this.line(`rule ${kind}`, [
      [x, -Infinity],
      [x, Infinity],
    ]);
  }

  /** @param {number[]} ends */
  window(ends) {
    const [left, right] = extent(ends.map(this.x));
    const size = { width: Math.max(right - left, 2), height: BOTTOM - TOP };
    this.marks.append(svg("rect", { class: "window", x: left, y: TOP, ...size }));
  }

  /** Says that a window goes on past this alpha, away from 0. @param {number} x */
  openEdge(x) {
    const [way, middle] = [Math.sign(x), (TOP + BOTTOM) / 2];
    const d = `M${this.x(x)} ${middle - 9}l${INSET * way} 9l${-INSET * way} 9z`;
    this.marks.append(svg("path", { class: "open-edge", d }));
  }

  /** @param {string} kind @param {number} x @param {number} y @param {string} label */
  point(kind, x, y, label) {
    const dot = svg("circle", { cx: this.x(x), cy: this.y(y), r: kind.includes("hollow") ? 3.5 : 2.4 });
    return this.marks.appendChild(svg("g", { class: `point ${kind}` }, svg("title", {}, label), dot));
  }

  /** A point with its 95% interval. @param {string} kind @param {number} x @param {Estimate} estimate @param {string} label */
  estimate(kind, x, estimate, label) {
    const [low, high] = estimate.interval.map(this.y);
    const point = this.point(kind, x, estimate.value, `${label}: ${withInterval(estimate)}, n = ${estimate.n}`);
    point.lastChild?.before(svg("path", { d: `M${this.x(x)} ${low}V${high}` }));
  }
}
