// Below a panel, for its held cell: the model's inputs with the cells that it came from, and buttons that
// hop to the steps that made the lit cells. `hop(tensor, cell)` takes the reader there.

import { DATA, say } from "../data.js";
import { add, make } from "../dom.js";
import { subscripted } from "./boxes.js";
import { sourcesAcross } from "./follow.js";
import { Grid } from "./grid.js";
import { firstLit, lightFound, turnToFound } from "./lighting.js";

export const hasMaker = (tensor) => Boolean(DATA.values.makers?.[tensor.id]);

export class Trail {
  constructor(parent, hop) {
    Object.assign(this, {
      hop,
      hops: add(parent, "p", "values-hops"),
      root: add(parent, "div", "values-trail"),
    });
  }

  // `cells` are [grid, cell]: where the reader can go on from here.
  offer(cells) {
    const offered = cells.filter(([grid]) => hasMaker(grid.tensor));
    const words = offered.map(([grid, cell]) => say("made_at", { cell: subscripted(grid.label, cell) }));
    if (words.join() === this.offered) return;
    this.offered = words.join();
    const buttonFor = ([grid, cell], n) =>
      make("button", { onclick: (event) => this.hopFrom(event, grid, cell) }, words[n]);
    this.hops.replaceChildren(...offered.map(buttonFor));
  }

  hopFrom(click, grid, cell) {
    click.stopPropagation(); // or it would select the step that is being left
    this.hop(grid.tensor, cell);
  }

  // `shown` are the ids of the tensors that the panel itself lights.
  follow(held, shown) {
    this.root.replaceChildren();
    const { ways, inputs } = DATA.values;
    if (!held || !ways) return;
    const [{ label, tensor }, cell] = held;
    const ends = inputs.map(([, id]) => id);
    if (ends.every((id) => shown.includes(id))) return;
    const found = sourcesAcross(DATA.values, ends, tensor.id, cell);
    const reached = inputs.filter(([, id]) => found.some(({ boxes }) => boxes.has(id)));
    if (reached.every(([, id]) => shown.includes(id))) return;
    add(this.root, "p", "values-note", say("to_inputs"));
    const side = add(this.root, "div", "values-inputs");
    const grids = reached.map((pair) => new Grid(side, pair, "before", {})).filter(({ table }) => table);
    const readout = add(this.root, "p", "values-reached");
    const draw = () => {
      for (const grid of grids) {
        grid.table.unmark();
        grid.paint();
      }
      readout.textContent = lightFound(grids, found, subscripted(label, cell));
      for (const grid of grids.filter(firstLit)) grid.table.reveal(firstLit(grid));
    };
    for (const grid of grids) {
      for (const [axis, selector] of grid.selectors) {
        selector.onchange = () => {
          grid.at[axis] = selector.selectedIndex;
          draw();
        };
      }
    }
    turnToFound(grids, found);
    draw();
  }
}
