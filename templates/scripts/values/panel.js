// A step's values before and after, and one cell worked out. `shapetrace/report/views/values.py` writes the data.

import { DATA, say } from "../data.js";
import { add, make } from "../dom.js";
import { boxOf, subscripted } from "./boxes.js";
import { carries, STEERS, sourcesOf } from "./follow.js";
import { Grid } from "./grid.js";
import { Plots } from "./plots.js";
import { workedOut } from "./working.js";

// Axes are kept in step if they have the same name, or the op carries one straight into the other.
function areLinked(grid, axis, other, otherAxis) {
  const [one, two] = [grid.tensor, other.tensor];
  if (one.shape[axis] !== two.shape[otherAxis]) return false;
  const [name, otherName] = [one.axes[axis], two.axes[otherAxis]];
  const bothLead = !axis && !otherAxis && !name && !otherName && ![grid.role, other.role].includes("weight");
  return (
    (name && name === otherName) ||
    bothLead ||
    carries(DATA.values, one.id, axis, two.id, otherAxis) ||
    carries(DATA.values, two.id, otherAxis, one.id, axis)
  );
}

// It draws the slice and the held cell that `show` is given, and hands the reader's choices to
// `choose(slice, held)`. A held cell is `[which result, [row, column]]`. Only the pointer is its own business.
export class Panel {
  constructor(element, working, moment, choose) {
    const spec = DATA.values.panels[moment.panel];
    Object.assign(this, { spec, working, choose, printed: moment.worked });
    this.pointed = null; // `[grid, position]` under the pointer
    this.browsed = new Map(); // by input, the slice in which the reader looks for the held cell's sources

    const root = add(element, "div", "values-panel");
    const sides = add(root, "div", "values-sides");
    const gridsIn = (side, pairs, role) =>
      pairs.map((pair) => new Grid(side, pair, role, this.marksIn(pair[1], role)));
    const [before, result] = ["values-before", "values-result"].map((className) =>
      make("div", { className }),
    );
    this.inputs = [
      ...gridsIn(before, spec.before, "before"),
      ...gridsIn(before, spec.weights ?? [], "weight"),
    ];
    if (this.inputs.length) add(result, "span", "values-arrow", "→");
    this.results = gridsIn(add(result, "div", "values-after"), spec.after, "after");
    sides.append(...(this.inputs.length ? [before] : []), ...(this.results.length ? [result] : []));
    this.grids = [...this.inputs, ...this.results];
    this.workedGrid = this.results.find((grid) => grid.tensor.id === spec.worked?.[0]);
    if (spec.more) add(root, "p", "values-note", say("more", { count: spec.more }));
    const footer = add(root, "div", "values-footer");
    this.readout = add(footer, "p", "values-readout");
    this.readout.ariaLive = "polite";
    this.plots = new Plots(this.grids, spec.along, footer, root);
    for (const grid of this.grids) if (grid.table) this.listenTo(grid);
  }

  marksIn(id, role) {
    const [pickedId, picked] = this.spec.picked ?? [];
    return {
      picked: id === pickedId ? picked : undefined,
      summed: role === "after" ? this.spec.summed : undefined,
    };
  }

  listenTo(grid) {
    const point = (pointed) => {
      this.pointed = pointed;
      this.draw();
    };
    const onCell = (type, action) =>
      grid.table.addEventListener(type, (event) => {
        const position = grid.cells.indexOf(event.target);
        if (position >= 0) action(position, event);
      });
    onCell("mouseover", (position) => point([grid, position]));
    grid.table.addEventListener("mouseleave", () => point(null));
    for (const [axis, selector] of grid.selectors) {
      selector.onchange = () => this.chooseSlice(grid, axis, selector.selectedIndex);
    }
    if (grid.role !== "after") return;
    grid.table.role = "grid";
    grid.cells[0].tabIndex = 0;
    onCell("click", (position) => this.hold(grid, position));
    onCell(
      "focusin",
      (position, { target }) => target.matches(":focus-visible") && this.hold(grid, position),
    );
    onCell("keydown", (position, event) => this.moveInGrid(grid, position, event));
  }

