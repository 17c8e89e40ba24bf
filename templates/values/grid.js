// One tensor as a grid of cells.
const EDGE = 48; // px

class Grid {
  constructor(panel, parent, [label, id], role) {
    const tensor = panel.data.tensors[id];
    if (tensor.per) Object.assign(tensor, { cells: tensor.cells.map((cell) => cell / tensor.per), per: null });
    Object.assign(this, { panel, label, id, role, tensor });
    this.held = tensor.held || tensor.shape;
    this.at = this.held.map(() => 0); // the slice shown, and the current cell within it
    this.others = range(this.held.length).filter((axis) => !tensor.plane.includes(axis));
    this.cells = [];
    this.selectors = new Map();
    if (panel.spec.worked?.[0] === id && this.holds(panel.spec.worked[1])) this.at = [...panel.spec.worked[1]];

    const figure = add(parent, "figure", `values-grid values-${role}-grid`);
    const caption = add(figure, "figcaption");
    add(caption, "span", "values-label", label);
    if (!tensor.cells.length) {
      add(figure, "p", "values-note", `${panel.say("empty")} ${tuple(tensor.shape)}`);
      return;
    }
    if (this.held.length) this.addSelectors(add(caption, "span", "values-slice"));
    this.scroller = add(figure, "div", "values-scroll");
    this.addTable();
    this.addNotes(figure);
    this.fadeCutEdge();
    this.paint();
  }

  axisName(axis) {
    return this.tensor.axes[axis] || this.panel.say("axis", { axis });
  }

  holds(cell) {
    return cell.every((index, axis) => index < this.held[axis]);
  }

  placeOf(cell) {
    return cell.reduce((place, index, axis) => place * this.held[axis] + index, 0);
  }

  // The number that colours and plots show: a complex value's magnitude; NaN for what is not finite.
  level(place) {
    const { cells, kind } = this.tensor;
    return kind === "c" ? Math.hypot(cells[2 * place], cells[2 * place + 1]) : Number(cells[place]);
  }

  text(place) {
    const { cells, kind } = this.tensor;
    if (kind === "i" || kind === "u") return String(cells[place]).replace("-", "−");
    if (kind !== "c") return numeral(cells[place]);
    const imaginary = numeral(cells[2 * place + 1]);
    return `${numeral(cells[2 * place])}${imaginary[0] === "−" ? "" : "+"}${imaginary}i`;
  }

  nameOf(subscripts) {
    return subscripts.length ? `${this.label}[${subscripts.join(", ")}]` : this.label;
  }

  addSelectors(slice) {
    this.held.forEach((size, axis) => {
      slice.append(axis ? ", " : "[");
      if (this.tensor.plane.includes(axis)) return slice.append(size < this.tensor.shape[axis] ? `:${size}` : ":");
      const name = this.tensor.axes[axis];
      const field = add(slice, "label", "", name ? `${name}=` : "");
      if (size === 1) return field.append("0");
      const selector = add(field, "select");
      selector.setAttribute(
        "aria-label",
        this.panel.say("index_of", { axis: this.axisName(axis), label: this.label }),
      );
      for (const index of range(size)) add(selector, "option", "", index);
      selector.addEventListener("change", () => this.panel.choose(this, axis, selector.selectedIndex));
      this.selectors.set(axis, selector);
    });
    slice.append("]");
  }

  addTable() {
    const { plane } = this.tensor;
    const [rowAxis, columnAxis] = plane.length === 2 ? plane : [undefined, plane[0]];
    const [rows, columns] = [this.held[rowAxis] ?? 1, this.held[columnAxis] ?? 1];
    const table = add(this.scroller, "table");
    if (plane.length) {
      const names = plane.map((axis) => `${this.axisName(axis)} ${axis === columnAxis ? "→" : "↓"}`);
      this.scroller.before(add(this.scroller, "div", "values-axes", names.join("  ")));
      const header = add(add(table, "thead"), "tr");
      if (plane.length === 2) add(header, "th", "values-corner");
      for (const column of range(columns)) add(header, "th", "", column).scope = "col";
    }
    const body = add(table, "tbody");
    for (const row of range(rows)) {
      const line = add(body, "tr");
      if (plane.length === 2) add(line, "th", "", row).scope = "row";
      for (const _ of range(columns)) this.cells.push(add(line, "td", "cell"));
    }
    this.columns = columns;
    table.setAttribute("aria-label", this.label);
    this.listen(table);
  }

  addNotes(figure) {
    const { tensor } = this;
    const say = this.panel.say;
    const notes = [];
    if (tensor.held)
      notes.push(say(tensor.sample ? "sample" : "cut", { held: tuple(this.held), shape: tuple(tensor.shape) }));
    if (tensor.stats?.mean) {
      const stats = say("stats", tensor.stats);
      notes.push(tensor.kind === "c" ? say("magnitudes", { stats }) : stats);
    }
    if (tensor.nan) notes.push(say("has_nan"));
    if (tensor.inf) notes.push(say("has_inf"));
    if (tensor.noise) notes.push(say("noise", { peak: tensor.noise }));
    figure.classList.toggle("values-sample", Boolean(tensor.sample));
    for (const note of notes) add(figure, "p", "values-note", note);
  }

  fadeCutEdge() {
    const view = this.scroller;
    const update = () => {
      view.classList.toggle("values-scrolled", view.scrollLeft > 2);
      view.classList.toggle("values-continues", view.scrollLeft + view.clientWidth < view.scrollWidth - 2);
    };
    view.addEventListener("scroll", update);
    new ResizeObserver(update).observe(view);
  }

