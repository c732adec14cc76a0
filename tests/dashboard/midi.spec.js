import { amendChats } from "./support/browser.js";
import { expect, test } from "./support/fixtures.js";

/** Runs in the page. A headless browser has no MIDI, so this stands in: a DAW port, and then a MIDI port. */
function simulatePad(names) {
  const ports = (kind) =>
    new Map(
      names.map((name) => {
        const port = { id: kind + name, name: name.replace("{kind}", kind), state: "connected", sent: [] };
        return [port.id, Object.assign(port, { send: (bytes) => port.sent.push([...bytes]) })];
      }),
    );
  const access = Object.assign(new EventTarget(), { inputs: ports("IN"), outputs: ports("OUT") });
  navigator.requestMIDIAccess = async ({ sysex }) => (sysex ? access : Promise.reject(new Error("no SysEx")));
  const [inputs, outputs] = [[...access.inputs.values()], [...access.outputs.values()]];
  window.simulated = {
    takeSent: (port) => outputs[port].sent.splice(0),
    receive: (bytes) => inputs[1].onmidimessage({ data: Uint8Array.from(bytes) }),
    plug(state) {
      for (const port of [...inputs, ...outputs]) port.state = state;
      access.dispatchEvent(new Event("statechange"));
    },
  };
}

async function connect({ page, dashboard, server }, names) {
  await page.addInitScript(simulatePad, names);
  await dashboard.open(server, "compare");
  await dashboard.button("All off").click();
  await dashboard.button("Pad").click();
  await dashboard.button("Connect a Launchpad").click();
  await expect(page.getByText("is connected")).toBeVisible();
  return {
    sent: (port = 1) => page.evaluate((port) => window.simulated.takeSent(port), port),
    /** A press, and its release. */
    tap: (status, button) =>
      page.evaluate(
        (bytes) => [127, 0].forEach((velocity) => window.simulated.receive([...bytes, velocity])),
        [status, button],
      ),
  };
}

const sysex = (model, ...command) => [0xf0, 0x00, 0x20, 0x29, 0x02, model, ...command, 0xf7];
const [X, MINI, NOTE, CONTROL] = [0x0c, 0x0d, 0x90, 0xb0];
const X_PORTS = ["LPX DAW", "LPX MIDI"];
const TALK = 95;

/** The red, green and blue that a message gives to each button. */
function lightsOf(message) {
  const lights = new Map();
  for (let at = 7; at + 5 < message.length; at += 5) lights.set(message[at + 1], message.slice(at + 2, at + 5));
  return lights;
}

for (const [title, model, names] of [
  ["an X", X, X_PORTS],
  ["an X on Windows", X, ["LPX MIDI", "MIDI{kind}2 (LPX MIDI)"]],
  ["a Mini Mk3", MINI, ["Launchpad Mini MK3 LPMiniMK3 DA", "Launchpad Mini MK3 LPMiniMK3 MI"]],
]) {
  test(`${title} is put in programmer mode, lit, and handed back`, async ({ page, dashboard, server }) => {
    const pad = await connect({ page, dashboard, server }, names);
    const [mode, lights, ...more] = await pad.sent();
    expect([mode, more]).toEqual([sysex(model, 0x0e, 1), []]);
    // Previous page is dark, and next page is lit. Then come Talk, All off, and 8 rows of 9.
    expect(lights.slice(0, 17)).toEqual(sysex(model, 0x03, 3, 91, 0, 0, 0, 3, 92, 51, 51, 51).slice(0, -1));
    expect(lights).toHaveLength(7 + 5 * 76 + 1);

    await page.evaluate(() => window.simulated.plug("disconnected"));
    await expect(page.getByText("Plug in a Launchpad")).toBeVisible();
    await page.evaluate(() => window.simulated.plug("connected"));
    await dashboard.button("Disconnect").click();
    expect(await pad.sent()).toEqual([mode, lights, sysex(model, 0x0e, 0)]);
    expect(await pad.sent(0)).toEqual([]);
  });
}

