// One slice of a tensor as a table of cells. Its panel says which slice, and what to light.

import { say } from "../data.js";
import { add, make } from "../dom.js";
import { ascending, cellsOf, disjoint, range, sizeOf, subscripted, subscriptOf, totalSize } from "./boxes.js";
import { numeral } from "./numerals.js";
import { tensorWithId } from "./tensor.js";

const FADED_EDGE = 48; // px
const ROWS_IN_SIGHT = 13; // as values.css has room for
const [PRINTED_ROWS, PRINTED_CHARACTERS] = [32, 84]; // what a sheet of A4 or Letter has room for
const LIT = ["source", "values-chooser", "values-at-most", "values-target", "values-worked"];

const tuple = (sizes) => `(${sizes.join(", ")})`;

export class Grid {
  // `role` is "before", "weight" or "after". `marks` has what the panel points out in this tensor: the `picked`
  // stretch of each axis, and the axis that is `summed`.
  constructor(parent, [label, id], role, marks) {
    const tensor = tensorWithId(id);
    Object.assign(this, { label, role, tensor, marks, cells: [], selectors: new Map(), lit: [] });
    this.at = tensor.held.map(() => 0); // the slice, and the cell within it that plots run through
    this.others = range(this.at.length).filter((axis) => !tensor.plane.includes(axis));
    [this.rowAxis, this.columnAxis] = tensor.plane.length === 2 ? tensor.plane : [undefined, tensor.plane[0]];
    [this.rows, this.columns] = [tensor.held[this.rowAxis] ?? 1, tensor.held[this.columnAxis] ?? 1];

    this.element = add(parent, "figure", `values-grid values-${role}-grid`);
    const caption = add(this.element, "figcaption", "", make("span", { className: "values-label" }, label));
    if (!tensor.cells.length) {
      add(this.element, "p", "values-note", `${say("empty")} ${tuple(tensor.shape)}`);
      return;
    }
    if (this.at.length) this.addSelectors(add(caption, "span", "values-slice"));
    this.addTable();
    this.addNotes();
  }

  addSelectors(slice) {
    const { held, shape, plane, axes } = this.tensor;
    for (const [axis, size] of held.entries()) {
      slice.append(axis ? ", " : "[");
      if (plane.includes(axis)) {
        slice.append(size < shape[axis] ? `:${size}` : ":");
        continue;
      }
      const selector = add(
        add(slice, "label", "", axes[axis] ? `${axes[axis]}=` : ""),
        size > 1 ? "select" : "span",
      );
      selector.append(...(size > 1 ? range(size).map((index) => make("option", {}, index)) : ["0"]));
      if (size === 1) continue;
      selector.ariaLabel = say("index_of", { axis: this.tensor.axisName(axis), label: this.label });
      this.selectors.set(axis, selector);
    }
    slice.append("]");
  }

  addTable() {
    const { tensor, rowAxis, columnAxis, marks } = this;
    const names = tensor.plane.map((axis) => `${tensor.axisName(axis)} ${axis === columnAxis ? "→" : "↓"}`);
    if (names.length) add(this.element, "div", "values-axes", names.join("  "));
    this.scroller = add(this.element, "div", "values-scroll");
    this.table = add(this.scroller, "table");
    this.table.ariaLabel = this.label;
    const heading = (line, axis, index) => {
      const [start, stop] = marks.picked?.[axis] ?? [];
      const isPicked = index >= start && index < stop && stop - start < tensor.shape[axis];
      add(line, "th", isPicked ? "values-picked" : "", index).scope = axis === rowAxis ? "row" : "col";
    };
    const header = names.length ? add(add(this.table, "thead"), "tr") : make("tr");
    if (rowAxis !== undefined) add(header, "th", "values-corner");
    for (const column of range(this.columns)) heading(header, columnAxis, column);
    const body = add(this.table, "tbody");
    for (const row of range(this.rows)) {
      const line = add(body, "tr");
      if (rowAxis !== undefined) heading(line, rowAxis, row);
      for (let column = 0; column < this.columns; column++) this.cells.push(line.insertCell());
    }
    this.addSums(header, body);
    this.fadeCutEdges();
  }

