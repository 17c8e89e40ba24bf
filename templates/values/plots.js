// Line plots along one axis.
const SEQUENCE_NAME = /len(gth)?\b|seq|steps|tokens|frames|^time$|^[TLS]\b/;
const SHORTEST_PLOT = 2;
const SERIES_COLOURS = 6;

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
    const isTwin = grid.role === "after" && this.grids.some((other) => other.role !== "after" && other.label === grid.label);
    const name = (isTwin ? "→ " : "") + grid.nameOf(grid.at.map((at, other) => (other === axis ? `:${end}` : at)));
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