test("pads set weights, scene buttons cycle presets, and the screen does the same", async ({
  page,
  dashboard,
  server,
}) => {
  const pad = await connect({ page, dashboard, server }, X_PORTS);
  await pad.sent();
  // The second row is agreeableness, whose colour is 48, 161, 217 on the page, and half of that on the pad.
  const slider = dashboard.slider("agreeableness");
  await expect(dashboard.row("agreeableness")).toHaveCSS("--color", "rgb(48 161 217 / 1.00)");
  const lit = sysex(
    X,
    0x03,
    ...[3, 98, 51, 51, 51],
    ...[3, 75, 10, 32, 43],
    ...[3, 76, 24, 80, 108],
    ...[3, 79, 24, 80, 108],
  );
  const unlit = sysex(X, 0x03, ...[3, 98, 0, 0, 0], ...[3, 75, 2, 6, 9], ...[3, 76, 2, 6, 9], ...[3, 79, 2, 6, 9]);
  await pad.tap(NOTE, 76);
  await expect(slider).toHaveValue("1");
  await pad.tap(NOTE, 76);
  expect(await pad.sent()).toEqual([lit, unlit]);

  await dashboard.button("agreeableness: α +0.50").press("ArrowRight");
  await page.keyboard.press("Enter");
  await expect(dashboard.button("agreeableness: α +1.00")).toHaveAttribute("aria-pressed", "true");
  await pad.tap(CONTROL, 98);
  expect(await pad.sent()).toEqual([lit, unlit]);

  for (const value of ["1", "2", "-1", "-2", "0"]) {
    await pad.tap(CONTROL, 79);
    await expect(slider).toHaveValue(value);
  }
  await pad.tap(CONTROL, 92);
  await expect(page.getByText("Page 2 of 3")).toBeVisible();
  await pad.tap(NOTE, 81);
  await expect(page.getByRole("slider").nth(8)).toHaveValue("-2");
});

test("a row shows its probe during a reply, and its weight again afterwards", async ({ page, dashboard, server }) => {
  const pad = await connect({ page, dashboard, server }, X_PORTS);
  const leds = new Map();
  /** The top row, after each message since the last call. */
  const topRows = async () =>
    (await pad.sent()).map((message) => {
      for (const [button, rgb] of lightsOf(message)) leds.set(button, Math.max(...rgb));
      return [81, 82, 83, 84, 85, 86, 87, 88]
        .map((button) => ({ 0: "_", 9: ".", 108: "#" })[leds.get(button)])
        .join("");
    });
  expect((await topRows()).at(-1)).toBe("........");
  await amendChats(page, { ignore_eos: true, max_tokens: 40 });
  await dashboard.button("Compare").click();
  await dashboard.finished(2);
  const rows = [];
  await expect.poll(async () => rows.push(...(await topRows())) && rows.at(-1)).toBe("........");
  expect(rows.length).toBeGreaterThan(1);
  for (const meter of rows.slice(0, -1)) expect(meter).toMatch(/^(?=.{8}$)#*_*$/);
});

test("the Talk button opens the Voice view, takes a turn, and is lit by its phase", async ({
  page,
  dashboard,
  server,
}) => {
  const pad = await connect({ page, dashboard, server }, X_PORTS);
  await pad.sent();
  await page.route("**/v1/audio/transcriptions", (route) => route.fulfill({ json: { text: "Hello" } }));
  await amendChats(page, { max_tokens: 1 });
  await pad.tap(CONTROL, TALK);
  await expect(dashboard.button("Talk")).toHaveAttribute("aria-pressed", "false");
  await pad.tap(CONTROL, TALK);
  // The question has begun once the meter moves.
  await page.waitForFunction(() => document.querySelector(".talk").style.getPropertyValue("--level") > 0.1);
  await pad.tap(CONTROL, TALK);
  await dashboard.finished(1);
  await page.getByRole("link", { name: "Loop" }).click();
  await expect(dashboard.button("Start")).toBeVisible();
  const colors = (await pad.sent()).flatMap((message) => lightsOf(message).get(TALK)?.join() ?? []);
  const [white, amber, red, green, dark] = ["51,51,51", "127,75,0", "127,0,0", "0,127,0", "0,0,0"];
  expect(colors).toEqual([white, amber, red, amber, green, white, dark]);
});
