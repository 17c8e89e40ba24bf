// Lights the cells that a cell read in the grids of its sources, and says in words what they are.

import { say } from "../data.js";
import { STEERS } from "./follow.js";

// Turns each grid to a slice that holds some of them. `found` is what `follow.js` returns.
export function turnToFound(grids, found) {
  for (const grid of grids) {
    grid.turnTo(found[0].boxes.get(grid.tensor.id) ?? found[STEERS].boxes.get(grid.tensor.id) ?? []);
  }
}

// Returns the words that name the cell, followed by those for what it read.
export function lightFound(grids, found, cell) {
  const lit = ({ boxes, inexact }, className) => {
    const reached = grids.filter(({ tensor, table }) => table && boxes.has(tensor.id));
    const isBound = ({ tensor }) => inexact.has(tensor.id);
    const names = reached.map((grid) =>
      grid.light(boxes.get(grid.tensor.id), isBound(grid) ? [className, "values-at-most"] : [className]),
    );
    return [names.join(", "), reached.some(isBound) ? "_at_most" : ""];
  };
  const [sources, bound] = lit(found[0], "source");
  const [choosers, choosersBound] = lit(found[STEERS], "values-chooser");
  const text =
    sources || !choosers ? say(sources ? `from${bound}` : "from_nothing", { cell, sources }) : cell;
  return choosers ? say(`chosen_by${choosersBound}`, { text, sources: choosers }) : text;
}

// The place of the first lit cell of a grid, if it has any.
export const firstLit = ({ table }) => table?.marks.values().next().value?.place;
