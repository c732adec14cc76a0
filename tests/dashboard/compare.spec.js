import { execSync } from "node:child_process";
import { fixed } from "../../crates/posology-server/dashboard/common/numbers.js";
import { amendAnswer, amendChats, CHAT } from "./support/browser.js";
import { expect, MARKUP, test } from "./support/fixtures.js";

test("a first visit with an empty store leads to a steered reply, with no click", async ({
  page,
  dashboard,
  startServer,
}) => {
  const server = await startServer({ calibrated: false });
  await amendChats(page, { max_tokens: 12 });
  await page.goto(server.url);
  await expect(dashboard.replies.last()).toContainText("Extracting positivity");
  await expect(dashboard.row("positivity")).toContainText("extracting…");
  expect((await dashboard.finished(2))[1]).not.toBe("");
  await expect(dashboard.replies.last().locator(".chip")).toHaveText("positivity α +1.00");
  expect(dashboard.requests.map(({ steering }) => steering.probes)).toEqual([["positivity"], ["positivity"]]);
  await page.getByRole("link", { name: "Concepts" }).click();
  await expect(dashboard.view).toContainText("posology calibrate positivity");
});

test("the two replies share a seed, and differ only by the steering", async ({ dashboard, server }) => {
  await dashboard.open(server, "compare", { Seed: "" });
  await dashboard.button("All off").click();
  await dashboard.button("Compare").click();
  const [plain, unsteered] = await dashboard.finished(2);
  expect(plain).not.toBe("");
  expect(unsteered).toBe(plain);

  await dashboard.page.getByLabel("Adaptive").check();
  await dashboard.slider("positivity").fill("-3");
  await dashboard.button("Compare").click();
  const texts = await dashboard.finished(2);
  expect(texts[1]).not.toBe(texts[0]);
  const [, , left, right] = dashboard.requests;
  expect(right.steering.vectors).toEqual([{ name: "positivity", alpha: -3, mode: "adaptive" }]);
  expect(left).toEqual({ ...right, steering: { ...right.steering, vectors: [] } });
  await dashboard.replies.last().locator(".tokens span").first().hover();
  await expect(dashboard.page.getByRole("tooltip")).toContainText(/positivity modulation\d+%/);
});

test("a calibrated slider is in doses, and stops where they are out of reach", async ({
  dashboard,
  server,
  request,
}) => {
  const { data } = await (await request.get(`${server.url}/v1/vectors`)).json();
  const { reachable } = data.find(({ name }) => name === "positivity");
  await dashboard.open(server, "compare");
  const [slider, row] = [dashboard.slider("positivity"), dashboard.row("positivity")];
  await expect(row.locator(".unreachable")).toHaveCount(2);
  await slider.press("End");
  await expect(slider).toHaveAttribute("aria-valuetext", `dose ${Math.floor(reachable[1])}`);
  await slider.press("Delete");
  await expect(slider).toHaveAttribute("aria-valuetext", "off");
  await slider.press("Home");
  await dashboard.button("Compare").click();
  await dashboard.finished(2);
  await expect(dashboard.replies.last().locator(".chip")).toContainText(`positivity dose ${Math.ceil(reachable[0])}`);
  await expect(dashboard.slider("humor")).toHaveAttribute("max", "3");
});

test("a window is marked on its slider, in the slider's unit", async ({ page, dashboard, server }) => {
  const { concepts } = await (await page.request.get(`${server.url}/v1/calibration`)).json();
  const [weakest, strongest] = concepts.positivity.dose.points.slice(-2);
  // So small a model may have no window of its own.
  const windows = { negative: null, positive: [weakest.alpha, weakest.alpha, strongest.alpha] };
  await amendAnswer(page, "v1/vectors", ({ data }) => ({ data: data.map((entry) => ({ ...entry, windows })) }));
  await dashboard.open(server, "compare");
  const start = () =>
    dashboard
      .row("positivity")
      .locator(".window")
      .evaluate(({ style }) => parseFloat(style.left));
  expect(Math.abs((await start()) - weakest.fitted)).toBeLessThan(1);
  await page.getByLabel("Adaptive").check();
  expect(await start()).toBeCloseTo((100 * (weakest.alpha + 3)) / 6);
});