  // A softmax's rows or columns get their sums in the margin, if the page has all their cells.
  addSums(header, body) {
    const { summed } = this.marks;
    this.sums = [];
    if (summed === undefined || this.tensor.held[summed] < this.tensor.shape[summed]) return;
    const addSum = (line, position) => this.sums.push([add(line, "td", "values-sum"), position]);
    if (summed === this.columnAxis) {
      add(header, "th", "values-sum", "Σ");
      for (const [row, line] of [...body.rows].entries()) addSum(line, row * this.columns);
    } else if (summed === this.rowAxis) {
      const line = add(add(this.table, "tfoot"), "tr", "", make("th", {}, "Σ"));
      for (const column of range(this.columns)) addSum(line, column);
    } else {
      const axis = this.tensor.axisName(summed);
      this.sums.push([add(add(this.element, "p", "values-note", `Σ ${axis} = `), "span", "values-sum"), 0]);
    }
  }

  addNotes() {
    const { tensor } = this;
    const stats = tensor.stats?.mean && say("stats", tensor.stats);
    const notes = [
      tensor.isCut &&
        say(tensor.sample ? "sample" : "cut", { held: tuple(tensor.held), shape: tuple(tensor.shape) }),
      stats && (tensor.kind === "c" ? say("magnitudes", { stats }) : stats),
      tensor.nan && say("has_nan"),
      tensor.inf && say("has_inf"),
      tensor.noise && say("noise", { peak: tensor.noise }),
    ];
    this.element.classList.toggle("values-sample", Boolean(tensor.sample));
    if (this.rows > ROWS_IN_SIGHT)
      add(this.element, "p", "values-note screen-only", say("rows", { count: this.rows }));
    for (const note of notes.filter(Boolean)) add(this.element, "p", "values-note", note);
    this.printNote = add(this.element, "p", "values-note print-only");
  }

  fadeCutEdges() {
    const view = this.scroller;
    const update = () => {
      view.classList.toggle("values-scrolled", view.scrollLeft > 2);
      view.classList.toggle("values-more-right", view.scrollLeft + view.clientWidth < view.scrollWidth - 2);
      view.classList.toggle("values-more-below", view.scrollTop + view.clientHeight < view.scrollHeight - 2);
    };
    view.addEventListener("scroll", update);
    new ResizeObserver(update).observe(view);
  }

  // A position counts the table's cells row by row.
  cellAt(position) {
    const cell = [...this.at];
    if (this.columnAxis !== undefined) cell[this.columnAxis] = position % this.columns;
    if (this.rowAxis !== undefined) cell[this.rowAxis] = Math.floor(position / this.columns);
    return cell;
  }

  nodeOf(cell) {
    return this.cells[(cell[this.rowAxis] ?? 0) * this.columns + (cell[this.columnAxis] ?? 0)];
  }

  // Writes the numbers of the slice that `at` is in, unless they are there already.
  paint() {
    const { tensor } = this;
    for (const [axis, selector] of this.selectors) selector.selectedIndex = this.at[axis];
    const slice = this.others.map((axis) => this.at[axis]).join();
    if (slice === this.painted || !this.cells.length) return;
    this.painted = slice;
    const cells = this.cells.map((_, position) => this.cellAt(position));
    const levels = cells.map((cell) => tensor.level(cell));
    const peak = Math.max(...levels.filter(Number.isFinite).map(Math.abs));
    const isPicked = (cell) =>
      this.marks.picked?.every(([start, stop], axis) => cell[axis] >= start && cell[axis] < stop);
    for (const [position, node] of this.cells.entries()) {
      const level = levels[position];
      const kind = !Number.isFinite(level) ? " not-finite" : level < 0 ? " negative" : "";
      node.textContent = tensor.text(cells[position]);
      node.className = `cell${kind}${isPicked(cells[position]) ? " values-picked" : ""}`;
      node.style.setProperty(
        "--level",
        (kind === " not-finite" ? 0 : Math.abs(level) / peak || 0).toFixed(2),
      );
    }
    for (const [node, position] of this.sums) {
      const line = this.lineThrough(cells[position], this.marks.summed);
      node.textContent = numeral(line.reduce((sum, cell) => sum + tensor.value(cell), 0));
    }
  }

