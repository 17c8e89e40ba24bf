// The controls that choose a call, across a function's variants, and a loop's iteration.

import { callsOfFunction, chosenCall } from "./calls.js";
import { DATA, say } from "./data.js";
import { add, button, make } from "./dom.js";
import { carrying } from "./links.js";
import { isLong, PAGES, stepElement, stepsOn } from "./pages.js";
import { change, go, state } from "./state.js";

// A list with arrows. Its options are `{ label, isChosen, choose }`.
class Chooser {
  constructor(className, title) {
    this.select = make("select", { onchange: () => this.options[this.select.selectedIndex].choose() });
    const move = (by) => this.options.at((this.select.selectedIndex + by) % this.options.length).choose();
    this.title = new Text(`${title} `);
    this.element = make(
      "p",
      { className },
      make("label", {}, this.title, this.select),
      button("‹", say("previous"), () => move(-1)),
      button("›", say("next"), () => move(1)),
    );
  }

  offer(options) {
    const labels = (list = []) => list.map(({ label }) => label).join("\n");
    if (labels(options) !== labels(this.options)) {
      this.select.replaceChildren(...options.map(({ label }) => make("option", {}, label)));
    }
    this.options = options;
    this.select.selectedIndex = options.findIndex(({ isChosen }) => isChosen);
  }
}

const callChooser = new Chooser("stepper calls", say("call"));
const callNote = add(callChooser.element, "small", "", say("first_call"));
const iterationChoosers = new WeakMap();

function chooseCall({ page, call }) {
  if (page === state.page) return change({ call });
  // Another variant may have run other steps, so the selection goes along only to the same expression.
  const textOn = (id) => stepElement(id, state.step)?.querySelector("header button").textContent;
  const focused = document.activeElement;
  go(carrying({ page, call, step: textOn(page) === textOn(state.page) ? state.step : null }));
  focused.focus({ preventScroll: true });
}

function drawCallChooser() {
  const [calls, chosen] = [callsOfFunction(state.page), chosenCall(state)];
  if (calls.length < 2) return callChooser.element.remove();
  const options = calls.flatMap((each, place) => {
    if (each !== chosen && !DATA.pages[each.page].choices.includes(each.call)) return [];
    const label = [`${place + 1} / ${calls.length}`, each.path].filter(Boolean).join(" · ");
    return { label, isChosen: each === chosen, choose: () => chooseCall(each) };
  });
  callChooser.offer(options);
  callChooser.title.data = `${say(state.show ? "gradients_of_call" : "call")} `;
  callNote.hidden = !state.call;
  const page = PAGES.get(state.page);
  if (callChooser.element.parentNode !== page)
    page.querySelector("h1 + .muted, h2").after(callChooser.element);
}

export function drawIterationChooser(step) {
  const { loopOfStep, loops } = DATA.pages[state.page];
  const loop = loopOfStep[step.dataset.step];
  if (!loop) return;
  if (!iterationChoosers.has(step)) {
    iterationChoosers.set(step, new Chooser("stepper", say("iteration")));
    step.querySelector(".values").before(iterationChoosers.get(step).element);
  }
  const [{ count, choices }, chosen] = [loops[loop], state.loops[loop] ?? 0];
  const chooser = iterationChoosers.get(step);
  if (chooser.iteration === chosen) return;
  chooser.iteration = chosen;
  const [moments] = DATA.moments[state.page][step.dataset.step];
  const places = [...new Set([...choices, chosen])].sort((a, b) => a - b);
  chooser.offer(
    places.map((place) => ({
      label: moments[choices.indexOf(place)]?.label ?? `${place + 1} / ${count}`,
      isChosen: place === chosen,
      choose: () => change({ loops: { ...state.loops, [loop]: place } }),
    })),
  );
}

export function drawChoosers() {
  drawCallChooser();
  const isWaiting = (step) => isLong(state.page) && !iterationChoosers.has(step);
  for (const step of stepsOn(state.page)) if (!isWaiting(step)) drawIterationChooser(step);
}
