// Concepts: the calibration report, and making a vector.

import { card, fill, html } from "../common/dom.js";
import { report } from "../report/report.js";
import { catalog, STARTER } from "../state/catalog.js";
import { newVectorForm } from "./new-vector.js";

function nothingCalibrated() {
  const { id, precision } = catalog.model ?? {};
  return card(
    "Nothing is calibrated yet",
    "Calibration finds each concept's layer and its window, and turns its slider into doses. Run this, and come back:",
    html("code", {}, `posology calibrate ${STARTER} --model ${id} --precision ${precision}`),
  );
}

export function conceptsView() {
  const measured = html("div");
  /** @type {typeof catalog.profile} */
  let drawn = null;

  // A whole report is thousands of elements, so it is drawn only while it is looked at.
  function draw() {
    const { profile } = catalog;
    if (!profile || profile === drawn || !measured.checkVisibility()) return;
    drawn = profile;
    fill(
      measured,
      Object.keys({ ...profile.concepts, ...profile.flows, ...profile.prompts }).length
        ? report(profile)
        : nothingCalibrated(),
    );
  }

  catalog.changes.listen(draw);
  return { onSwitch: draw, content: [newVectorForm(), measured] };
}
