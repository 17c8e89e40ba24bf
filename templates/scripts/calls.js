// How the calls of different pages belong together, so that a link keeps to the layer that the reader chose.

import { formatAddress, parseAddress } from "./address.js";
import { DATA } from "./data.js";
import { remembering } from "./dom.js";
import { functionOf } from "./pages.js";

// `page` and `call` are as in the state. `caller` is the address of the step that made the call.
const CALLS = Object.entries(DATA.pages)
  .flatMap(([page, { calls }]) =>
    calls.map(([firstOp, endOp, path, caller], call) => ({ page, call, firstOp, endOp, path, caller })),
  )
  .sort((a, b) => a.firstOp - b.firstOp);

const BY_FUNCTION = Map.groupBy(CALLS, ({ page }) => functionOf(page));
const BY_CALLER = Map.groupBy(CALLS, ({ caller }) => caller);

// All calls of a page's function, in whichever variant, in the order run.
export const callsOfFunction = (page) => BY_FUNCTION.get(functionOf(page)) ?? [];

export function chosenCall({ page, call }) {
  return callsOfFunction(page).find((each) => each.page === page && each.call === call);
}

// The steps that led to the chosen call, as states, from the nearest up to the root.
export function callersOf(state) {
  const caller = chosenCall(state)?.caller;
  const step = caller && parseAddress(caller);
  return step ? [step, ...callersOf(step)] : [];
}

const functionAt = remembering((path) => functionOf(parseAddress(path).page));

export const isCalledFrom = ({ caller }, page) =>
  caller && functionAt(caller.split("?")[0]) === functionOf(page);

// The calls that a step made, in the chosen call and iteration.
export function callsMadeBy({ page, call, loops }, step) {
  const loop = DATA.pages[page]?.loopOfStep[step];
  return BY_CALLER.get(formatAddress({ page, call, step, loops: loop ? { [loop]: loops[loop] } : {} })) ?? [];
}

// Of `candidates`, the call that holds the chosen one or lies inside it, or else shares the nearest caller.
export function nearestCall(state, candidates) {
  for (const around of [state, ...callersOf(state)].map(chosenCall).filter(Boolean)) {
    const found = candidates.find((call) => call.firstOp < around.endOp && around.firstOp < call.endOp);
    if (found) return found;
  }
  return candidates[0];
}
