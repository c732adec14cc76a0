// The three plots of a calibrated concept.

import { extent, fixed } from "../common/numbers.js";
import { Chart } from "./chart.js";
import { EFFECTIVE, isOpen, SAFE, windowsOf } from "./windows.js";

/** @import { Calibration, DoseCurve, Sweep } from "../common/profile.js" */

/** @param {Chart} chart @param {Sweep} sweep */
function shadeWindows(chart, sweep) {
  const windows = windowsOf(sweep);
  for (const { weakest, strongest } of windows) chart.window([weakest, strongest]);
  if (windows.length) chart.key("window", "window");
  const open = windows.filter((window) => isOpen(window, sweep));
  for (const { strongest } of open) chart.openEdge(strongest);
  if (open.length) chart.key("open-edge", "open");
}

/** @param {Calibration} calibration */
export function separationPlot({ intrinsic, sweep }) {
  const graded = intrinsic.layers.flatMap(({ layer, d_prime }) => (d_prime ? [{ layer, d_prime }] : []));
  const layers = extent([0, 4, ...intrinsic.layers.map(({ layer }) => layer)]);
  const heights = extent([0, 2, ...graded.flatMap(({ d_prime }) => d_prime.interval)]);
  const chart = new Chart("Separation of the poles (d′)", "layer", layers, heights);
  chart.line(
    "main",
    graded.map(({ layer, d_prime }) => [layer, d_prime.value]),
  );
  for (const { layer, d_prime } of graded) chart.estimate("main", layer, d_prime, `layer ${layer}`);
  chart.upright("cool", intrinsic.probe_layer);
  chart.key("cool", `probe at ${intrinsic.probe_layer}`);
  if (sweep) {
    chart.upright("warm", sweep.layer);
    chart.key("warm", `inject at ${sweep.layer}`);
  }
  return chart.element;
}

/** @param {Sweep} sweep */
export function sweepPlot(sweep) {
  const { points } = sweep;
  const chart = new Chart(
    "Noticed (P_eff) and broken (P_deg)",
    "alpha",
    extent(points.map(({ alpha }) => alpha)),
    [0, 1],
  );
  chart.key("main", "P_eff");
  chart.key("danger", "P_deg");
  shadeWindows(chart, sweep);
  chart.level("main", EFFECTIVE);
  chart.level("danger", SAFE);
  chart.line(
    "main",
    points.map((point) => [point.alpha, point.fitted_eff]),
  );
  chart.line(
    "danger",
    points.map((point) => [point.alpha, point.fitted_deg]),
  );
  for (const { alpha, p_eff, p_deg } of points) {
    if (p_eff) chart.estimate("main", alpha, p_eff, `P_eff at ${fixed(alpha)}`);
    chart.estimate("danger", alpha, p_deg, `P_deg at ${fixed(alpha)}`);
  }
  const windows = windowsOf(sweep);
  for (const { recommended, random, prompting } of windows) {
    for (const control of random) chart.estimate("hollow plain", recommended, control, "a random direction");
    if (prompting) chart.estimate("hollow cool", recommended, prompting, "prompting");
  }
  if (windows.length) {
    chart.key("hollow plain", "random");
    chart.key("hollow cool", "prompting");
  }
  return chart.element;
}

/** @param {DoseCurve} curve @param {string} strength @param {Sweep} [sweep] */
export function dosePlot({ points, held_out }, strength, sweep) {
  const chart = new Chart("Dose", strength, extent(points.map(({ alpha }) => alpha)), [0, 100]);
  chart.key("main", "fitted");
  chart.key("hollow warm", "held out");
  if (sweep) shadeWindows(chart, sweep);
  chart.line(
    "main",
    points.map((point) => [point.alpha, point.fitted]),
  );
  for (const { alpha, score } of points) chart.estimate("main", alpha, score, `${strength} ${fixed(alpha)}`);
  for (const { dose, alpha, score } of held_out) {
    if (alpha !== null && score) chart.estimate("hollow warm", alpha, score, `asked for ${dose}`);
  }
  return chart.element;
}