  listen(table) {
    const point = (event) => {
      const position = this.cells.indexOf(event.target);
      if (position >= 0) this.panel.point(this, position);
    };
    for (const type of ["mouseover", "click", "focusin"]) table.addEventListener(type, point);
    // A tapped or focused cell stays lit when the pointer leaves, so that other slices can be looked at.
    table.addEventListener("mouseleave", () => this.panel.leave());
    if (this.role !== "after") return;
    table.setAttribute("role", "grid");
    this.cells.forEach((cell, position) => (cell.tabIndex = position ? -1 : 0));
    table.addEventListener("focusin", (event) => {
      for (const cell of table.querySelectorAll('[tabindex="0"]')) cell.tabIndex = -1;
      event.target.tabIndex = 0;
      this.panel.pinned = [this, this.cells.indexOf(event.target)];
    });
    table.addEventListener("keydown", (event) => this.navigate(event));
  }

  navigate(event) {
    const position = this.cells.indexOf(event.target);
    const column = position % this.columns;
    const moves = {
      ArrowLeft: column ? -1 : 0,
      ArrowRight: column < this.columns - 1 ? 1 : 0,
      ArrowUp: -this.columns,
      ArrowDown: this.columns,
      Home: -column,
      End: this.columns - 1 - column,
      Escape: 0,
    };
    if (!(event.key in moves) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    this.cells[position + moves[event.key]]?.focus();
    if (event.key === "Escape") this.panel.release();
  }

  cellAt(position) {
    const cell = [...this.at];
    const { plane } = this.tensor;
    if (plane.length) cell[plane.at(-1)] = position % this.columns;
    if (plane.length === 2) cell[plane[0]] = Math.floor(position / this.columns);
    return cell;
  }

  paint() {
    const worked = this.panel.spec.worked;
    const marked = worked?.[0] === this.id && this.holds(worked[1]) ? this.placeOf(worked[1]) : -1;
    const places = this.cells.map((_, position) => this.placeOf(this.cellAt(position)));
    const peak = Math.max(...places.map((place) => Math.abs(this.level(place)) || 0));
    this.cells.forEach((node, position) => {
      const place = places[position];
      const level = this.level(place);
      node.textContent = this.text(place);
      node.className = `cell${level < 0 ? " negative" : ""}${Number.isNaN(level) && !/\d$/.test(node.textContent) ? " not-finite" : ""}`;
      node.style.setProperty("--level", (Math.abs(level) / peak || 0).toFixed(2));
      node.classList.toggle("values-worked", place === marked);
      node.title = place === marked ? this.panel.say("worked") : "";
    });
    for (const [axis, selector] of this.selectors) selector.selectedIndex = this.at[axis];
  }

  inSlice(box) {
    return this.others.every((axis) => box[axis].includes(this.at[axis]));
  }

  // Turn to a slice that holds some of the boxes' cells, unless this one does.
  turnTo(boxes) {
    const held = boxes
      .map((box) => box.map((indices, axis) => indices.filter((index) => index < this.held[axis])))
      .filter(sizeOf);
    const box = held.find((box) => this.inSlice(box)) || held[0];
    if (!box) return;
    const turns = !this.inSlice(box);
    this.at = box.map((indices, axis) => (indices.includes(this.at[axis]) ? this.at[axis] : indices[0]));
    if (turns) this.paint();
  }

  // Light up the boxes' cells in this slice, and say in words what they are and how many lie elsewhere.
  light(boxes, classes) {
    const { plane, shape } = this.tensor;
    const lit = new Set();
    for (const box of boxes.filter((box) => this.inSlice(box))) {
      const visible = plane.map((axis) => box[axis].filter((index) => index < this.held[axis]));
      for (const cell of cellsOf(visible))
        lit.add(this.cells[cell.reduce((row, column) => row * this.columns + column, 0)]);
    }
    for (const node of lit) node.classList.add(...classes);
    if (lit.size) this.reveal(lit.values().next().value);

    const parts = disjoint(boxes);
    if (!parts) return this.label;
    const say = this.panel.say;
    const total = parts.reduce((sum, box) => sum + sizeOf(box), 0);
    const held = parts.reduce(
      (sum, box) => sum + sizeOf(box.map((indices, axis) => indices.filter((index) => index < this.held[axis]))),
      0,
    );
    const hull = shape.map((_, axis) => [...new Set(parts.flatMap((box) => box[axis]))].sort((a, b) => a - b));
    const name =
      sizeOf(hull) === total
        ? this.nameOf(hull.map((indices, axis) => subscriptOf(indices, shape[axis])))
        : say("cells", { count: total, label: this.label });
    const elsewhere = [
      held > lit.size && say("other_slices", { count: held - lit.size }),
      total > held && say("not_shown", { count: total - held }),
    ].filter(Boolean);
    return elsewhere.length ? `${name} (${elsewhere.join(", ")})` : name;
  }

  // Scrolls the grid alone: `scrollIntoView` would move the page under the pointer.
  reveal(node) {
    const [cell, view] = [node.getBoundingClientRect(), this.scroller.getBoundingClientRect()];
    // The margins keep the cell clear of the headers and of the faded edges.
    const [down, across] = [cell.top - view.top - cell.height, cell.left - view.left - EDGE];
    if (down < 0 || cell.bottom > view.bottom) this.scroller.scrollTop += down;
    if (across < 0 || cell.right > view.right - EDGE) this.scroller.scrollLeft += across;
  }

  darken() {
    this.scroller?.classList.remove("values-following");
    for (const node of this.cells) node.classList.remove("source", "values-chooser", "values-at-most", "values-target");
  }
}
