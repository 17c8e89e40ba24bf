// A step's values before and after, and one cell worked out. `shapetrace/report/views/values.py` writes the data.

import { DATA, say } from "../data.js";
import { add, make } from "../dom.js";
import { boxOf, subscripted } from "./boxes.js";
import { carries, sourcesAcross, sourcesOf } from "./follow.js";
import { Grid } from "./grid.js";
import { firstLit, lightFound, turnToFound } from "./lighting.js";
import { Plots } from "./plots.js";
import { hasMaker, Trail } from "./trail.js";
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
    carries(DATA.values, one.forwardId, axis, two.forwardId, otherAxis) ||
    carries(DATA.values, two.forwardId, otherAxis, one.forwardId, axis)
  );
}

// It draws the slice and the held cell that `show` is given, and hands the reader's choices to
// `choose(slice, held)`. A held cell is `[which result, [row, column]]`. Only the pointer is its own business.
// `hop(tensor, cell)` leads to the step that made a cell, and `working` is where a cell is worked out, with the
// lines that were `printed` for it. A panel of gradients has none of these three, and follows no cell.
export class Panel {
  constructor(element, spec, choose, hop, working, printed) {
    Object.assign(this, { spec, working, choose, printed });
    this.pointed = null; // `[grid, place]` under the pointer
    this.browsed = new Map(); // by input, the slice in which the reader looks for the held cell's sources

    const root = add(element, "div", spec.backward ? "values-panel values-gradients" : "values-panel");
    this.root = root;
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
    if (this.inputs.length) add(result, "span", "values-arrow", spec.backward ? "←" : "→");
    this.results = gridsIn(add(result, "div", "values-after"), spec.after, "after");
    sides.append(...(this.inputs.length ? [before] : []), ...(this.results.length ? [result] : []));
    this.grids = [...this.inputs, ...this.results];
    this.workedGrid = this.results.find((grid) => grid.tensor.id === spec.worked?.[0]);
    if (spec.more) add(root, "p", "values-note", say("more", { count: spec.more }));
    const footer = add(root, "div", "values-footer");
    this.readout = add(footer, "p", "values-readout");
    this.readout.ariaLive = "polite";
    this.plots = new Plots(this.grids, spec.along, footer, root);
    this.trail = new Trail(root, hop);
    for (const grid of this.grids) if (grid.table) this.listenTo(grid);
  }

  marksIn(id, role) {
    const [pickedId, picked] = this.spec.picked ?? [];
    return {
      names: this.spec.names?.[id],
      picked: id === pickedId ? picked : undefined,
      summed: role === "after" && id === this.spec.after[0][1] ? this.spec.summed : undefined,
    };
  }

  listenTo(grid) {
    const point = (pointed) => {
      this.pointed = pointed;
      this.draw();
    };
    const table = grid.table.element;
    const onCell = (type, action) =>
      table.addEventListener(type, (event) => event.target.place && action(event.target.place, event));
    onCell("mouseover", (place) => point([grid, place]));
    table.addEventListener("mouseleave", () => point(null));
    for (const [axis, selector] of grid.selectors) {
      selector.onchange = () => this.chooseSlice(grid, axis, selector.selectedIndex);
    }
    if (grid.role !== "after") {
      if (!hasMaker(grid.tensor)) return;
      table.classList.add("values-leads");
      const isLit = ({ target }) => target.matches(".source, .values-chooser");
      onCell("click", (place, event) => isLit(event) && this.trail.hopFrom(event, grid, grid.cellAt(place)));
      return;
    }
    table.role = "grid";
    onCell("click", (place) => this.hold(grid, place));
    onCell("focusin", (place, { target }) => target.matches(":focus-visible") && this.hold(grid, place));
    onCell("keydown", (place, event) => this.moveInGrid(grid, place, event));
  }

