// The reader's state, and its spelling as an address: `Page/step-4?call=2&loop3=5&at.B=1&cell=0,2`.

export const BLANK = Object.freeze({
  page: "overview", // the id of a page, or of one of its variants
  anchor: "", // the part of it that was asked for, such as `group-2` or `line-31`
  step: null, // the number of the selected step
  call: 0, // among the variant's calls; the address counts from 1
  loops: {}, // each loop's iteration; the address counts from 1
  slice: {}, // the index chosen on each axis, by the axis's name
  result: 0, // which of the selected step's results holds `cell`
  cell: null, // the held cell's row and column; its other indices are in `slice`
  show: "", // "gradients", where steps and diagrams show the backward pass
  view: 0, // which drawing of the figure shows
  axis: "", // the name that is lit in the figure
  ops: null, // the first and the end of the ops whose boxes the figure marks
});

const stepIn = (anchor) => Number(anchor.match(/^(?:step|node)-(\d+)$/)?.[1]) || null;

const numbersIn = (text) => (text === null ? null : text.split(",").filter(Boolean).map(Number));

// Unlike `decodeURIComponent`, it does not fail on a broken escape.
export const unescaped = (text) => new URLSearchParams(`text=${text.replaceAll("&", "%26")}`).get("text");

// Whatever is not a number comes out as NaN, for `pages.js` to refuse.
export function parseAddress(address) {
  const [path, query = ""] = address.replace(/^#/, "").split(/\?(.*)/);
  const [page, anchor = ""] = unescaped(path).split(/\/(.*)/);
  const given = new URLSearchParams(query);
  const named = (prefix, first) =>
    Object.fromEntries(
      [...given]
        .filter(([name]) => name.startsWith(prefix))
        .map(([name, value]) => [name.slice(prefix.length), Number(value) - first]),
    );
  return {
    page,
    anchor: /^step-\d+$/.test(anchor) ? "" : anchor,
    step: given.has("step") ? Number(given.get("step")) : stepIn(anchor),
    call: Number(given.get("call") ?? 1) - 1,
    loops: named("loop", 1),
    slice: named("at.", 0),
    result: Number(given.get("result")),
    cell: numbersIn(given.get("cell")),
    show: given.get("show") ?? "",
    view: Number(given.get("view")),
    axis: given.get("axis") ?? "",
    ops: numbersIn(given.get("ops")),
  };
}

export const anchorOf = ({ anchor, step }) => anchor || (step ? `step-${step}` : "");

export function formatAddress(partial) {
  const state = { ...BLANK, ...partial };
  const anchor = anchorOf(state);
  const fields = [
    ["step", state.step !== stepIn(anchor) && state.step],
    ["call", state.call && state.call + 1],
    ...Object.entries(state.loops).map(([loop, place]) => [`loop${loop}`, place && place + 1]),
    ...Object.entries(state.slice).map(([axis, index]) => [`at.${axis}`, String(index)]),
    ...["result", "cell", "show", "view", "axis", "ops"].map((name) => [name, state[name]]),
  ];
  const query = String(new URLSearchParams(fields.filter(([, value]) => value))).replaceAll("%2C", ",");
  return `${state.page}${anchor && `/${anchor}`}${query && `?${query}`}`;
}
