// The switch between values and gradients, and a page's diagram of the backward pass in the chosen call.

import { turnToDrawing } from "./diagrams.js";
import { alignTop, all } from "./dom.js";
import { anchorsOnScreen, PAGES } from "./pages.js";
import { change, state } from "./state.js";

const gradientSwitch = document.getElementById("gradients");

// Calls in which the gradient takes the same ways share a drawing. One that has none shows no diagram at all.
function turnDiagram(page) {
  const drawn = page.querySelector(".backward-drawings");
  const template = all(drawn, "template").find(({ dataset }) =>
    dataset.calls.split(" ").includes(String(state.call)),
  );
  const diagram = drawn.previousElementSibling;
  diagram.hidden = Boolean(state.show && !template);
  drawn.hidden = !diagram.hidden;
  turnToDrawing(diagram, state.show ? template : null);
}

export function drawBackward() {
  if (!gradientSwitch) return;
  gradientSwitch.ariaPressed = Boolean(state.show);
  const page = PAGES.get(state.page);
  // The drawings differ in height, which must not move the steps below them.
  const fixed = anchorsOnScreen(state.page)[0];
  const top = fixed?.getBoundingClientRect().top;
  if (page.querySelector(".backward-drawings")) turnDiagram(page);
  if (fixed) alignTop(fixed, top);
}

export function listenToSwitch() {
  gradientSwitch?.addEventListener("click", () => change({ show: state.show ? "" : "gradients" }));
}
