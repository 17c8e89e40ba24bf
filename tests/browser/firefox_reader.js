// Reads a report, a comparison and an index in Firefox, and prints what it saw. Playwright cannot drive Debian's.
// Usage: node firefox_reader.js FIREFOX REPORT-URL COMPARISON-URL INDEX-URL

import process from "node:process";
import puppeteer from "puppeteer-core";

const [executablePath, report, comparison, index] = process.argv.slice(2);
const SHOWN = ".page:not([hidden])";
const seen = { errors: [] };

const browser = await puppeteer.launch({ browser: "firefox", executablePath, timeout: 120_000 });
try {
  const page = await browser.newPage();
  page.on("pageerror", (error) => seen.errors.push(String(error)));
  await page.setViewport({ width: 1280, height: 900 });

  // Puppeteer's element handles go stale in Firefox, so every question is asked of the page afresh.
  const ask = (selector, question) =>
    page.evaluate(`(${question})(...document.querySelectorAll(${JSON.stringify(selector)}))`);
  const textOf = (selector) => ask(selector, (element) => element.textContent);
  const count = (selector) => ask(selector, (...elements) => elements.length);
  const chosenCall = () => ask(`${SHOWN} .calls select`, (select) => select.value);
  const topOf = (selector) => ask(selector, (element) => element.getBoundingClientRect().top);
  const click = async (selector) => {
    const { x, y, width, height } = await ask(selector, async (element) => {
      element.scrollIntoView({ block: "center" });
      for (const _ of "12") await new Promise(requestAnimationFrame); // the values nearby are drawn
      return element.getClientRects()[0].toJSON();
    });
    await page.mouse.click(x + width / 2, y + height / 2);
  };
  const go = (steps) =>
    page.evaluate(
      (distance) =>
        new Promise((done) => {
          addEventListener("popstate", () => done(), { once: true });
          history.go(distance);
        }),
      steps,
    );
  // Navigation returns too early when a page writes to its history entry as it is left.
  const leave = (navigate) => Promise.all([new Promise((done) => page.once("load", done)), navigate()]);

  await page.goto(report);
  seen.boxes = [await count(".architecture .box")];
  await click('.architecture .toggle[aria-expanded="true"] rect');
  seen.boxes.push(await count(".architecture .box"));
  await go(-1);
  seen.boxes.push(await count(".architecture .box"));
  await click('.axis-names [data-axis="seq_len"]');
  seen.litArrows = await count(".arrow.lit");

  await click('#tree a[href^="#EncoderLayer.forward"]');
  await click(`${SHOWN} .calls button:last-of-type`);
  for (const key of "jjj") await page.keyboard.press(key);
  await click(".step.selected .values-after .cell");
  seen.worked = [await textOf(".step.selected .working code:last-child")];
  seen.tops = [await topOf(".step.selected")];
  await leave(() => page.reload());
  seen.worked.push(await textOf(".step.selected .working code:last-child"));
  seen.tops.push(await topOf(".step.selected"));
  seen.address = await page.evaluate(() => location.hash);

  await click(`${SHOWN} .children tr:last-child a`);
  seen.calls = [await chosenCall()];
  await go(-1);
  seen.calls.push(await chosenCall());
  await go(1);
  seen.calls.push(await chosenCall());

  await page.keyboard.type("/my_Layernorm");
  await page.keyboard.press("Enter");
  seen.found = await ask(SHOWN, (element) => element.dataset.id);
  seen.fractions = await ask(`${SHOWN} mfrac`, (...fractions) =>
    fractions.map(({ children }) => [...children].map((part) => part.getBoundingClientRect().top)),
  );
  await click(`${SHOWN} .equation .copy`);
  await page.keyboard.press("/");
  await page.keyboard.down("Control");
  await page.keyboard.press("v");
  await page.keyboard.up("Control");
  seen.copied = await ask("#search", (field) => field.value);

  await leave(() => page.goto(comparison));
  seen.pairs = await ask(".pair:has(> div + div)", (...pairs) =>
    pairs.map(({ children }) => [...children].map((side) => side.getBoundingClientRect().top)),
  );

  await leave(() => page.goto(index));
  const names = () =>
    ask("#models td.name a:first-child", (...links) => links.map((link) => link.textContent));
  seen.names = [await names()];
  await click("#models th:nth-child(2) button");
  seen.names.push(await names());
} finally {
  await browser.close();
}
process.stdout.write(JSON.stringify(seen));
