// The figure of the whole model: the view that shows, the axis that is lit, and the boxes that are marked.
// Python has drawn every view, so opening or closing a frame swaps one drawing for another.

import { say } from "./data.js";
import { replaceDrawing, turnToDrawing } from "./diagrams.js";
import { addSvg, alignTop, all, make, markOnly } from "./dom.js";
import { change, state } from "./state.js";

const figure = document.querySelector(".architecture");
const figureViewport = figure?.querySelector(".viewport");

// The drawing that the report opens with, which alone says which ops its parts stand for.
export const FIRST_DRAWING = figureViewport?.firstElementChild;

const axisButtons = make("div", { className: "axis-names" });
let shownDrawing = null;
let pointedAxis = "";

// The boxes and frames of a drawing that stand for any of the ops from `first` up to `end`.
export function partsWithOps(svg, [first, end]) {
  const overlaps = (stretch) => {
    const [start, stop] = stretch.split("-").map(Number);
    return start < end && first < stop;
  };
  return all(svg, "[data-ops]").filter((part) => part.dataset.ops.split(" ").some(overlaps));
}

// Each name in a shape becomes an element of its own, which can be pointed at.
function splitAxisNames(svg) {
  const names = new Set(all(svg, "[data-axes]").flatMap((arrow) => arrow.dataset.axes.split(" ")));
  for (const text of all(svg, "text.axes")) {
    const pieces = text.textContent.split(/([\p{L}_][\p{L}\p{N}_]*)/u);
    text.replaceChildren();
    for (const piece of pieces) {
      if (names.has(piece)) addSvg(text, "tspan", { "data-axis": piece }).append(piece);
      else text.append(piece);
    }
  }
}

// The frame that opens or closes stays where it is on the screen, at the same zoom, and keeps the focus.
function swapDrawing(before, after) {
  const toggles = all(before, `.toggle[data-view="${state.view}"]`);
  const used = toggles.find((toggle) => toggle === document.activeElement) ?? toggles[0];
  const [place, hasFocus] = [used?.getBoundingClientRect(), used === document.activeElement];
  replaceDrawing(before, after);
  const toggle = after.querySelector(`.toggle[data-frame="${used?.dataset.frame}"]`);
  if (!toggle) return;
  after.style.marginLeft = 0;
  const shift = place.left - toggle.getBoundingClientRect().left;
  const room = figureViewport.clientWidth - after.getBoundingClientRect().width;
  after.style.marginLeft = state.view ? `${Math.max(Math.min(shift, room), 0)}px` : "";
  figureViewport.scrollLeft -= shift;
  alignTop(toggle, place.top);
  if (hasFocus) toggle.focus({ preventScroll: true });
}

// Fingers and keys get a button for each name, since a name in a shape is too small to hit.
function offerAxes(svg) {
  const names = new Set(all(svg, "[data-axis]").map((name) => name.dataset.axis));
  const offered = new Set(all(axisButtons, "button").map((each) => each.dataset.axis));
  if (!offered.size && names.size) axisButtons.append(say("light_axis"));
  for (const name of names) {
    if (!offered.has(name)) axisButtons.appendChild(make("button", {}, name)).dataset.axis = name;
  }
  if (!axisButtons.isConnected) figureViewport.before(axisButtons);
}

function lightAxis() {
  const axis = pointedAxis || state.axis;
  const carries = ({ dataset }) => (dataset.axis ?? dataset.axes).split(" ").includes(axis);
  markOnly(figure, "lit", axis ? all(figure, "[data-axis], [data-axes]").filter(carries) : []);
  for (const each of all(axisButtons, "button")) each.ariaPressed = each.dataset.axis === state.axis;
}

export function drawFigure() {
  if (!figure || state.page !== "overview") return;
  const template = figure.querySelector(`template[data-view="${state.view}"][data-show="${state.show}"]`);
  const svg = turnToDrawing(figure, template, swapDrawing);
  if (svg !== shownDrawing) {
    if (!svg.querySelector("[data-axis]")) splitAxisNames(svg);
    offerAxes(svg);
    shownDrawing = svg;
  }
  markOnly(figure, "here", state.ops ? partsWithOps(svg, state.ops) : []);
  lightAxis();
}

export const markedBox = () => (state.ops ? figure?.querySelector(".box.here") : null);

export function listenToFigure() {
  const point = (event) => {
    const isOver = event.type === "pointerover" && event.pointerType === "mouse";
    pointedAxis = (isOver && event.target.dataset.axis) || "";
    lightAxis();
  };
  for (const type of ["pointerover", "pointerout"]) figure?.addEventListener(type, point);
  figure?.addEventListener("click", (event) => {
    const toggle = event.target.closest(".toggle");
    const axis = event.target.closest(".box") ? undefined : event.target.dataset.axis;
    if (toggle) change({ view: Number(toggle.dataset.view), ops: null }, true);
    else if (axis) change({ axis: axis === state.axis ? "" : axis });
  });
}
