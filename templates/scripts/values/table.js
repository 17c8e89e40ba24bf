// A scrolling table of numbers. Laying out thousands takes long, so it grows as they come into sight.

import { add, make } from "../dom.js";
import { range } from "./boxes.js";
import { labelNode } from "./labels.js";

const [ROWS_AT_ONCE, CHARACTERS_AT_ONCE] = [16, 145]; // a little more than values.css has room for
const FADED_EDGE = 48; // px
const [PRINTED_ROWS, PRINTED_CHARACTERS] = [32, 84]; // what a sheet of A4 or Letter has room for

// In characters, with the space around it.
const widthOfText = (text = "") => 1 + Math.max(...text.split("\n").map((line) => line.length), 3);

// A place is `[row, column]`. `content` has the `size` as such a pair, and:
//   heading(side, index)    the class of a row's (side 0) or a column's (side 1) heading; null if it has none
//   label(side, index)      its date or column name, or ""
//   cell(place)             its `text`, its `className`, and its `level` from 0 to 1
//   summedSide, sum(index)  if each row (0) or column (1) has a sum, which stands before its cells
export class Table {
  constructor(parent, content) {
    this.content = content;
    this.scroller = add(parent, "div", "values-scroll");
    this.element = add(this.scroller, "table");
    this.header = content.heading(1, 0) === null ? make("tr") : add(add(this.element, "thead"), "tr");
    this.body = add(this.element, "tbody");
    this.sumRow =
      content.summedSide === 1 ? add(this.header.parentNode, "tr", "", make("th", {}, "Σ")) : null;
    if (content.heading(0, 0) !== null) add(this.header, "th", "values-corner");
    if (content.summedSide === 0) add(this.header, "th", "values-sum", "Σ");
    this.nodes = []; // by row, then by column
    this.sums = [];
    this.headings = [];
    this.marks = new Map(); // by place, the classes that light it
    this.scroller.addEventListener("scroll", () => this.followScroll());
    new ResizeObserver(() => this.followScroll()).observe(this.scroller);
  }

  addHeading(line, side, index) {
    const className = this.content.heading(side, index);
    if (className === null) return;
    const node = Object.assign(add(line, "th", className), { scope: side ? "col" : "row" });
    this.headings.push([node, side, index]);
    this.fillHeading(node, side, index);
  }

  fillHeading(node, side, index) {
    const label = this.content.label(side, index);
    node.replaceChildren(...(label ? [labelNode(label, side === 1), make("span", {}, index)] : [index]));
  }

  addSum(line) {
    this.sums.push(add(line, "td", "values-sum", this.content.sum(this.sums.length)));
  }

  // Adds rows and columns until it has this many, or all.
  growTo(wanted) {
    const had = this.nodes[0]?.length ?? 0;
    const [rows, columns] = [Math.max(wanted[0], this.nodes.length), Math.max(wanted[1], had)].map(
      (count, side) => Math.min(count, this.content.size[side]),
    );
    for (let column = had; column < columns; column++) {
      this.addHeading(this.header, 1, column);
      if (this.sumRow) this.addSum(this.sumRow);
    }
    for (const row of range(rows)) {
      const line = this.body.rows[row] ?? add(this.body, "tr");
      if (!this.nodes[row]) {
        this.nodes.push([]);
        this.addHeading(line, 0, row);
        if (this.content.summedSide === 0) this.addSum(line);
      }
      for (let column = this.nodes[row].length; column < columns; column++) {
        this.nodes[row].push(this.fill(Object.assign(add(line, "td"), { place: [row, column] })));
      }
    }
  }

  fill(node) {
    const { text, className, level } = this.content.cell(node.place);
    node.textContent = text;
    node.className = [className, ...(this.marks.get(String(node.place))?.classes ?? [])].join(" ");
    node.style.setProperty("--level", level.toFixed(2));
    return node;
  }

  refill() {
    for (const heading of this.headings) this.fillHeading(...heading);
    for (const node of this.nodes.flat()) this.fill(node);
    for (const [index, node] of this.sums.entries()) node.textContent = this.content.sum(index);
    this.growTo([ROWS_AT_ONCE, this.columnsAtOnce()]);
  }

  columnsAtOnce() {
    let [columns, width] = [0, 0];
    while (columns < this.content.size[1] && width < CHARACTERS_AT_ONCE) {
      width += widthOfText(this.content.cell([0, columns++]).text);
    }
    return columns;
  }

  // The edges fade where there is more, so that a number cut short does not read as a whole one.
  followScroll() {
    const view = this.scroller;
    const below = () => view.scrollHeight - view.scrollTop - view.clientHeight;
    const right = () => view.scrollWidth - view.scrollLeft - view.clientWidth;
    if (!view.clientWidth || !this.nodes.length) return;
    this.growTo([
      view.scrollTop && below() < view.clientHeight ? this.nodes.length + ROWS_AT_ONCE : 0,
      view.scrollLeft && right() < view.clientWidth ? this.nodes[0].length + this.columnsAtOnce() : 0,
    ]);
    const edges = {
      "values-scrolled": view.scrollLeft,
      "values-more-right": right(),
      "values-more-below": below(),
    };
    for (const [className, distance] of Object.entries(edges)) view.classList.toggle(className, distance > 2);
  }

  nodeAt([row, column]) {
    if (!this.nodes[row + 1]?.[column + 1]) this.growTo([row + 2, column + 2]);
    return this.nodes[row][column];
  }

  mark(place, ...classes) {
    const before = this.marks.get(String(place))?.classes ?? [];
    this.marks.set(String(place), { place, classes: [...before, ...classes] });
    this.nodes[place[0]]?.[place[1]]?.classList.add(...classes);
  }

  unmark() {
    for (const { place, classes } of this.marks.values())
      this.nodes[place[0]]?.[place[1]]?.classList.remove(...classes);
    this.marks.clear();
  }

  // Scrolls the table alone: `scrollIntoView` would move the page under the pointer.
  reveal(place) {
    const [cell, view] = [this.nodeAt(place).getBoundingClientRect(), this.scroller.getBoundingClientRect()];
    // The margins keep the cell clear of the headers and of the faded edges.
    const [down, across] = [cell.top - view.top - cell.height, cell.left - view.left - FADED_EDGE];
    if (down < 0 || cell.bottom > view.bottom - cell.height) this.scroller.scrollTop += down;
    if (across < 0 || cell.right > view.right - FADED_EDGE) this.scroller.scrollLeft += across;
  }

  // Paper does not scroll, so it gets only the rows and the whole columns that fit. Returns how many.
  fitToPaper() {
    this.growTo([PRINTED_ROWS, 0]);
    const lines = [...this.element.rows];
    const widthOf = (index) => Math.max(...lines.map((line) => widthOfText(line.cells[index]?.textContent)));
    let [width, fitting] = [widthOf(0), 0];
    while (fitting < lines[0].cells.length && width <= PRINTED_CHARACTERS) width += widthOf(++fitting);
    for (const line of lines) {
      line.classList.toggle("screen-only", line.sectionRowIndex >= PRINTED_ROWS);
      for (const node of line.cells) node.classList.toggle("screen-only", node.cellIndex >= fitting);
    }
    return [
      Math.min(this.nodes.length, PRINTED_ROWS),
      this.nodes[0].filter((node) => node.cellIndex < fitting).length,
    ];
  }
}
