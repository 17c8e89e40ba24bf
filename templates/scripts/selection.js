// The selected step: marked in the diagram, the source and the close reading, with links to all three on top.

import { callsMadeBy } from "./calls.js";
import { say } from "./data.js";
import { button, make } from "./dom.js";
import { anchoredElement, PAGES, partsOfStep, stepElement } from "./pages.js";
import { selectStep, state } from "./state.js";

let selectedParts = []; // searching a large report for them takes long

function selectionLinks(step) {
  const link = (text, anchor) => make("a", { href: `#${state.page}/${anchor}` }, text);
  const [made] = step.querySelector("header a") ? callsMadeBy(state, state.step) : [];
  const page = PAGES.get(state.page);
  return [
    make("b", {}, state.step),
    make("code", {}, step.querySelector("header button code").textContent),
    page.querySelector(".box.selected") && link(say("show_diagram"), `node-${state.step}`),
    page.querySelector(".line.selected") &&
      step.dataset.at &&
      link(say("show_source"), `line-${step.dataset.at}`),
    link(say(state.show ? "show_gradients" : "show_values"), `step-${state.step}`),
    made &&
      make("a", { href: `#${made.page}?call=${made.call + 1}` }, `→ ${PAGES.get(made.page).dataset.title}`),
    button("×", say("close"), () => selectStep(null)),
  ].filter(Boolean);
}

export function drawSelection() {
  const step = stepElement(state.page, state.step);
  const parts = partsOfStep(state.page, state.step);
  const lines = [
    ...parts.map((part) => part.closest(".line")),
    PAGES.get(state.page).querySelector(`.source [data-line="${step?.dataset.at}"]`),
    state.anchor.startsWith("line-") ? anchoredElement(state) : null,
  ];
  for (const part of selectedParts) part?.classList.remove("selected");
  selectedParts = [...parts, ...lines];
  for (const part of selectedParts) part?.classList.add("selected");

  const bar = document.getElementById("selection");
  const key = JSON.stringify([state.page, state.call, state.loops, state.step, state.show]);
  bar.hidden = !step;
  // Its links keep the focus while they lead from one part of the same step to another.
  if (step && bar.dataset.shows !== key) bar.replaceChildren(...selectionLinks(step));
  bar.dataset.shows = key;
}
