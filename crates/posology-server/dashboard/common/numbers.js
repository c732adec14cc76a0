// Small arithmetic, and how numbers are written.

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Where a value lies in a range, from 0 to 1. @param {number} value @param {number[]} range */
export const share = (value, [low, high]) => (high === low ? 0.5 : clamp((value - low) / (high - low), 0, 1));

/** @param {number[]} values */
export const extent = (values) => [Math.min(...values), Math.max(...values)];

/** The y at `x`, which is that of the nearest end beyond the points. @param {number[][]} points @param {number} x */
export function interpolate(points, x) {
  const next = points.findIndex((point) => point[0] >= x);
  if (next <= 0) return points[next === 0 ? 0 : points.length - 1][1];
  const [[x0, y0], [x1, y1]] = [points[next - 1], points[next]];
  return y0 + (y1 - y0) * share(x, [x0, x1]);
}

/** With a true minus sign, and none on a zero. @param {number | null | undefined} value */
export function fixed(value, digits = 2) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value).toFixed(digits);
  return value < 0 && Number(size) !== 0 ? `−${size}` : size;
}

/** @param {number} value */
export const signed = (value, digits = 2) => (Number(value.toFixed(digits)) > 0 ? "+" : "") + fixed(value, digits);

/** @param {number} value */
export const percent = (value) => `${fixed(100 * value, 0)}%`;

/** @param {import("./profile.js").Estimate | null | undefined} estimate */
export const withInterval = (estimate, digits = 2) =>
  estimate
    ? `${fixed(estimate.value, digits)} (${estimate.interval.map((end) => fixed(end, digits)).join(" to ")})`
    : "–";

/** @param {number} count */
export const tokenCount = (count) => (count === 1 ? "1 token" : `${count} tokens`);

/** The whole doses that can be asked for. @param {number[]} reachable */
export const wholeDoses = ([least, greatest]) => [Math.ceil(least), Math.floor(greatest)];
