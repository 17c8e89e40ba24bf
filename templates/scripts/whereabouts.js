// Where the chosen call sits in the figure of the whole model: a small copy without words, which leads there.

import { formatAddress } from "./address.js";
import { chosenCall } from "./calls.js";
import { say } from "./data.js";
import { all, make, markOnly } from "./dom.js";
import { FIRST_DRAWING, partsWithOps } from "./figure.js";
import { PAGES } from "./pages.js";
import { state } from "./state.js";

const MOST_NAMED = 2; // boxes

function smallCopy() {
  const svg = FIRST_DRAWING.cloneNode(true);
  for (const box of all(svg, ".box")) box.dataset.name = box.querySelector("text")?.firstChild?.data ?? "";
  for (const part of all(svg, "text, title, .legend, .toggle, .paper")) part.remove();
  svg.setAttribute("aria-hidden", true);
  return svg;
}

// Made before the figure itself gains its controls.
const smallFigure = FIRST_DRAWING && smallCopy();
const whereabouts = make("a", { className: "whereabouts" });
let locatedCall;

export function drawWhereabouts() {
  const call = chosenCall(state);
  if (call === locatedCall) return;
  locatedCall = call;
  const ops = call && [call.firstOp, call.endOp];
  const boxes =
    smallFigure && ops ? partsWithOps(smallFigure, ops).filter((part) => part.matches(".box")) : [];
  const heading = PAGES.get(state.page).querySelector("[data-anchor=position]");
  if (!boxes.length || !heading) return whereabouts.remove();
  markOnly(smallFigure, "here", boxes);
  const names = [...new Set(boxes.map((box) => box.dataset.name).filter(Boolean))];
  const named = names.length > MOST_NAMED ? "" : names.join(" · ");
  whereabouts.replaceChildren(smallFigure, make("span", {}, say("in_figure"), make("small", {}, named)));
  whereabouts.dataset.to = formatAddress({ ops });
  whereabouts.href = `#${whereabouts.dataset.to}`;
  if (whereabouts.previousSibling !== heading) heading.after(whereabouts);
}
