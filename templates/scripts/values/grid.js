// One slice of a tensor as a table of cells. Its panel says which slice, and what to light.

import { say } from "../data.js";
import { add, make } from "../dom.js";
import { cellsOf, disjoint, hullOf, range, sizeOf, subscripted, subscriptOf, totalSize } from "./boxes.js";
import { labelAt } from "./labels.js";
import { numeral } from "./numerals.js";
import { Table } from "./table.js";
import { tensorWithId } from "./tensor.js";

const ROWS_IN_SIGHT = 13; // as values.css has room for

const tuple = (sizes) => `(${sizes.join(", ")})`;

export class Grid {
  // `role` is "before", "weight" or "after". `marks` has the page's own `names` for the axes, the `picked`
  // stretch of each axis, and the axis that is `summed`.
  constructor(parent, [label, id], role, marks) {
    const tensor = tensorWithId(id);
    Object.assign(this, {
      label,
      role,
      tensor,
      marks,
      names: marks.names ?? tensor.axes,
      selectors: new Map(),
    });
    this.at = tensor.held.map(() => 0); // the slice, and the cell within it that plots run through
    this.others = range(this.at.length).filter((axis) => !tensor.plane.includes(axis));
    // The axes of the rows and of the columns. A vector has no rows, and a scalar neither.
    this.sides = [tensor.plane.at(-2), tensor.plane.at(-1)];
    this.size = this.sides.map((axis) => tensor.held[axis] ?? 1);

    this.element = add(parent, "figure", `values-grid values-${role}-grid`);
    const caption = add(this.element, "figcaption", "", make("span", { className: "values-label" }, label));
    if (!tensor.cells.length) {
      add(this.element, "p", "values-note", tensor.absent ?? `${say("empty")} ${tuple(tensor.shape)}`);
      return;
    }
    if (this.at.length) this.addSelectors(add(caption, "span", "values-slice"));
    this.addTable();
    this.addNotes();
  }

  axisName(axis) {
    return this.names[axis] || say("axis", { axis });
  }

  addSelectors(slice) {
    const { held, shape, plane } = this.tensor;
    for (const [axis, size] of held.entries()) {
      slice.append(axis ? ", " : "[");
      if (plane.includes(axis)) {
        slice.append(size < shape[axis] ? `:${size}` : ":");
        continue;
      }
      const selector = add(
        add(slice, "label", "", this.names[axis] ? `${this.names[axis]}=` : ""),
        size > 1 ? "select" : "span",
      );
      selector.append(...(size > 1 ? range(size).map((value) => make("option", { value })) : ["0"]));
      if (size === 1) continue;
      selector.ariaLabel = say("index_of", { axis: this.axisName(axis), label: this.label });
      this.selectors.set(axis, selector);
    }
    slice.append("]");
  }

  addTable() {
    const { tensor, sides, size } = this;
    const names = sides.flatMap((axis, side) =>
      axis === undefined ? [] : `${this.axisName(axis)} ${"↓→"[side]}`,
    );
    if (names.length) add(this.element, "div", "values-axes", names.join("  "));
    // A softmax shows its sums if the page has all their terms: in the margin, or else in a note.
    const { summed } = this.marks;
    const isSummed = summed !== undefined && tensor.held[summed] === tensor.shape[summed];
    const summedSide = isSummed && sides.includes(summed) ? 1 - sides.indexOf(summed) : undefined;
    this.table = new Table(this.element, {
      size,
      summedSide,
      sum: (index) => this.sumThrough(this.cellAt([0, 0].with(summedSide, index))),
      heading: (side, index) =>
        sides[side] === undefined ? null : this.isPickedAlone(sides[side], index) ? "values-picked" : "",
      label: (side, index) => labelAt(tensor, this.at.with(sides[side], index), sides[side], sides),
      cell: (place) => this.lookOf(this.cellAt(place)),
    });
    this.table.element.ariaLabel = this.label;
    if (isSummed && summedSide === undefined) this.sumNote = add(this.element, "p", "values-note");
  }

  isPicked(axis, index) {
    const [start, stop] = this.marks.picked?.[axis] ?? [];
    return index >= start && index < stop;
  }

  isPickedAlone(axis, index) {
    return (
      this.isPicked(axis, index) &&
      !(this.isPicked(axis, 0) && this.isPicked(axis, this.tensor.shape[axis] - 1))
    );
  }

  lookOf(cell) {
    const level = this.tensor.level(cell);
    const kind = !Number.isFinite(level) ? " not-finite" : level < 0 ? " negative" : "";
    const isPicked = this.marks.picked && cell.every((index, axis) => this.isPicked(axis, index));
    return {
      text: this.tensor.text(cell),
      className: `cell${kind}${isPicked ? " values-picked" : ""}`,
      level: Number.isFinite(level) ? Math.abs(level) / this.peak || 0 : 0,
    };
  }

