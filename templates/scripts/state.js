// The one home of the reader's state. Every change goes through here, into the address, and then to `draw`.

import { formatAddress } from "./address.js";
import { resolveAddress } from "./pages.js";

export let state = null;

// A notebook shows the report in a frame with no address of its own, and so with no history.
const HAS_HISTORY = location.protocol !== "about:";

let display;
let isKeyRepeating = false;

// Browsers refuse more than some ten writes a second, so a key that is held down writes when it is let go.
function writeEntry(address) {
  if (HAS_HISTORY && !isKeyRepeating) history.replaceState(display.scrollPosition(), "", address);
}

const rememberScroll = () => writeEntry(undefined);

const rememberState = () => writeEntry(`#${formatAddress(state)}`);

function pushEntry(next) {
  rememberScroll();
  if (!HAS_HISTORY || isKeyRepeating || formatAddress(next) === formatAddress(state)) return;
  history.pushState(null, "", `#${formatAddress(next)}`);
}

// A choice within the page, such as a call or a cell. Back does not undo it, unless `isUndoable`.
export function change(changes, isUndoable = false) {
  const next = { ...state, ...changes };
  if (isUndoable) pushEntry(next);
  state = next;
  display.draw();
  rememberState();
}

export function selectStep(step) {
  change({ step, anchor: "", ...(step === state.step ? {} : { result: 0, cell: null }) });
}

// Follows a link, which Back undoes.
export function go(address) {
  const { state: next, isFound } = resolveAddress(address);
  pushEntry(next);
  state = next;
  display.arrive(null, isFound ? null : address);
}

function readAddress() {
  const { state: next, isFound } = resolveAddress(location.hash);
  state = next;
  display.arrive(history.state, isFound ? null : location.hash);
}

// `given` has `draw()`, `scrollPosition()` and `arrive(scroll position, address that was not found)`.
export function start(given) {
  display = given;
  if (HAS_HISTORY) history.scrollRestoration = "manual";
  addEventListener("popstate", readAddress);
  addEventListener("scrollend", rememberScroll);
  addEventListener("beforeunload", rememberScroll);
  addEventListener("keydown", (event) => (isKeyRepeating = event.repeat), true);
  for (const type of ["keyup", "blur"]) {
    addEventListener(type, () => {
      if (!isKeyRepeating) return;
      isKeyRepeating = false;
      rememberState();
    });
  }
  readAddress();
}
