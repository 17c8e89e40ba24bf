// Where links and boxes lead from the present state, and what a click on them does.

import { anchorOf, formatAddress, parseAddress } from "./address.js";
import { callersOf, callsMadeBy, callsOfFunction, chosenCall, isCalledFrom, nearestCall } from "./calls.js";
import { pageAbove, writtenAddress } from "./frame.js";
import { functionOf, PAGES, stepElement, stepsOf } from "./pages.js";
import { change, go, selectStep, state } from "./state.js";

// The chosen slice, the gradients and the figure's look go along with every link. Only the first view can
// mark ops.
export function carrying(target, show = state.show) {
  const { slice, view, axis } = state;
  return formatAddress({ ...target, slice, show: target.show || show, axis, view: target.ops ? 0 : view });
}

const opening = ({ page, call }) => carrying({ page, call });

// A link to another part of the page keeps the choices made on it, and the selection if it is about that.
function withinPage(target) {
  const isOwnLine = target.anchor === `line-${stepElement(state.page, state.step)?.dataset.at}`;
  const isOwnStep = target.step ? target.step === state.step : isOwnLine;
  const selection = isOwnStep ? { step: state.step, result: state.result, cell: state.cell } : {};
  return carrying({ ...target, ...selection, call: state.call, loops: state.loops });
}

// A link names a page or a part of one, and the state supplies the call: the nearest of those that are wanted.
export function completed(address, isWanted = () => true) {
  const target = parseAddress(address);
  if (!PAGES.has(target.page)) return address;
  if (target.page === state.page && isWanted(chosenCall(state))) return withinPage(target);
  // A link to a function's page may turn to any variant, but not one to a part of it, or from another variant.
  const isOfAnyVariant = !anchorOf(target) && functionOf(state.page) !== functionOf(target.page);
  const calls = callsOfFunction(target.page).filter(({ page }) => page === target.page || isOfAnyVariant);
  const { page, call } = nearestCall(state, calls.some(isWanted) ? calls.filter(isWanted) : calls) ?? target;
  return carrying({ ...target, page, call });
}

function destinationOf(link) {
  const address = writtenAddress(link);
  // The overview, a crash and the trail of callers are about one call each, and their links say which.
  if (address.includes("?") || link.closest("[data-id=overview], .failure, .crumbs, .variants")) {
    return carrying(parseAddress(address));
  }
  const { from, step } = link.closest("[data-from], .step")?.dataset ?? {};
  const made = callsMadeBy(state, Number(from ?? step));
  const parent = pageAbove(link);
  return completed(address, (call) =>
    parent ? isCalledFrom(call, parent) : !made.length || made.includes(call),
  );
}

// Done just before a link is used, so that it also leads there in a new tab, or when copied.
function aim(event) {
  const link = event.target.closest?.('a[href^="#"]');
  link?.setAttribute("href", `#${destinationOf(link)}`);
  return link;
}

export function openCallOf(steps) {
  const [made] = steps.flatMap((step) => callsMadeBy(state, step));
  if (made) go(opening(made));
}

export function goToCaller() {
  go(carrying(callersOf(state)[0] ?? { page: "overview" }));
}

// A click, or Enter on a diagram's box. The first selects a step, and the second opens the call that it makes.
function activate(target) {
  const { group, page, address } = target.closest(".box, [data-address]")?.dataset ?? {};
  const part =
    target.closest("[data-step]") ?? target.closest(".source .line")?.querySelector(".note:last-of-type");
  if (address) go(carrying(parseAddress(address)));
  else if (group) go(completed(`${state.page}/group-${group}`));
  else if (page && !part) go(completed(page));
  else if (!part) return;
  else if (!stepsOf(part).includes(state.step)) selectStep(stepsOf(part)[0]);
  else if (target.closest(".box, .step header button")) openCallOf(stepsOf(part));
}

export function clearSelection() {
  if (state.cell) change({ result: 0, cell: null });
  else change({ step: null, anchor: "", axis: "", ops: null });
}

export function listenToClicks() {
  for (const type of ["pointerdown", "focusin"]) addEventListener(type, aim);
  addEventListener("click", (event) => {
    const link = aim(event);
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (!link) return activate(event.target);
    event.preventDefault();
    go(link.getAttribute("href"));
  });
}