test("a concept that the controller has learned can be steered by it", async ({ page, dashboard, server }) => {
  const learned = { positivity: { flow: true, flow_reachable: [2.5, 97.5] }, humor: { flow: true, extracted: true } };
  await amendAnswer(page, "v1/vectors", ({ data }) => ({
    data: data.map((entry) => ({ ...entry, ...learned[entry.name] })),
  }));
  await amendAnswer(page, "v1/calibration", (profile) => ({
    ...profile,
    flows: { positivity: profile.concepts.positivity },
  }));
  // This store has no controller, so the request is not passed on.
  await page.route(CHAT, (route) => route.fulfill({ body: "data: [DONE]\n" }));
  await dashboard.open(server, "conversation");
  const [slider, flow] = [dashboard.slider("positivity"), dashboard.button("Steer positivity by the flow controller")];
  await expect(page.locator(".flow:visible")).toHaveCount(2);
  await slider.press("End");
  const vectorsGreatest = await slider.inputValue();
  await flow.click();
  await expect(slider).toHaveValue(vectorsGreatest);
  await slider.press("End");
  await page.getByLabel("Adaptive").check();
  // With no curve, the slider sets the flow time.
  await dashboard.button("Steer humor by the flow controller").click();
  await dashboard.slider("humor").fill("-1.5");
  await dashboard.send("Hello");
  await dashboard.finished(1);
  expect(dashboard.requests[0].steering.vectors).toEqual([
    { name: "positivity", dose: 97, mode: "flow" },
    { name: "humor", alpha: -1.5, mode: "flow" },
  ]);
  await expect(dashboard.replies.locator(".chip")).toHaveText(["positivity dose 97 · flow", "humor α −1.50 · flow"]);
  await page.getByLabel("Adaptive").uncheck();
  await flow.click();
  await expect(slider).toHaveValue(vectorsGreatest);
});

test("tokens show their signals as tints, a card, sparklines and maps", async ({ page, dashboard, server }) => {
  await dashboard.open(server, "compare");
  await amendChats(page, { ignore_eos: true });
  await dashboard.button("Compare").click();
  await dashboard.finished(2);
  const text = dashboard.replies.last().locator(".tokens");
  const tints = () => text.locator("span").evaluateAll((spans) => spans.map(({ style }) => style.backgroundColor));
  const byProbe = await tints();
  expect(new Set(byProbe).size).toBeGreaterThan(2);
  await dashboard.view.getByLabel("Tint by").selectOption("entropy");
  expect(await tints()).not.toEqual(byProbe);

  await text.press("ArrowRight");
  const card = page.getByRole("tooltip");
  await expect(card).toContainText(/entropy\d\.\d\d nats/);
  expect(await card.locator(".alternatives .line").count()).toBeGreaterThanOrEqual(5);
  await expect(card.locator(".chosen")).toContainText((await text.locator("span").first().textContent()).trim());

  for (const side of ["plain", "steered"]) {
    await expect(dashboard.row("positivity").locator(`polyline.${side}`)).toHaveAttribute("points", /^(\S+ ){11}\S+$/);
  }
  const paintedCells = (canvases) =>
    canvases.map((canvas) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.filter((value, at) => at % 4 === 3 && value > 0).length;
    });
  await expect.poll(() => page.locator(".layer-map canvas").evaluateAll(paintedCells)).toEqual(Array(4).fill(12 * 30));
});

