// Hopping from a cell to the step that made it, and the overview's panel from the output to the inputs.

import { formatAddress, parseAddress } from "./address.js";
import { DATA } from "./data.js";
import { change, go, state } from "./state.js";
import { Panel } from "./values/panel.js";

// What a step shows in the call and iteration of a state. Undefined if that was left out.
export function momentAt({ page, call, loops }, step) {
  const { choices, loops: known, loopOfStep } = DATA.pages[page];
  const loop = loopOfStep[step];
  const iteration = loop ? known[loop].choices.indexOf(loops[loop] ?? 0) : 0;
  return DATA.moments[page][step]?.[choices.indexOf(call)]?.[iteration];
}

// The cell is held there if that step shows its tensor. Back returns.
export function hopToMaker(tensor, cell) {
  const [address, made] = DATA.values.makers[tensor.id];
  const target = parseAddress(address);
  const results = DATA.values.panels[momentAt(target, target.step)?.panel]?.after ?? [];
  const result = results.findIndex(([, id]) => id === made);
  const others = [...cell.keys()].filter((axis) => !tensor.plane.includes(axis));
  const slice = { ...state.slice, ...Object.fromEntries(others.map((a) => [tensor.axisKey(a), cell[a]])) };
  const held = result < 0 ? {} : { result, cell: tensor.plane.map((axis) => cell[axis]) };
  go(formatAddress({ ...target, view: state.view, axis: state.axis, slice, ...held }));
}

const outputValues = document.querySelector(".output-values");
let outputPanel;

function chooseOutput(slice, held) {
  const [result, cell] = held ?? [0, null];
  change({
    slice: { ...state.slice, ...slice },
    ...(held === undefined ? {} : { anchor: "follow", result, cell }),
  });
}

export function drawOutputPanel() {
  if (!outputValues || state.page !== "overview") return;
  outputPanel ??= new Panel(outputValues, DATA.values.panels[DATA.output.panel], chooseOutput, hopToMaker);
  outputPanel.show(state.slice, state.cell && [state.result, state.cell]);
}
