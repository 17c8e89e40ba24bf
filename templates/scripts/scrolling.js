// Scrolling to a part of the page, and back to where the reader was. Values are drawn late and take room, so a
// position is kept as a distance from an element.

import { prepareWaiting } from "./diagrams.js";
import { alignTop } from "./dom.js";
import { anchorsOn, PAGES, stepsOn } from "./pages.js";
import { state } from "./state.js";
import { drawValuesOf, drawValuesOnScreen, hasValuesDrawn } from "./steps.js";

const landmarks = () => [PAGES.get(state.page), ...anchorsOn(state.page)];

export function scrollPosition() {
  const tops = landmarks().map((element) => element.getBoundingClientRect().top);
  const landmark = Math.max(
    tops.findLastIndex((top) => top < 0),
    0,
  );
  return { landmark, top: tops[landmark], drawn: stepsOn(state.page).map(hasValuesDrawn) };
}

export function restoreScroll({ landmark, top, drawn }) {
  const element = landmarks()[landmark] ?? PAGES.get(state.page);
  for (const [place, step] of stepsOn(state.page).entries()) {
    const isBelow = element.compareDocumentPosition(step) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (drawn?.[place] && !isBelow) drawValuesOf(step);
  }
  drawValuesOnScreen(() => alignTop(element, top));
}

// Null is the top of the page.
export function scrollToElement(element) {
  for (let fold = element?.closest("details"); fold; fold = fold.parentNode.closest("details"))
    fold.open = true;
  prepareWaiting(element?.closest(".diagram"));
  const block = element?.matches("[data-anchor]") ? "start" : "center";
  drawValuesOnScreen(() => (element ? element.scrollIntoView({ block, inline: "nearest" }) : scroll(0, 0)));
}
