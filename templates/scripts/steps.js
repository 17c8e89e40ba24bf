// A page's steps in the chosen call and iteration. Their words follow at once, and their values when in sight.

import { callsMadeBy } from "./calls.js";
import { drawIterationChooser } from "./choosers.js";
import { DATA, say } from "./data.js";
import { add, alignTop, isOnScreen, make } from "./dom.js";
import { hopToMaker, momentAt } from "./hops.js";
import { anchorsOnScreen, PAGES, stepsOn, stepsOnScreen } from "./pages.js";
import { change, state } from "./state.js";
import { Panel } from "./values/panel.js";

const LEFT_OUT = { omitted: true };
const stepViews = new WeakMap();

const prose = (pieces) => pieces.map((piece) => (Array.isArray(piece) ? make("code", {}, piece[0]) : piece));

// One side of a step, as `pages.html.j2` prints it.
function operandRows([side, operands, more]) {
  const rows = operands.flatMap(([label, shape, hidden]) => [
    make("span", { hidden }, say(side)),
    make("code", { hidden }, `${label} `, make("span", { className: "axes" }, shape)),
  ]);
  return more ? [...rows, make("span", {}, say(side)), make("span", {}, more)] : rows;
}

// One step's element, with the moment that it shows. `shapetrace/report/views/stepper.py` describes moments.
class StepView {
  constructor(element) {
    this.element = element;
    this.number = Number(element.dataset.step);
    this.moments = DATA.moments[state.page][this.number];
    this.moment = this.moments[0][0];
    this.show = "";
    this.isDrawn = false;
  }

  get values() {
    return this.element.querySelector(".values");
  }

  get working() {
    return this.element.querySelector(".working");
  }

  get isOutdated() {
    return (momentAt(state, this.number) ?? LEFT_OUT) !== this.moment || state.show !== this.show;
  }

  // Another moment's numbers go at once, but keep their room, so that the page does not jump.
  followState(height) {
    const moment = momentAt(state, this.number) ?? LEFT_OUT;
    Object.assign(this, { moment, show: state.show, isDrawn: false, panel: null });
    this.element.style.minHeight = `${height}px`;
    this.values.replaceChildren();
    this.working.replaceChildren();
    this.reword();
  }

  // A moment holds only the words that differ from those printed in the page.
  reword() {
    const { moment } = this;
    const parts = ["header code.muted", ".operands", ".sentence", ".cost"].map((part) =>
      this.element.querySelector(part),
    );
    this.printed ??= parts.map((part) => part?.cloneNode(true));
    for (const [place, part] of parts.entries()) {
      part?.replaceChildren(...this.printed[place].cloneNode(true).childNodes);
      part?.toggleAttribute("hidden", Boolean(moment.omitted));
    }
    const [layer, operands, sentence, cost] = parts;
    if (moment.operands) operands.replaceChildren(...moment.operands.flatMap(operandRows));
    if (moment.layer) layer?.replaceChildren(moment.layer);
    if (moment.sentence) sentence.replaceChildren(...prose(moment.sentence));
    if (moment.cost) cost.replaceChildren(...moment.cost.map((line) => make("span", {}, ...prose(line))));
    const [made] = callsMadeBy(state, this.number);
    const link = made && make("a", { href: `#${made.page}` }, `→ ${PAGES.get(made.page).dataset.title}`);
    if (link) this.element.querySelector("header a")?.replaceWith(link);
  }

  drawValues() {
    if (!this.isDrawn) this.mount();
    const isSelected = state.step === this.number;
    this.panel?.show(state.slice, isSelected && state.cell ? [state.result, state.cell] : null);
  }

  mount() {
    const { moment } = this;
    this.isDrawn = true;
    this.element.style.minHeight = "";
    drawIterationChooser(this.element);
    const choose = (slice, held) => this.choose(slice, held);
    if (this.show && !moment.omitted) {
      const { notes = [], panel } = moment.gradients ?? {};
      for (const note of notes) add(this.values, "p", "gradient-note", ...prose(DATA.gradients.notes[note]));
      if (panel !== undefined) this.panel = new Panel(this.values, DATA.gradients.panels[panel], choose);
    } else if (moment.panel !== undefined) {
      const spec = DATA.values.panels[moment.panel];
      this.panel = new Panel(this.values, spec, choose, hopToMaker, this.working, moment.worked);
    } else if (moment.omitted || this.moments[0][0].panel !== undefined) {
      this.values.append(make("p", { className: "muted" }, say(moment.omitted ? "omitted" : "no_values")));
    }
  }

