// Small line plots of a panel's grids along one axis, through the cell that each grid is at. They follow the
// pointer, which is why they are drawn here and not, like the plots at the head of a page, beforehand.

import { say } from "../data.js";
import { add, addSvg, make } from "../dom.js";
import { range, subscripted } from "./boxes.js";
import { numeral } from "./numerals.js";

const SERIES_COLOURS = 6;
const MOST_DOTS = 24;

const axesLongerThan = ({ held }, size) => [...held.keys()].filter((axis) => held[axis] > size);

// Lines share a chart only if their tensors have the same axes, and neither would squeeze the other flat.
function sharesChart(first, line) {
  const spans = [first.high - first.low, line.high - line.low];
  const both = Math.max(first.high, line.high) - Math.min(first.low, line.low);
  const squeeze = spans.includes(both) ? 20 : 4; // a smoothed line inside its series belongs with it
  const isAlike =
    first.axis === line.axis && first.layout === line.layout && first.levels.length === line.levels.length;
  return isAlike && both <= squeeze * Math.min(...spans);
}

function addChart(parent, lines) {
  const low = Math.min(...lines.map((line) => line.low));
  const high = Math.max(...lines.map((line) => line.high));
  const { length } = lines[0].levels;
  const x = (index) => (2 + (96 * index) / (length - 1)).toFixed(2);
  const y = (level) => (high > low ? 90 - (80 * (level - low)) / (high - low) : 50).toFixed(2);

  const chart = add(parent, "figure", "values-plot");
  add(
    chart,
    "div",
    "values-scale",
    ...[...new Set([high, low])].map((level) => make("span", {}, numeral(level))),
  );
  const svg = addSvg(chart, "svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  if (low <= 0 && high >= 0) addSvg(svg, "path", { class: "values-zero", d: `M0 ${y(0)}H100` });
  add(
    chart,
    "div",
    "values-span",
    ...["0", `${lines[0].axis} →`, length - 1].map((text) => make("span", {}, text)),
  );
  const legend = add(chart, "figcaption");
  for (const { name, levels, colour } of lines) {
    const series = `values-series-${colour}`;
    const points = levels.map((level, index) => (Number.isFinite(level) ? `${x(index)} ${y(level)}` : null));
    const path = points.map((point, index) => (point ? `${points[index - 1] ? "L" : "M"}${point}` : ""));
    const dots = points.map((point) => (point ? `M${point}h0` : ""));
    addSvg(svg, "path", { class: series, d: path.join("") });
    if (length <= MOST_DOTS) addSvg(svg, "path", { class: `values-dots ${series}`, d: dots.join("") });
    add(legend, "span", `values-key ${series}`, name);
  }
}

export class Plots {
  // `along` names the axes that the step works along. Only a sequence among them is plotted unasked.
  constructor(grids, along, footer, parent) {
    this.grids = grids.filter(
      ({ role, table, tensor }) => role !== "weight" && table && "fiu".includes(tensor.kind),
    );
    const names = this.grids.flatMap((grid) =>
      axesLongerThan(grid.tensor, 2).map((axis) => grid.axisName(axis)),
    );
    if (!names.length) return;
    this.selector = make(
      "select",
      { onchange: () => this.draw() },
      make("option", { value: "" }, say("no_plot")),
      ...[...new Set(names)].map((name) => make("option", { value: name }, name)),
    );
    add(footer, "label", "values-plot-axis", `${say("plot")} `, this.selector);
    const sequencesOf = (grid) => (grid.tensor.sequences ?? []).map((axis) => [grid, axis]);
    const sequences = this.grids.flatMap(sequencesOf);
    this.sequences = sequences.map(([grid, axis]) => grid.axisName(axis));
    // A corner is too short to show a sequence.
    const isCorner = ([{ tensor }, axis]) =>
      tensor.sample && tensor.held[axis] < tensor.shape[axis] && !tensor.lines?.[axis];
    const changed = sequences.some(isCorner) ? [] : (along ?? names);
    this.selector.value = names.find((name) => changed.includes(name) && this.sequences.includes(name)) ?? "";
    this.area = add(parent, "div", "values-plots");
  }

  // A step may turn one sequence axis into another, as in seq_len → pred_len.
  axisOf(grid) {
    const [chosen, axes] = [this.selector.value, axesLongerThan(grid.tensor, 1)];
    const isSequence = (axis) => this.sequences.includes(chosen) && grid.tensor.sequences?.includes(axis);
    return axes.find((axis) => grid.axisName(axis) === chosen) ?? axes.find(isSequence);
  }

  lineOf(grid, colour) {
    const { tensor } = grid;
    const axis = this.axisOf(grid);
    if (axis === undefined) return [];
    const line = tensor.along(axis, grid.at);
    const levels = range(line.held[axis]).map((index) => line.level(grid.at.with(axis, index)));
    const finite = levels.filter(Number.isFinite);
    if (!finite.length) return [];
    const stretch = `:${levels.length < tensor.shape[axis] ? levels.length : ""}`;
    const isTwin =
      grid.role === "after" && this.grids.some(({ role, label }) => role !== "after" && label === grid.label);
    const name = (isTwin ? "→ " : "") + subscripted(grid.label, grid.at.with(axis, stretch));
    return {
      name,
      levels,
      colour,
      axis: grid.axisName(axis),
      layout: String(tensor.shape.flatMap((size, at) => (size > 1 ? tensor.axes[at] || size : [])).sort()),
      low: Math.min(...finite),
      high: Math.max(...finite),
    };
  }

  draw() {
    this.area?.replaceChildren();
    if (!this.selector?.value) return;
    const charts = [];
    for (const line of this.grids.flatMap((grid, place) => this.lineOf(grid, place % SERIES_COLOURS))) {
      const chart = charts.find(([first]) => sharesChart(first, line));
      if (chart) chart.push(line);
      else charts.push([line]);
    }
    for (const lines of charts) addChart(this.area, lines);
  }
}
