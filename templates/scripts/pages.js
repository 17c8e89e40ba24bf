// The report's pages and their parts, and what an address means among them.

import { anchorOf, BLANK, parseAddress } from "./address.js";
import { DATA } from "./data.js";
import { all, isOnScreen, remembering } from "./dom.js";

const LONG_PAGE = 100; // steps

// Every variant of a function is an element of its own.
export const PAGES = new Map(all(document, ".page").map((page) => [page.dataset.id, page]));

export const functionOf = (id) => PAGES.get(id).dataset.function ?? id;

export const stepsOn = remembering((id) => all(PAGES.get(id), ".step"));

// Such a page's parts are laid out, and gain their controls, only as they come near the screen.
export const isLong = (id) => stepsOn(id).length >= LONG_PAGE;

// Steps stand one below another, so the first in sight is found by halving.
export function stepsOnScreen(id) {
  const steps = stepsOn(id);
  let [first, end] = [0, steps.length];
  while (first < end) {
    const middle = (first + end) >> 1;
    if (steps[middle].getBoundingClientRect().bottom > 0) end = middle;
    else first = middle + 1;
  }
  while (end < steps.length && isOnScreen(steps[end])) end++;
  return steps.slice(first, end);
}

// The parts that an address can name.
export const anchorsOn = remembering((id) => all(PAGES.get(id), "[data-anchor]"));

export function anchorsOnScreen(id) {
  const steps = stepsOnScreen(id);
  return anchorsOn(id).filter((part) => (part.dataset.step ? steps.includes(part) : isOnScreen(part)));
}

export const stepElement = (id, number) => PAGES.get(id).querySelector(`.step[data-step="${number}"]`);

// A box of the sequence diagram, or a note beside the source, may stand for several steps.
export const stepsOf = (element) => (element.dataset.steps ?? element.dataset.step).split(" ").map(Number);

export function partsOfStep(id, number) {
  if (number === null) return [];
  return all(
    PAGES.get(id),
    `[data-step="${number}"]:not([data-steps]), [data-step][data-steps~="${number}"]`,
  );
}

export function anchoredElement(state) {
  const [page, anchor] = [PAGES.get(state.page), anchorOf(state)];
  const [, kind, number] = anchor.match(/^(node|line)-(\d+)$/) ?? [];
  if (kind === "line") return page.querySelector(`.source [data-line="${number}"]`);
  if (kind) {
    const parts = partsOfStep(state.page, Number(number));
    return parts.find((part) => part.matches(".box")) ?? parts.at(-1);
  }
  return anchorsOn(state.page).find((element) => element.dataset.anchor === anchor);
}

// An earlier version of shapetrace gave a page to calls that are now a step or a variant of another.
function withCurrentId(asked) {
  if (!asked.page) return { ...asked, page: document.body.dataset.start };
  if (PAGES.has(asked.page) || typeof DATA.moved[asked.page] !== "string") return asked;
  return parseAddress(DATA.moved[asked.page]);
}

const isBelow = (index, count) => Number.isInteger(index) && index >= 0 && index < count;

// The state that an address names. If the report has no such thing, `isFound` is false and the state is the
// nearest that it has.
export function resolveAddress(address) {
  const state = withCurrentId(parseAddress(address));
  if (!PAGES.has(state.page)) {
    const first = state.page.replace(/-\d+$/, "");
    return { state: { ...BLANK, page: PAGES.has(first) ? first : BLANK.page }, isFound: false };
  }
  const { calls = [null], loops = {} } = DATA.pages[state.page] ?? {};
  const checks = {
    anchor: !state.anchor || anchoredElement(state),
    step: state.step === null || partsOfStep(state.page, state.step).length,
    call: isBelow(state.call, calls.length),
    loops: Object.entries(state.loops).every(([loop, place]) => isBelow(place, loops[loop]?.count)),
    slice: Object.values(state.slice).every((index) => isBelow(index, Infinity)),
    result: isBelow(state.result, Infinity),
    cell: (state.cell ?? []).every((index) => isBelow(index, Infinity)),
    show: !state.show || (state.show === "gradients" && DATA.gradients),
    ops: !state.ops || state.ops.length === 2,
    view: state.view === 0 || document.querySelector(`.architecture template[data-view="${state.view}"]`),
  };
  const wrong = Object.keys(checks).filter((field) => !checks[field]);
  for (const field of wrong) state[field] = BLANK[field];
  if (state.anchor.startsWith("line-")) {
    const onLine = stepsOn(state.page).filter((step) => `line-${step.dataset.at}` === state.anchor);
    state.step ??= onLine.length ? Number(onLine.at(-1).dataset.step) : null;
  }
  return { state, isFound: !wrong.length };
}