test("the page strip marks the facts' pages, and follows the token that is pointed at", async ({
  page,
  dashboard,
  server,
}) => {
  await dashboard.open(server, "compare", { Facts: "The office is in Lowick." });
  await dashboard.button("Compare").click();
  await dashboard.finished(2);
  expect(dashboard.requests[0].steering.facts).toEqual(["The office is in Lowick."]);
  const strip = page.locator(".page-strip").last();
  await strip.locator("[data-kind=facts]").first().hover();
  await expect(strip).toContainText(/positions \d+ to \d+, facts, (cached|computed): \d+%/);
  const shades = () =>
    strip.locator("i").evaluateAll((cells) => cells.map(({ style }) => parseFloat(style.getPropertyValue("--shade"))));
  const total = (percents) => percents.reduce((sum, shade) => sum + (shade / 100) ** 2, 0);
  const mean = await shades();
  await dashboard.replies.last().locator(".tokens span").first().hover();
  await expect(strip).toContainText("Attention by page, for");
  expect(await shades()).not.toEqual(mean);
  for (const shown of [mean, await shades()]) expect(total(shown)).toBeCloseTo(1, 1);
});

test("a halt rule ends a reply, and the copied curl command gives the same", async ({ page, dashboard, server }) => {
  await dashboard.open(server, "compare", { Facts: "Home is in Lowick." });
  await dashboard.button("Halt on positivity").click();
  const rule = (name) => page.getByRole("group", { name });
  await rule("probe: positivity").getByLabel("Side").selectOption("above");
  await rule("probe: positivity").getByLabel("Limit").fill("-1");
  await rule("probe: positivity").getByLabel("Tokens").fill("4");
  for (const signal of ["repetition", "entropy", "logprob"]) {
    await page.getByLabel("Signal").selectOption(signal);
    await dashboard.button("Add a rule").click();
  }
  await rule("entropy").getByLabel("Limit").clear();
  await expect(rule("entropy")).toContainText("This rule is off");
  await rule("logprob").getByRole("button", { name: "Remove" }).click();
  await dashboard.button("Halt 2").click();

  await dashboard.send(`What's "$HOME" like?`);
  const [, steered] = await dashboard.finished(2);
  const { halt, facts } = dashboard.requests[1].steering;
  expect(halt).toEqual([
    { signal: "probe:positivity", above: -1, for_tokens: 4 },
    { signal: "repetition", above: 0.2, for_tokens: 1 },
  ]);
  const reply = dashboard.replies.last();
  await expect(reply.locator(".past-limit")).toHaveCount(4);
  await expect(reply.locator(".tokens span").last()).toHaveClass(/halting/);
  await dashboard.button("Copy as curl").last().click();
  await expect(dashboard.button("Copied")).toBeVisible();
  const command = await page.evaluate(() => navigator.clipboard.readText());
  const answer = JSON.parse(execSync(command, { stdio: "pipe", env: { ...process.env, no_proxy: "*" } }));
  expect(answer.choices[0].message.content).toBe(steered);
  expect(answer.steering.facts.map(({ text }) => text)).toEqual(facts);
  await expect(reply.getByRole("status")).toHaveText(
    `Halted: the positivity probe was above −1 for 4 tokens in a row, and read ${fixed(answer.steering.halted.value, 3)} at the last token.`,
  );
});

test("markup in a reply and in a concept's words stays text", async ({ page, dashboard, server }) => {
  // The server refuses such a name, so its list is altered on the way.
  const marked = { name: MARKUP, extracted: false, description: MARKUP, poles: [MARKUP, MARKUP], origin: "user" };
  await amendAnswer(page, "v1/vectors", ({ data }) => ({
    data: [marked, data.find(({ name }) => name === "positivity")],
  }));
  await amendChats(page, {
    max_tokens: 80,
    response_format: { type: "json_schema", json_schema: { schema: { const: MARKUP } } },
  });
  await dashboard.open(server, "compare");
  await dashboard.button("Pad").click();
  await dashboard.button("Compare").click();
  expect((await dashboard.finished(2)).map((text) => JSON.parse(text))).toEqual([MARKUP, MARKUP]);
  await expect(page.locator(".name", { hasText: MARKUP })).toHaveCount(2);
  await expect(page.locator(".workspace").locator("img, b")).toHaveCount(0);
});