  sumThrough(cell) {
    return numeral(
      this.lineThrough(cell, this.marks.summed).reduce((sum, each) => sum + this.tensor.value(each), 0),
    );
  }

  addNotes() {
    const { tensor } = this;
    const stats = tensor.stats?.mean && say("stats", tensor.stats);
    const notes = [
      tensor.remark,
      tensor.isCut &&
        say(tensor.sample ? "sample" : "cut", { held: tuple(tensor.held), shape: tuple(tensor.shape) }),
      stats && (tensor.kind === "c" ? say("magnitudes", { stats }) : stats),
      tensor.nan && say("has_nan"),
      tensor.inf && say("has_inf"),
      tensor.noise && say("noise", { peak: tensor.noise }),
    ];
    this.element.classList.toggle("values-sample", Boolean(tensor.sample));
    if (this.size[0] > ROWS_IN_SIGHT)
      add(this.element, "p", "values-note screen-only", say("rows", { count: this.size[0] }));
    for (const note of notes.filter(Boolean)) add(this.element, "p", "values-note", note);
    this.printNote = add(this.element, "p", "values-note print-only");
  }

  // A place is a cell's `[row, column]` in the table.
  cellAt(place) {
    return this.at.map((index, axis) => place[this.sides.indexOf(axis)] ?? index);
  }

  placeOf(cell) {
    return this.sides.map((axis) => cell[axis] ?? 0);
  }

  // Writes the numbers of the slice that `at` is in, unless they are there already.
  paint() {
    for (const [axis, selector] of this.selectors) {
      for (const [index, option] of [...selector.options].entries()) {
        const text = `${index} ${labelAt(this.tensor, this.at.with(axis, index), axis, this.sides)}`.trim();
        if (option.text !== text) option.text = text;
      }
      selector.selectedIndex = this.at[axis];
    }
    this.sumNote?.replaceChildren(
      `Σ ${subscripted(this.label, this.at.with(this.marks.summed, ":"))} = ${this.sumThrough(this.at)}`,
    );
    const slice = this.others.map((axis) => this.at[axis]).join();
    if (slice === this.painted || !this.table) return;
    this.painted = slice;
    const levels = cellsOf(this.size.map(range)).map((place) => this.tensor.level(this.cellAt(place)));
    this.peak = Math.max(...levels.filter(Number.isFinite).map(Math.abs));
    this.table.refill();
  }

  lineThrough(cell, axis) {
    return range(this.tensor.held[axis]).map((index) => cell.with(axis, index));
  }

  fitToPaper() {
    const [part, whole] = [this.table?.fitToPaper() ?? this.size, this.size].map((size) => size.join(" × "));
    this.printNote?.replaceChildren(part === whole ? "" : say("printed", { part, whole }));
  }

  inSlice(box) {
    return this.others.every((axis) => box[axis].includes(this.at[axis]));
  }

  heldPart(box) {
    return box.map((indices, axis) => indices.filter((index) => index < this.tensor.held[axis]));
  }

  // Turns to a slice that holds some of the boxes' cells, unless this one does.
  turnTo(boxes) {
    const held = boxes.map((box) => this.heldPart(box)).filter(sizeOf);
    const box = held.find((each) => this.inSlice(each)) ?? held[0];
    if (box)
      this.at = box.map((indices, axis) => (indices.includes(this.at[axis]) ? this.at[axis] : indices[0]));
  }

  mark(cell, className) {
    this.table.mark(this.placeOf(cell), className);
  }

  // Lights the boxes' cells in this slice, and says in words what they are and how many lie elsewhere.
  light(boxes, classes) {
    const here = boxes.filter((box) => this.inSlice(box)).map((box) => this.heldPart(box));
    const places = here.flatMap((box) => cellsOf(this.sides.map((axis) => box[axis] ?? [0])));
    for (const place of places) this.table.mark(place, ...classes);
    const lit = new Set(places.map(String)).size;

    const parts = disjoint(boxes);
    if (!parts) return this.label;
    const { shape } = this.tensor;
    const [total, held] = [totalSize(parts), totalSize(parts.map((box) => this.heldPart(box)))];
    const hull = hullOf(parts);
    const subscripts = hull.map((indices, axis) => subscriptOf(indices, shape[axis]));
    const name =
      sizeOf(hull) === total
        ? subscripted(this.label, subscripts)
        : say("cells", { count: total, label: this.label });
    const elsewhere = [
      held > lit && say("other_slices", { count: held - lit }),
      total > held && say("not_shown", { count: total - held }),
    ].filter(Boolean);
    return elsewhere.length ? `${name} (${elsewhere.join(", ")})` : name;
  }
}
