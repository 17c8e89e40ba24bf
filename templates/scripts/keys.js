// The keyboard's shortcuts.

import { isOnScreen } from "./dom.js";
import { openMenu } from "./frame.js";
import { clearSelection, completed, goToCaller, openCallOf } from "./links.js";
import { functionOf, PAGES, partsOfStep, stepElement, stepsOn } from "./pages.js";
import { scrollToElement } from "./scrolling.js";
import { focusSearch } from "./search.js";
import { go, selectStep, state } from "./state.js";

const numberOf = (step) => Number(step.dataset.step);

// From the selected step if the reader is looking at it, and otherwise from what is on the screen.
function neighbouringStep(by) {
  const steps = stepsOn(state.page);
  if (partsOfStep(state.page, state.step).some(isOnScreen)) {
    const numbers = steps.map(numberOf).sort((a, b) => by * (a - b));
    return numbers.find((number) => by * (number - state.step) > 0);
  }
  const middleOf = (step) => step.getBoundingClientRect().top + step.offsetHeight / 2;
  const found =
    by > 0
      ? steps.find((step) => middleOf(step) > 0)
      : steps.findLast((step) => middleOf(step) < innerHeight);
  return found && numberOf(found);
}

function moveStep(by) {
  const number = neighbouringStep(by);
  if (!number) return;
  selectStep(number);
  const step = stepElement(state.page, number);
  scrollToElement(step);
  step.querySelector("header button").focus({ preventScroll: true });
}

function movePage(by) {
  const ids = [...new Set([...PAGES.keys()].map(functionOf))];
  const next = ids[ids.indexOf(functionOf(state.page)) + by];
  if (next) go(completed(next));
}

const SHORTCUTS = {
  "/": () => {
    openMenu(true);
    focusSearch();
  },
  "[": () => movePage(-1),
  "]": () => movePage(1),
  j: () => moveStep(1),
  k: () => moveStep(-1),
  u: goToCaller,
  g: () => document.getElementById("gradients")?.click(),
  t: () => document.getElementById("theme").click(),
  Escape: () => {
    openMenu(false);
    clearSelection();
  },
};

function actionFor({ key, target }) {
  if (target.matches("svg [role=button]") && (key === "Enter" || key === " ")) {
    return () => target.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
  }
  if (key === "Enter" && !target.matches("a, button, summary")) return () => openCallOf([state.step]);
  return SHORTCUTS[key];
}

export function listenToKeys() {
  addEventListener("keydown", (event) => {
    const isTaken = event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey;
    const action = isTaken || event.target.matches("input, textarea") ? null : actionFor(event);
    if (!action || (event.key === "Enter" && event.target.matches("select"))) return;
    event.preventDefault();
    action();
  });
}
