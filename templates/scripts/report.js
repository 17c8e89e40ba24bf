// The script of a report: it draws everything from the state, and starts listening to the reader.

import { drawBackward, listenToSwitch } from "./backward.js";
import { drawChoosers } from "./choosers.js";
import { addLatexButtons } from "./clipboard.js";
import { prepareDiagrams, prepareDiagramsLater } from "./diagrams.js";
import { drawFigure, listenToFigure, markedBox } from "./figure.js";
import { drawCrumbs, drawSidebar, listenToMenu, showPage } from "./frame.js";
import { drawOutputPanel } from "./hops.js";
import { listenToKeys } from "./keys.js";
import { listenToClicks } from "./links.js";
import { anchoredElement, isLong, PAGES } from "./pages.js";
import { drawPlots } from "./plots.js";
import { listenToPrinting } from "./printing.js";
import { restoreScroll, scrollPosition, scrollToElement } from "./scrolling.js";
import { listenToSearch } from "./search.js";
import { drawSelection } from "./selection.js";
import { start, state } from "./state.js";
import { drawAllForPaper, drawSteps } from "./steps.js";
import { drawWhereabouts } from "./whereabouts.js";

const preparedPages = new Set();

function draw(isArriving = false) {
  drawSidebar();
  drawCrumbs();
  drawChoosers();
  drawBackward();
  drawFigure();
  drawPlots();
  drawOutputPanel();
  drawWhereabouts();
  drawSelection();
  drawSteps(isArriving);
}

// The focus follows a link, so that Tab goes on from where it led.
function focusOn(target) {
  const element = target.querySelector(":scope > header button") ?? target;
  if (!element.matches("button, [tabindex]")) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

function arrive(position, missing) {
  const page = PAGES.get(state.page);
  showPage(missing);
  if (!preparedPages.has(page)) {
    preparedPages.add(page);
    // These add to the page before anything measures it, so that it is laid out only once.
    addLatexButtons(page);
    drawChoosers();
    drawWhereabouts();
    page.classList.toggle("long-page", isLong(state.page));
    if (isLong(state.page)) prepareDiagramsLater(page);
    else prepareDiagrams(page);
  }
  draw(true);
  if (position) return restoreScroll(position);
  const target = missing ? null : (markedBox() ?? anchoredElement(state));
  scrollToElement(target);
  focusOn(target ?? page);
}

listenToClicks();
listenToFigure();
listenToKeys();
listenToMenu();
listenToPrinting(() => PAGES.get(state.page));
listenToSearch();
listenToSwitch();
addEventListener("beforeprint", drawAllForPaper);
start({ draw, arrive, scrollPosition });