  lineThrough(cell, axis) {
    return range(this.tensor.held[axis]).map((index) => cell.with(axis, index));
  }

  // Paper does not scroll, so it gets the rows and the whole columns that fit, and says so.
  fitToPaper() {
    if (!this.table) return;
    const lines = [...this.table.rows];
    const widthOf = (place) =>
      1 + Math.max(3, ...lines.map((line) => line.cells[place]?.textContent.length ?? 0));
    let [width, fitting] = [0, 0];
    for (; fitting < lines[0].cells.length && width + widthOf(fitting) <= PRINTED_CHARACTERS; fitting++) {
      width += widthOf(fitting);
    }
    for (const line of lines) {
      line.classList.toggle("screen-only", line.sectionRowIndex >= PRINTED_ROWS);
      for (const node of line.cells) node.classList.toggle("screen-only", node.cellIndex >= fitting);
    }
    const whole = [this.rows, this.columns];
    const part = [
      Math.min(this.rows, PRINTED_ROWS),
      Math.min(this.columns, fitting - (this.rowAxis !== undefined)),
    ];
    this.printNote.textContent =
      String(part) === String(whole)
        ? ""
        : say("printed", { part: part.join(" × "), whole: whole.join(" × ") });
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

  mark(node, ...classes) {
    node.classList.add(...classes);
    this.lit.push(node);
  }

  darken() {
    this.scroller?.classList.remove("values-following");
    for (const node of this.lit.splice(0)) node.classList.remove(...LIT);
  }

  // Lights the boxes' cells in this slice, and says in words what they are and how many lie elsewhere.
  light(boxes, classes) {
    const here = boxes.filter((box) => this.inSlice(box)).map((box) => this.heldPart(box));
    const inPlane = (box) => box.map((indices, axis) => (this.others.includes(axis) ? [0] : indices));
    const nodes = new Set(here.flatMap((box) => cellsOf(inPlane(box))).map((cell) => this.nodeOf(cell)));
    for (const node of nodes) this.mark(node, ...classes);

    const parts = disjoint(boxes);
    if (!parts) return this.label;
    const { shape } = this.tensor;
    const [total, held] = [totalSize(parts), totalSize(parts.map((box) => this.heldPart(box)))];
    const hull = shape.map((_, axis) => ascending(parts.flatMap((box) => box[axis])));
    const subscripts = hull.map((indices, axis) => subscriptOf(indices, shape[axis]));
    const name =
      sizeOf(hull) === total
        ? subscripted(this.label, subscripts)
        : say("cells", { count: total, label: this.label });
    const elsewhere = [
      held > nodes.size && say("other_slices", { count: held - nodes.size }),
      total > held && say("not_shown", { count: total - held }),
    ].filter(Boolean);
    return elsewhere.length ? `${name} (${elsewhere.join(", ")})` : name;
  }

  // Scrolls the grid alone: `scrollIntoView` would move the page under the pointer.
  reveal(node) {
    const [cell, view] = [node.getBoundingClientRect(), this.scroller.getBoundingClientRect()];
    // The margins keep the cell clear of the headers and of the faded edges.
    const [down, across] = [cell.top - view.top - cell.height, cell.left - view.left - FADED_EDGE];
    if (down < 0 || cell.bottom > view.bottom - cell.height) this.scroller.scrollTop += down;
    if (across < 0 || cell.right > view.right - FADED_EDGE) this.scroller.scrollLeft += across;
  }
}
