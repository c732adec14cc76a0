import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { amendAnswer } from "./support/browser.js";
import { expect, MARKUP, test } from "./support/fixtures.js";
import { CALIBRATED_STORE, posology } from "./support/server.js";

/** Opens what `posology report` writes for the calibrated store, after an edit to its one concept. */
async function openReport(page, edit = () => {}) {
  const [store, output] = ["store", "report.html"].map((name) => test.info().outputPath(name));
  cpSync(CALIBRATED_STORE, store, { recursive: true });
  const path = join(store, "model_profile.json");
  const profile = JSON.parse(readFileSync(path, "utf8"));
  edit(profile.concepts.positivity);
  writeFileSync(path, JSON.stringify(profile));
  posology(["report", "--output", output], store);
  await page.goto(pathToFileURL(output).href);
  return profile;
}

test("the report opens from a file, alone, and the Concepts view draws the same", async ({
  page,
  dashboard,
  server,
}) => {
  const loaded = [];
  page.on("request", (request) => loaded.push(new URL(request.url()).protocol));
  const { concepts, scale } = await openReport(page);
  const { sweep, dose } = concepts.positivity;
  const section = page.getByRole("region", { name: "positivity" });
  await expect(section.getByRole("img")).toHaveCount(3);
  expect(loaded.filter((protocol) => protocol !== "data:")).toEqual(["file:"]);
  await expect(section.getByRole("img", { name: "P_eff" }).locator(".window")).toHaveCount(
    [sweep.negative, sweep.positive].filter(Boolean).length,
  );
  await expect(section.getByRole("img", { name: "Dose" }).locator(".hollow")).toHaveCount(
    dose.held_out.filter(({ score }) => score).length,
  );
  await expect(section.locator(".samples tbody tr")).toHaveCount(sweep.points.length);
  const norms = page.getByRole("region", { name: "The model's scale" });
  await expect(norms.locator(".point")).toHaveText(
    scale.median_norms.map((norm, layer) => `layer ${layer}: ${norm.toFixed(1)}`),
  );
  await expect(norms.getByRole("row").last()).toContainText(
    `${(0.2 * scale.median_norms[sweep.layer]).toFixed(1)}positivity`,
  );

  const drawn = await section.evaluate((element) => new XMLSerializer().serializeToString(element));
  expect(drawn).not.toMatch(/NaN|undefined/);
  await dashboard.open(server, "concepts");
  expect(await section.evaluate((element) => new XMLSerializer().serializeToString(element))).toBe(drawn);
});

test("markup in a profile stays text, and windows are shown with their controls, and as open at the sweep's end", async ({
  page,
}) => {
  const estimate = (value) => ({ value, interval: [value - 0.1, value + 0.1], n: 10 });
  await openReport(page, (concept) => {
    concept.description = concept.poles[1] = concept.sweep.points[0].samples[0].reply = MARKUP;
    const controls = { random: [estimate(0.41)], prompting: estimate(0.87), side_effects: { humor: estimate(12) } };
    controls.judged_side_effects = { humor: estimate(0.8) };
    const firmness = { questions: 10, found: 0.62, weakest: [0.35, 0.7], strongest: [0.9, 1.2] };
    concept.sweep.positive = { weakest: 0.5, recommended: 0.75, strongest: 1, firmness, ...controls };
    const strongest = concept.sweep.points[0].alpha;
    concept.sweep.negative = { weakest: -0.25, recommended: -0.5, strongest, ...controls, side_effects: {} };
  });
  await expect(page.locator(".samples")).toContainText(MARKUP);
  await expect(page.getByRole("row", { name: MARKUP })).toContainText([
    /0\.50 to 1\.00.*0\.410\.87/,
    "62%0.35 to 0.700.90 to 1.20",
  ]);
  await expect(page.getByText("0.80 (0.70 to 0.90)")).toBeAttached();
  await expect(page.locator(".summary td", { hasText: "open" })).toHaveText(/^−0\.25 to −\d\.\d\d, open$/);
  await expect(page.getByText(/the text still held at −\d\.\d\d, and/)).toBeVisible();
  await expect(page.getByRole("img", { name: "P_eff" }).locator(".open-edge")).toHaveCount(1);
  await expect(page.getByText("humor +12")).toBeAttached();
  await expect(page.locator("img, b")).toHaveCount(0);
});

test("two concepts have a matrix of their cosines", async ({ page, dashboard, server }) => {
  const orthogonality = {
    layer: 3,
    names: ["positivity", MARKUP],
    cosines: [
      [1, -0.25],
      [-0.25, 1],
    ],
  };
  await amendAnswer(page, "v1/calibration", (profile) => ({ ...profile, orthogonality }));
  await dashboard.open(server, "concepts");
  await expect(page.locator(".matrix td")).toHaveText(["", "−.25", "−.25", ""]);
  await expect(page.getByRole("rowheader")).toHaveText(["positivity", MARKUP]);
});

test("a concept that the judge cannot measure says so", async ({ page }) => {
  await openReport(page, (concept) => {
    concept.sweep = concept.dose = null;
    concept.judges[0].passed = false;
  });
  await expect(page.getByText("The judge cannot measure it")).toHaveCount(2);
  await expect(page.getByRole("region", { name: "positivity" }).getByRole("img")).toHaveCount(1);
});

test("pasted pairs become a vector that steers", async ({ page, dashboard, startServer }) => {
  await dashboard.open(await startServer(), "concepts");
  const make = async (name, pairs) => {
    await page.getByLabel("Name", { exact: true }).fill(name);
    await page.getByLabel("Pairs").fill(pairs);
    await dashboard.button("Make the vector").click();
  };
  const [outcome, pairs] = [dashboard.view.getByRole("status"), "Arr, matey! | Hello.\nAvast, ye dog!\tPlease stop."];
  await make("pirate", `${pairs}\nOne side only`);
  await expect(outcome).toContainText("Line 3 needs two texts");
  await make("<b>pirate</b>", pairs);
  await expect(outcome).toContainText('"<b>pirate</b>" is no name');
  await make("pirate", pairs);
  await expect(outcome).toContainText("pirate is ready");
  await make("pirate", '[{"positive": "Arr!", "negative": "Yes."}]');
  await expect(outcome).toContainText("That name is taken");

  await page.getByRole("link", { name: "Compare", exact: true }).click();
  await dashboard.button("Compare").click();
  await dashboard.finished(2);
  await expect(dashboard.replies.last()).toContainText("pirate α +1.00");
  await expect(dashboard.row("pirate").locator(".reading")).toHaveText(/\d\.\d\d/);
});