  moveInGrid(grid, [row, column], event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const place = {
      ArrowLeft: [row, column - 1],
      ArrowRight: [row, column + 1],
      ArrowUp: [row - 1, column],
      ArrowDown: [row + 1, column],
      Home: [row, 0],
      End: [row, grid.size[1] - 1],
    }[event.key];
    const isRelease = event.key === "Escape" && this.held;
    if (place || isRelease) event.preventDefault();
    if (isRelease) this.choose({}, null);
    else if (place?.every((index, side) => index >= 0 && index < grid.size[side])) this.hold(grid, place);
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

  hold(grid, place) {
    const cell = grid.cellAt(place);
    // The slice is written down unless it is the first, since another call may open at another.
    const turned = grid.others.filter((axis) => cell[axis]);
    const slice = Object.assign({}, ...turned.map((axis) => this.sliceWith(grid, axis, cell[axis])));
    this.pointed = null;
    this.choose(slice, [this.results.indexOf(grid), grid.tensor.plane.map((axis) => cell[axis])]);
    grid.table.nodeAt(place).focus({ preventScroll: true });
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
    if (grid?.table && grid.tensor.holds(cell)) this.held = [grid, cell];
    this.drawWorking(this.held?.[0] === this.workedGrid ? cell : this.workedGrid?.at);
    this.draw();
    if (!this.spec.backward) this.trail.follow(this.held, this.spec.ends ?? []);
    for (const each of this.results) if (each.table) this.placeTabStop(each);
  }

  // Tab stops at one cell of a result: the held one, which is brought into sight, or else the first.
  placeTabStop(grid) {
    const { table } = grid;
    const isHolding = this.held?.[0] === grid;
    const stop = table.element.querySelector('[tabindex="0"]');
    if (stop && !isHolding) return;
    const node = table.nodeAt(isHolding ? grid.placeOf(this.held[1]) : [0, 0]);
    if (stop) stop.tabIndex = -1;
    node.tabIndex = 0;
    if (isHolding && !node.matches(":hover")) table.reveal(node.place);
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
    const [pointedGrid, place] = this.pointed ?? [];
    const pointed = pointedGrid && [pointedGrid, pointedGrid.cellAt(place)];
    const followed = pointedGrid?.role === "after" ? pointed : this.held;
    const isHeld = followed && this.held?.[0] === followed[0] && String(this.held[1]) === String(followed[1]);
    for (const grid of this.grids) grid.table?.unmark();
    this.turnToSlice();
    const found = followed && this.turnToSources(...followed);
    for (const [grid, at] of isHeld ? this.browsed : []) grid.at = [...at];
    if (pointed) pointedGrid.at = pointed[1];
    for (const grid of this.grids) grid.paint();

    const nameOf = ([grid, cell]) => `${subscripted(grid.label, cell)} = ${grid.tensor.text(cell)}`;
    const texts = followed ? [found ? this.light(found, nameOf(followed)) : nameOf(followed)] : [];
    if (pointed && pointed !== followed) texts.push(nameOf(pointed));
    if (isHeld || !this.held) this.offerHops();
    for (const [grid, cell] of [this.held, pointed].filter(Boolean)) grid.mark(cell, "values-target");
    const { workedGrid, workedCell } = this;
    if (workedCell && workedGrid.inSlice(boxOf(workedCell))) {
      workedGrid.mark(workedCell, "values-worked");
    }
    this.readout.textContent =
      texts.join(" · ") || (this.spec.follow?.length || this.spec.across ? say("hint") : "");
    this.readout.classList.toggle("values-active", texts.length > 0);
    this.root.classList.toggle("values-following", Boolean(found));
    this.plots.draw();
  }

  // What the cell read, if that is known.
  turnToSources(grid, cell) {
    this.spread(grid, cell);
    const { follow, across, ends } = this.spec;
    const { id } = grid.tensor;
    const find = follow?.includes(id) ? sourcesOf : across?.includes(id) && sourcesAcross;
    if (!find) return null;
    // A way through many layers takes long, and the pointer asks again with each cell of an input.
    const key = `${id}|${cell}`;
    if (key !== this.lastFound?.[0]) this.lastFound = [key, find(DATA.values, ends, id, cell)];
    turnToFound(this.inputs, this.lastFound[1]);
    return this.lastFound[1];
  }

  light(found, cell) {
    const text = lightFound(this.inputs, found, cell);
    // An input that the reader is pointing at stays as they scrolled it.
    for (const grid of this.pointed && this.pointed[0].role !== "after" ? [] : this.inputs.filter(firstLit)) {
      grid.table.reveal(firstLit(grid));
    }
    return text;
  }

  // To the steps that made the first lit cell of each input, and into a call, to the one that made the result.
  offerHops() {
    const lit = this.inputs.filter(firstLit).map((grid) => [grid, grid.cellAt(firstLit(grid))]);
    this.trail.offer(this.held ? [...lit, ...(this.spec.inside ? [this.held] : [])] : []);
  }
}
