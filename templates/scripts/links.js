// Where links and boxes lead from the present state, and what a click on them does.

import { anchorOf, formatAddress, parseAddress } from "./address.js";
import { callersOf, callsMadeBy, callsOfFunction, nearestCall } from "./calls.js";
import { functionOf, PAGES, stepsOf } from "./pages.js";
import { change, go, selectStep, state } from "./state.js";

// The chosen slice and the figure's look go along with every link. Only the first view can mark ops.
export function carrying(target) {
  const { slice, view, axis } = state;
  return formatAddress({ ...target, slice, axis, view: target.ops ? 0 : view });
}

const opening = ({ page, call }) => carrying({ page, call });

// A link names a page or a part of one, and the state supplies the call. `steps` are those that it is about.
export function completed(address, steps = []) {
  const target = parseAddress(address);
  if (!PAGES.has(target.page)) return address;
  const isOfTarget = ({ page }) => functionOf(page) === functionOf(target.page);
  const made = steps.flatMap((step) => callsMadeBy(state, step)).find(isOfTarget);
  if (made && !anchorOf(target)) return opening(made);
  if (target.page === state.page) {
    const held = target.step === state.step ? { result: state.result, cell: state.cell } : {};
    const isOnLine = (step) => PAGES.get(state.page).querySelector(`.step[data-step="${step}"]`)?.dataset.at;
    const step = target.anchor === `line-${isOnLine(state.step)}` ? state.step : target.step;
    return carrying({ ...target, ...held, step, call: state.call, loops: state.loops });
  }
  // A step's number holds within one variant only, and so does a link to any variant but the first.
  const isOfOneVariant = anchorOf(target) || functionOf(target.page) !== target.page;
  const candidates = callsOfFunction(target.page).filter(
    ({ page }) => !isOfOneVariant || page === target.page,
  );
  const caller = anchorOf(target) ? null : callersOf(state).find(isOfTarget);
  const { page, call } = nearestCall(state, candidates) ?? target;
  return carrying(caller && !isOfOneVariant ? { ...caller, step: null } : { ...target, page, call });
}

// The overview, a crash and the figure are about one call each, and their links say which.
function destinationOf(link) {
  link.dataset.to ??= link.getAttribute("href").slice(1);
  const { to } = link.dataset;
  const isExact =
    to.includes("?") || link.closest("[data-id=overview], .failure, .crumbs, .variants, .whereabouts");
  if (isExact) return carrying(parseAddress(to));
  const about = link.closest("[data-from], .step")?.dataset;
  return completed(to, about ? [Number(about.from ?? about.step)] : []);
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
  else if (!part) page && go(completed(page));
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
