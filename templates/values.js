// Before-and-after grids of a step's values. The data comes from shapetrace/report/values.py.
const ShapeValues = (() => {
  "use strict";

  const SEQUENCE_NAME = /len(gth)?\b|seq|steps|tokens|frames|^time$|^[TLS]\b/;
  const SHORTEST_PLOT = 2;
  const SERIES_COLOURS = 6;
  const EDGE = 48; // px

  const product = (sizes) => sizes.reduce((all, size) => all * size, 1);
  const range = (length) => Array.from({ length }, (_, index) => index);
  const tuple = (sizes) => `(${sizes.join(", ")})`;

  function add(parent, tag, className, text) {
    const node = document.createElement(tag);
    if (className) node.className = className;
    if (text !== undefined) node.textContent = text;
    return parent.appendChild(node);
  }

  function addShape(parent, tag, attributes) {
    const node = document.createElementNS(parent.namespaceURI, tag);
    for (const name in attributes) node.setAttribute(name, attributes[name]);
    return parent.appendChild(node);
  }

  function numeral(value) {
    if (typeof value === "string") return value;
    if (typeof value === "boolean") return value ? "True" : "False";
    const size = Math.abs(value);
    const isExact = Number.isSafeInteger(value) && size < 1e6;
    const isExtreme = !isExact && (size >= 1e6 || size < 0.001);
    const text = isExtreme ? Number(value.toPrecision(3)).toExponential().replace("+", "") : String(value);
    return text.replaceAll("-", "−");
  }

  // Following a cell

  // The twin of `Rule.indices` in shapetrace/analysis/links.py.
  function indicesBy([size, terms, shift, divisor, modulus, scale, offset, length, step, table], cell) {
    let key = terms.reduce((sum, [axis, weight]) => sum + cell[axis] * weight, shift);
    if (table) return table[key] === -1 ? [] : [table[key]].flat();
    key = Math.floor(key / divisor);
    const start = (modulus ? key % modulus : key) * scale + offset;
    return range(length)
      .map((tap) => start + tap * step)
      .filter((index) => index >= 0 && index < size);
  }

  const cellsOf = (box) =>
    box.reduce((cells, indices) => cells.flatMap((cell) => indices.map((index) => [...cell, index])), [[]]);

  // A map from tensor id to the boxes (a list of indices per axis) that `cell` of tensor `start` came from.
  function sourcesOf(data, ends, start, cell) {
    const found = new Map();
    const seen = new Set();
    const firstTime = (key) => !seen.has(key) && seen.add(key);
    (function reach(id, box) {
      if (!firstTime(`${id}|${box.join("|")}`)) return;
      if (ends.includes(id)) {
        if (!found.has(id)) found.set(id, []);
        found.get(id).push(box);
        return;
      }
      for (const at of data.routes[id] ? cellsOf(box) : []) {
        for (const [operand, rules, guard] of data.routes[id]) {
          if (guard !== undefined && !indicesBy(data.rules[guard], at).length) continue;
          const next = rules.map((rule) => indicesBy(data.rules[rule], at));
          if (next.every((indices) => indices.length)) reach(operand, next);
        }
      }
    })(
      start,
      cell.map((index) => [index]),
    );
    return found;
  }

  // Boxes that may overlap, as boxes that do not. Null if there are too many cells to tell.
  function disjoint(boxes) {
    if (boxes.length === 1) return boxes;
    if (boxes.reduce((sum, box) => sum + sizeOf(box), 0) > 1e5) return null;
    const cells = new Map(boxes.flatMap(cellsOf).map((cell) => [cell.join(), cell]));
    return [...cells.values()].map((cell) => cell.map((index) => [index]));
  }

  const sizeOf = (box) => product(box.map((indices) => indices.length));

  function subscriptOf(indices, size) {
    if (indices.length === 1) return indices[0];
    if (indices.length === size) return ":";
    const [first, last] = [indices[0], indices.at(-1)];
    if (last - first === indices.length - 1) return `${first}:${last + 1}`;
    return `[${indices.length > 4 ? `${first}, ${indices[1]}, …, ${last}` : indices.join(", ")}]`;
  }

  // One tensor

  class Grid {
    constructor(panel, parent, [label, id], role) {
      const tensor = panel.data.tensors[id];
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
    light(boxes) {
      const { plane, shape } = this.tensor;
      const lit = new Set();
      for (const box of boxes.filter((box) => this.inSlice(box))) {
        const visible = plane.map((axis) => box[axis].filter((index) => index < this.held[axis]));
        for (const cell of cellsOf(visible))
          lit.add(this.cells[cell.reduce((row, column) => row * this.columns + column, 0)]);
      }
      for (const node of lit) node.classList.add("source");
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
      for (const node of this.cells) node.classList.remove("source", "values-target");
    }
  }

  // Line plots

  class Plots {
    constructor(panel, parent) {
      this.grids = panel.grids.filter(
        (grid) => grid.role !== "weight" && grid.cells.length && "fiu".includes(grid.tensor.kind),
      );
      const names = this.grids.flatMap((grid) =>
        range(grid.held.length)
          .filter((axis) => grid.held[axis] > 2)
          .map((axis) => grid.axisName(axis)),
      );
      if (!names.length) return;
      const field = add(panel.footer, "label", "values-plot-axis", `${panel.say("plot")} `);
      this.selector = add(field, "select");
      add(this.selector, "option", "", panel.say("no_plot")).value = "";
      for (const name of new Set(names)) add(this.selector, "option", "", name).value = name;
      // A sample is too short to show a sequence.
      const changed = this.grids.some((grid) => grid.tensor.sample) ? [] : (panel.spec.along ?? names);
      this.selector.value = names.find((name) => changed.includes(name) && SEQUENCE_NAME.test(name)) ?? "";
      this.selector.addEventListener("change", () => this.draw());
      this.area = add(parent, "div", "values-plots");
    }

    // A step may turn one sequence axis into another, as in seq_len → pred_len.
    axisOf(grid) {
      const chosen = this.selector.value;
      const axes = range(grid.held.length).filter((axis) => grid.held[axis] >= SHORTEST_PLOT);
      const exact = axes.find((axis) => grid.axisName(axis) === chosen);
      return (
        exact ?? axes.find((axis) => SEQUENCE_NAME.test(chosen) && SEQUENCE_NAME.test(grid.tensor.axes[axis] || ""))
      );
    }

    lineOf(grid, colour) {
      const axis = this.axisOf(grid);
      if (axis === undefined) return [];
      const levels = range(grid.held[axis]).map((index) =>
        grid.level(grid.placeOf(grid.at.map((at, other) => (other === axis ? index : at)))),
      );
      const finite = levels.filter(Number.isFinite);
      const end = levels.length < grid.tensor.shape[axis] ? levels.length : "";
      const name = grid.nameOf(grid.at.map((at, other) => (other === axis ? `:${end}` : at)));
      return finite.length
        ? [{ name, levels, colour, axis: grid.axisName(axis), low: Math.min(...finite), high: Math.max(...finite) }]
        : [];
    }

    draw() {
      if (!this.area) return;
      this.area.replaceChildren();
      if (!this.selector.value) return;
      const charts = [];
      for (const line of this.grids.flatMap((grid, place) => this.lineOf(grid, place % SERIES_COLOURS))) {
        // Lines share a chart only where neither would be squeezed flat by the other's range.
        const fits = ([first]) => {
          const spans = [first.high - first.low, line.high - line.low];
          const both = Math.max(first.high, line.high) - Math.min(first.low, line.low);
          const squeeze = spans.includes(both) ? 20 : 4; // a smoothed line inside its series belongs with it
          const alike = first.axis === line.axis && first.levels.length === line.levels.length;
          return alike && both <= squeeze * Math.min(...spans);
        };
        const chart = charts.find(fits);
        if (chart) chart.push(line);
        else charts.push([line]);
      }
      for (const lines of charts) this.addChart(lines);
    }

    addChart(lines) {
      const low = Math.min(...lines.map((line) => line.low));
      const high = Math.max(...lines.map((line) => line.high));
      const length = lines[0].levels.length;
      const x = (index) => (2 + (96 * index) / (length - 1)).toFixed(2);
      const y = (level) => (high > low ? 90 - (80 * (level - low)) / (high - low) : 50).toFixed(2);

      const chart = add(this.area, "figure", "values-plot");
      const scale = add(chart, "div", "values-scale");
      for (const level of new Set([high, low])) add(scale, "span", "", numeral(level));
      const svg = chart.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "svg"));
      svg.setAttribute("viewBox", "0 0 100 100");
      svg.setAttribute("preserveAspectRatio", "none");
      svg.setAttribute("aria-hidden", "true");
      if (low <= 0 && high >= 0) addShape(svg, "path", { class: "values-zero", d: `M0 ${y(0)}H100` });
      const legend = add(chart, "figcaption");
      for (const { name, levels, colour } of lines) {
        const points = levels.map((level, index) => (Number.isFinite(level) ? `${x(index)} ${y(level)}` : null));
        const d = points.map((point, index) => (point ? `${points[index - 1] ? "L" : "M"}${point}` : "")).join("");
        addShape(svg, "path", { class: `values-series-${colour}`, d });
        if (length <= 24)
          addShape(svg, "path", {
            class: `values-dots values-series-${colour}`,
            d: points
              .filter(Boolean)
              .map((point) => `M${point}h0`)
              .join(""),
          });
        add(legend, "span", `values-key values-series-${colour}`, name);
      }
    }
  }

  // One step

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
      const carries = (output, outputAxis, input, inputAxis) =>
        this.data.routes[output.id]?.some(
          ([id, rules]) =>
            id === input.id && this.data.rules[rules[inputAxis]].slice(1).join() === `${outputAxis},1,0,1,0,1,0,1,1,`,
        );
      const bothLead =
        !axis && !otherAxis && !name && !other.tensor.axes[0] && ![grid.role, other.role].includes("weight");
      return bothLead || carries(grid, axis, other, otherAxis) || carries(other, otherAxis, grid, axis);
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
      if (grid.role === "after" && this.spec.follow?.includes(grid.id)) {
        const found = sourcesOf(this.data, this.spec.ends, grid.id, cell);
        const inputs = this.grids.filter((input) => input.role !== "after" && found.has(input.id));
        for (const each of this.grids) each.scroller?.classList.toggle("values-following", each.role !== "after");
        if (turn) for (const input of inputs) input.turnTo(found.get(input.id));
        const sources = inputs.map((input) => input.light(found.get(input.id))).join(", ");
        text = this.say(sources ? "from" : "from_nothing", { cell: text, sources });
      }
      grid.cells[position].classList.add("values-target");
      this.readout.textContent = text;
      this.readout.classList.add("values-active");
      this.plots.draw();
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

  return {
    mount(element, data, number) {
      element.replaceChildren();
      if (data.panels[number]) new Panel(element, data, number);
    },
  };
})();
