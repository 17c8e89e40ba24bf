// Paper neither scrolls nor unfolds: folded parts open, and a tall diagram is cut into sheets between its boxes.

import { all, make } from "./dom.js";

const [SHEET_WIDTH, SHEET_HEIGHT] = [700, 880]; // px, within the margins of A4 and Letter, below a heading
const SMALLEST_SCALE = 0.75; // to which a drawing shrinks if it then takes one sheet. Its 12 px become 6.75 pt

// The heights in the drawing at which to cut it, from 0 to its end.
function cutsThrough(svg) {
  const { width, height } = svg.viewBox.baseVal;
  if (height * SMALLEST_SCALE <= SHEET_HEIGHT) return [0, height];
  const room = SHEET_HEIGHT * Math.max(width / SHEET_WIDTH, 1);
  const whole = svg.getBoundingClientRect();
  const heightOf = (y) => ((y - whole.top) * height) / whole.height;
  const taken = all(svg, ".box, text")
    .map((part) => part.getBoundingClientRect())
    .map(({ top, bottom }) => [heightOf(top), heightOf(bottom)]);
  const isFree = (y) => taken.every(([top, bottom]) => y <= top || y >= bottom);
  const gaps = taken.map(([top]) => top - 3).filter(isFree);
  const cuts = [0];
  while (height - cuts.at(-1) > room) {
    const [start, end] = [cuts.at(-1), cuts.at(-1) + room];
    const last = Math.max(...gaps.filter((y) => y <= end));
    cuts.push(last > start ? last : end);
  }
  return [...cuts, height];
}

function sheetsOf(svg) {
  const { width } = svg.viewBox.baseVal;
  return cutsThrough(svg).flatMap((top, place, cuts) => {
    if (place === cuts.length - 1) return [];
    const [sheet, height] = [svg.cloneNode(true), cuts[place + 1] - top];
    sheet.setAttribute("style", `max-height: ${SHEET_HEIGHT}px`);
    sheet.setAttribute("height", height);
    sheet.setAttribute("viewBox", `0 ${top} ${width} ${height}`);
    return sheet;
  });
}

// `getRoot` gives what is about to be printed.
export function listenToPrinting(getRoot) {
  let [unfolded, copies] = [[], []];
  const undo = () => {
    for (const fold of unfolded) fold.open = false;
    for (const copy of copies) copy.remove();
  };
  addEventListener("beforeprint", () => {
    undo();
    // Source that did not run, and a constructor's, stay folded.
    unfolded = all(getRoot(), "details:not([open], :has(.line))");
    for (const fold of unfolded) fold.open = true;
    copies = all(getRoot(), ".viewport").map((viewport) => {
      const copy = make("div", { className: "sheets print-only" }, ...sheetsOf(viewport.firstElementChild));
      viewport.after(copy);
      return copy;
    });
  });
  addEventListener("afterprint", () => {
    undo();
    [unfolded, copies] = [[], []];
  });
}