  choose(slice, held) {
    const [result, cell] = held ?? [0, null];
    const selection = held === undefined ? {} : { step: this.number, anchor: "", result, cell };
    change({ slice: { ...state.slice, ...slice }, ...selection });
  }
}

function viewOf(step) {
  if (!stepViews.has(step)) stepViews.set(step, new StepView(step));
  return stepViews.get(step);
}

export const drawValuesOf = (step) => viewOf(step).drawValues();

export function drawAllForPaper() {
  for (const view of stepsOn(state.page).map(viewOf)) {
    view.drawValues();
    view.panel?.fitToPaper();
  }
}

export const hasValuesDrawn = (step) => viewOf(step).isDrawn;

// Values take room once drawn, so `align` scrolls back to where the reader is after each step.
export function drawValuesOnScreen(align) {
  const done = new Set();
  for (;;) {
    align();
    const step = stepsOnScreen(state.page).find((each) => !done.has(each));
    if (!step) return;
    done.add(step);
    drawValuesOf(step);
  }
}

// What stays where it is on the screen while values are drawn: the step in use, or else the first thing there.
// A reader who comes up from below, or jumps to the end, is looking at the last thing.
function stayInPlace() {
  const page = PAGES.get(state.page);
  const inSight = anchorsOnScreen(state.page);
  const inUse = [document.activeElement.closest(".step"), page.querySelector(".step.selected")];
  const isPending = (element) => element?.matches(".step") && !hasValuesDrawn(element);
  const isFromBelow = !isPending(inSight.at(-1)) && inSight.some(isPending);
  const fixed = inUse.find((step) => inSight.includes(step)) ?? inSight.at(isFromBelow ? -1 : 0);
  const top = fixed?.getBoundingClientRect().top;
  return () => fixed && alignTop(fixed, top);
}

const nearSteps = new Set();
const dueSteps = new Set(); // near the screen, and not yet drawn as the state has them
let isWaitingForFrame = false;

// Those in sight at once, and `extra` others. The rest follow one to a frame, so that no click waits for them.
function drawDueSteps(extra) {
  for (const step of dueSteps) if (!PAGES.get(state.page).contains(step)) dueSteps.delete(step);
  const inSight = [...dueSteps].filter(isOnScreen);
  const align = stayInPlace();
  for (const step of new Set([...inSight, ...[...dueSteps].slice(0, extra)])) {
    dueSteps.delete(step);
    drawValuesOf(step);
  }
  align();
  if (!dueSteps.size || isWaitingForFrame) return;
  isWaitingForFrame = true;
  requestAnimationFrame(() =>
    setTimeout(() => {
      isWaitingForFrame = false;
      drawDueSteps(1);
    }),
  );
}

const nearScreen = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      for (const steps of [nearSteps, dueSteps]) steps[isIntersecting ? "add" : "delete"](target);
    }
    drawDueSteps(0);
  },
  { rootMargin: "400px" },
);

// On arriving at a page, the values wait until it has been scrolled.
export function drawSteps(isArriving) {
  const [steps, align] = [stepsOn(state.page), stayInPlace()];
  const outdated = steps.map(viewOf).filter((view) => view.isOutdated);
  const heights = outdated.map(({ element }) => element.offsetHeight);
  for (const [place, view] of outdated.entries()) view.followState(heights[place]);
  if (isArriving) {
    nearScreen.disconnect();
    nearSteps.clear();
  }
  // A step that is observed anew is reported, and so drawn, again.
  for (const step of isArriving ? steps : nearSteps) {
    nearScreen.unobserve(step);
    nearScreen.observe(step);
  }
  if (!isArriving) drawValuesOnScreen(align);
}
