// A step's values before and after. The data comes from shapetrace/report/views/values.py.
class Panel {
  constructor(element, data, number) {
    Object.assign(this, { data, spec: data.panels[number], pinned: null });
    this.say = (key, fields = {}) => data.words[key].replace(/\{(\w+)\}/g, (_, name) => fields[name]);
    const { before, weights = [], after, more } = this.spec;

    const root = add(element, "div", "values-panel");
    const sides = add(root, "div", "values-sides");
    this.grids = [];
    if (before.length + weights.length) {
      const side = add(sides, "div", "values-before");
      this.grids.push(...before.map((pair) => new Grid(this, side, pair, "before")));
      this.grids.push(...weights.map((pair) => new Grid(this, side, pair, "weight")));
    }
    if (after.length) {
      const result = add(sides, "div", "values-result");
      if (this.grids.length) add(result, "span", "values-arrow", "→");
      const side = add(result, "div", "values-after");
      this.grids.push(...after.map((pair) => new Grid(this, side, pair, "after")));
    }
    if (more) add(root, "p", "values-note", this.say("more", { count: more }));
    this.footer = add(root, "div", "values-footer");
    this.readout = add(this.footer, "p", "values-readout");
    this.readout.setAttribute("aria-live", "polite");
    this.plots = new Plots(this, root);
    root.addEventListener("focusout", (event) => root.contains(event.relatedTarget) || this.release());
    this.release();
    this.plots.draw();
  }

  // Axes are kept in step if they have the same name, or the op carries one straight into the other.
  linked(grid, axis, other, otherAxis) {
    if (grid.tensor.shape[axis] !== other.tensor.shape[otherAxis]) return false;
    const name = grid.tensor.axes[axis];
    if (name && name === other.tensor.axes[otherAxis]) {
      const occurrence = (of, end) => of.tensor.axes.slice(0, end).filter((earlier) => earlier === name).length;
      return occurrence(grid, axis) === occurrence(other, otherAxis);
    }
    const leadsTo = (output, outputAxis, input, inputAxis) =>
      carries(this.data, output.id, outputAxis, input.id, inputAxis);
    const bothLead =
      !axis && !otherAxis && !name && !other.tensor.axes[0] && ![grid.role, other.role].includes("weight");
    return bothLead || leadsTo(grid, axis, other, otherAxis) || leadsTo(other, otherAxis, grid, axis);
  }

  spread(grid, axis) {
    for (const other of this.grids) {
      const otherAxis =
        other === grid
          ? -1
          : other.held.findIndex(
              (size, candidate) => grid.at[axis] < size && this.linked(grid, axis, other, candidate),
            );
      if (otherAxis < 0 || other.at[otherAxis] === grid.at[axis]) continue;
      other.at[otherAxis] = grid.at[axis];
      if (other.others.includes(otherAxis)) other.paint();
    }
  }

  choose(grid, axis, index) {
    grid.at[axis] = index;
    grid.paint();
    // With a cell held, an input's selector looks through that cell's sources and moves nothing else.
    const browsing = this.pinned && grid.role !== "after";
    if (!browsing) this.spread(grid, axis);
    if (this.pinned) this.point(...this.pinned, !browsing);
    else this.release();
    this.plots.draw();
  }

  point(grid, position, turn = true) {
    for (const each of this.grids) each.darken();
    const cell = (grid.at = grid.cellAt(position));
    if (turn) for (const axis of grid.tensor.plane) this.spread(grid, axis);
    let text = `${grid.nameOf(cell)} = ${grid.text(grid.placeOf(cell))}`;
    if (grid.role === "after" && this.spec.follow?.includes(grid.id)) text = this.follow(grid, cell, text, turn);
    grid.cells[position].classList.add("values-target");
    this.readout.textContent = text;
    this.readout.classList.add("values-active");
    this.plots.draw();
  }

  // Light up what the cell read, and add that to the `text` that names it.
  follow(grid, cell, text, turn) {
    const found = sourcesOf(this.data, this.spec.ends, grid.id, cell);
    const inputs = this.grids.filter((input) => input.role !== "after");
    for (const input of inputs) {
      input.scroller?.classList.add("values-following");
      const boxes = found[0].boxes.get(input.id) ?? found[STEERS].boxes.get(input.id);
      if (turn && boxes) input.turnTo(boxes);
    }
    const lit = ({ boxes, inexact }, className) => {
      const reached = inputs.filter((input) => boxes.has(input.id));
      const marks = (input) => (inexact.has(input.id) ? [className, "values-at-most"] : [className]);
      const names = reached.map((input) => input.light(boxes.get(input.id), marks(input)));
      return [names.join(", "), reached.some((input) => inexact.has(input.id)) ? "_at_most" : ""];
    };
    // The sources come last, so that the grids end up scrolled to them.
    const [choosers, choosersBound] = lit(found[STEERS], "values-chooser");
    const [sources, bound] = lit(found[0], "source");
    if (sources || !choosers) text = this.say(sources ? `from${bound}` : "from_nothing", { cell: text, sources });
    return choosers ? this.say(`chosen_by${choosersBound}`, { text, sources: choosers }) : text;
  }

  leave() {
    if (this.pinned) this.point(...this.pinned);
    else this.release();
  }

  release() {
    this.pinned = null;
    for (const grid of this.grids) grid.darken();
    this.readout.textContent = this.spec.follow?.length ? this.say("hint") : "";
    this.readout.classList.remove("values-active");
  }
}

const ShapeValues = {
  mount(element, data, number) {
    element.replaceChildren();
    if (data.panels[number]) new Panel(element, data, number);
  },
};