  moveInGrid(grid, position, event) {
    const { columns } = grid;
    const column = position % columns;
    const move = {
      ArrowLeft: column ? -1 : 0,
      ArrowRight: column < columns - 1 ? 1 : 0,
      ArrowUp: -columns,
      ArrowDown: columns,
      Home: -column,
      End: columns - 1 - column,
      Escape: 0,
    }[event.key];
    if (move === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape" && !this.held) return;
    event.preventDefault();
    if (event.key === "Escape") this.choose({}, null);
    else if (grid.cells[position + move]) this.hold(grid, position + move);
  }

  // The axes of all grids that go with this one, itself included, as `[grid, axis]`.
  linkedTo(grid, axis) {
    return this.grids.flatMap((other) => {
      const found =
        other === grid ? axis : other.at.findIndex((_, each) => areLinked(grid, axis, other, each));
      return found < 0 ? [] : [[other, found]];
    });
  }

  sliceWith(grid, axis, index) {
    return Object.fromEntries(
      this.linkedTo(grid, axis).map(([other, each]) => [other.tensor.axisKey(each), index]),
    );
  }

  chooseSlice(grid, axis, index) {
    if (!this.held || grid.role === "after") return this.choose(this.sliceWith(grid, axis, index));
    this.browsed.set(grid, grid.at.with(axis, index));
    this.draw();
  }

  hold(grid, position) {
    const cell = grid.cellAt(position);
    // The slice is written down unless it is the first, since another call may open at another.
    const turned = grid.others.filter((axis) => cell[axis]);
    const slice = Object.assign({}, ...turned.map((axis) => this.sliceWith(grid, axis, cell[axis])));
    this.pointed = null;
    this.choose(slice, [this.results.indexOf(grid), grid.tensor.plane.map((axis) => cell[axis])]);
    grid.cells[position].focus({ preventScroll: true });
  }

  show(slice, held) {
    const key = JSON.stringify([slice, held]);
    if (key === this.key) return;
    Object.assign(this, { key, slice });
    this.browsed.clear();
    this.held = null;
    this.turnToSlice();
    const grid = this.results[held?.[0]];
    const cell = grid?.at.map((index, axis) => held[1][grid.tensor.plane.indexOf(axis)] ?? index);
    if (grid?.cells.length && grid.tensor.holds(cell)) this.held = [grid, cell];
    this.drawWorking(this.held?.[0] === this.workedGrid ? cell : this.workedGrid?.at);
    this.draw();
    if (!this.held) return;
    for (const node of grid.table.querySelectorAll("[tabindex]")) node.tabIndex = -1;
    grid.nodeOf(cell).tabIndex = 0;
    if (!grid.nodeOf(cell).matches(":hover")) grid.reveal(grid.nodeOf(cell));
  }

  // Where the reader has chosen nothing, the grids open at the picked part and at the most telling cell.
  turnToSlice() {
    for (const grid of this.grids) {
      grid.at = grid.tensor.held.map((size, axis) => Math.min(grid.marks.picked?.[axis][0] ?? 0, size - 1));
    }
    const telling = this.spec.worked?.[1];
    if (this.workedGrid?.tensor.holds(telling)) this.spread(this.workedGrid, telling);
    for (const grid of this.grids) {
      for (const axis of grid.at.keys()) this.spreadOne(grid, axis, this.slice[grid.tensor.axisKey(axis)]);
    }
  }

  spreadOne(grid, axis, index) {
    if (!(index < grid.tensor.held[axis])) return;
    for (const [other, each] of this.linkedTo(grid, axis))
      if (index < other.tensor.held[each]) other.at[each] = index;
  }

  spread(grid, cell) {
    for (const [axis, index] of cell.entries()) this.spreadOne(grid, axis, index);
    grid.at = [...cell];
  }

  fitToPaper() {
    for (const grid of this.grids) grid.fitToPaper();
  }

  // The page's own lines serve where the script cannot compute the formula, but only for their own cell.
  drawWorking(cell) {
    if (!this.printed || !this.workedGrid) return;
    const { tensor, label } = this.workedGrid;
    const labelOf = (source) => this.inputs.find((grid) => grid.tensor === source)?.label;
    const [equations, ...example] = this.printed;
    const lines =
      workedOut(this.spec.recipe, tensor, cell, label, labelOf) ??
      (String(cell) === String(this.spec.worked[1]) ? example : null);
    this.workedCell = lines && [...cell];
    const numbers = lines?.map((line) => make("code", {}, line));
    const excuse = make("p", { className: "muted" }, say("not_worked", { cell: subscripted(label, cell) }));
    this.working.replaceChildren(make("code", {}, equations), ...(numbers ?? [excuse]));
  }

  // A result's cell under the pointer is followed for as long as it is there, and otherwise the held cell is.
  draw() {
    const [pointedGrid, position] = this.pointed ?? [];
    const pointed = pointedGrid && [pointedGrid, pointedGrid.cellAt(position)];
    const followed = pointedGrid?.role === "after" ? pointed : this.held;
    const isHeld = followed && this.held?.[0] === followed[0] && String(this.held[1]) === String(followed[1]);
    for (const grid of this.grids) grid.darken();
    this.turnToSlice();
    const found = followed && this.turnToSources(...followed);
    for (const [grid, at] of isHeld ? this.browsed : []) grid.at = [...at];
    if (pointed) pointedGrid.at = pointed[1];
    for (const grid of this.grids) grid.paint();

    const nameOf = ([grid, cell]) => `${subscripted(grid.label, cell)} = ${grid.tensor.text(cell)}`;
    const texts = followed ? [found ? this.light(found, nameOf(followed)) : nameOf(followed)] : [];
    if (pointed && pointed !== followed) texts.push(nameOf(pointed));
    for (const [grid, cell] of [this.held, pointed].filter(Boolean))
      grid.mark(grid.nodeOf(cell), "values-target");
    const { workedGrid, workedCell } = this;
    if (workedCell && workedGrid.inSlice(boxOf(workedCell))) {
      workedGrid.mark(workedGrid.nodeOf(workedCell), "values-worked");
    }
    this.readout.textContent = texts.join(" · ") || (this.spec.follow?.length ? say("hint") : "");
    this.readout.classList.toggle("values-active", texts.length > 0);
    this.plots.draw();
  }

  // What the cell read, if that is known.
  turnToSources(grid, cell) {
    this.spread(grid, cell);
    if (!this.spec.follow?.includes(grid.tensor.id)) return null;
    const found = sourcesOf(DATA.values, this.spec.ends, grid.tensor.id, cell);
    for (const input of this.inputs) {
      input.turnTo(found[0].boxes.get(input.tensor.id) ?? found[STEERS].boxes.get(input.tensor.id) ?? []);
    }
    return found;
  }

  // Lights what a cell read, and adds that to the words that name the cell.
  light(found, cell) {
    const lit = ({ boxes, inexact }, className) => {
      const reached = this.inputs.filter(({ tensor }) => boxes.has(tensor.id));
      const isBound = ({ tensor }) => inexact.has(tensor.id);
      const names = reached.map((input) =>
        input.light(boxes.get(input.tensor.id), isBound(input) ? [className, "values-at-most"] : [className]),
      );
      return [names.join(", "), reached.some(isBound) ? "_at_most" : ""];
    };
    const [sources, bound] = lit(found[0], "source");
    const [choosers, choosersBound] = lit(found[STEERS], "values-chooser");
    for (const input of this.inputs) {
      input.scroller?.classList.add("values-following");
      // A grid that the reader is looking through stays as they scrolled it.
      if (input.lit.length && (!this.pointed || this.pointed[0].role === "after")) input.reveal(input.lit[0]);
    }
    const text =
      sources || !choosers ? say(sources ? `from${bound}` : "from_nothing", { cell, sources }) : cell;
    return choosers ? say(`chosen_by${choosersBound}`, { text, sources: choosers }) : text;
  }
}
