// The plots at the head of a page, in the chosen call and slice. `shapetrace/report/views/plots.py` draws them.

import { chosenCall } from "./calls.js";
import { DATA, say } from "./data.js";
import { add, make } from "./dom.js";
import { PAGES } from "./pages.js";
import { change, state } from "./state.js";

const shownPlots = new WeakMap();

// One plot's figure. Its selectors stay while the slice changes, and so keep the focus.
class PlotView {
  constructor(parent, number, address, code, remark) {
    const plot = DATA.plots.plots[number];
    this.plot = plot;
    const figure = add(parent, "figure");
    const caption = add(figure, "figcaption", "", make("b", {}, plot.caption));
    this.selectors = plot.axes.map((axis) => this.addSelector(caption, axis));
    if (address) caption.append(make("a", { href: `#${address}` }, "→ ", make("code", {}, code)));
    if (remark) add(caption, "span", "muted", remark);
    this.drawing = add(figure, "div");
    this.note = add(figure, "p", "muted aside");
  }

  addSelector(caption, { key, name, positions }) {
    const label = add(caption, "label", "", `${name}=`);
    if (positions.length === 1) return label.append(positions[0]);
    const selector = add(label, "select", "", ...positions.map((text) => make("option", {}, text)));
    selector.onchange = () => change({ slice: { ...state.slice, [key]: selector.selectedIndex } });
    return selector;
  }

  show(slice) {
    const missing = [];
    let number = 0;
    for (const [place, { key, name, size, first, positions }] of this.plot.axes.entries()) {
      const wanted = slice[key] ?? first;
      const index = wanted - first in positions ? wanted - first : 0;
      if (first + index !== wanted && wanted < size) missing.push(`${name}=${wanted}`);
      if (this.selectors[place]) this.selectors[place].selectedIndex = index;
      number = number * positions.length + index;
    }
    this.note.textContent = missing.length ? say("slice_not_plotted", { slice: missing.join(", ") }) : "";
    if (number === this.number) return;
    this.number = number;
    this.drawing.innerHTML = this.plot.drawings[number]; // its text was escaped when it was drawn
  }
}

function mount(area, calls) {
  const placed = calls[state.call] ?? [];
  area.replaceChildren();
  const { path } = chosenCall(state) ?? {};
  if (path && DATA.pages[state.page].calls.length > 1) add(area, "p", "muted aside", make("code", {}, path));
  const views = placed.map((plot) => new PlotView(area, ...plot));
  if (placed.length < calls[0]?.length) add(area, "p", "muted aside", say("call_not_plotted"));
  shownPlots.set(area, { call: state.call, views });
}

export function drawPlots() {
  const calls = DATA.plots.pages[state.page];
  if (!calls) return;
  const area = PAGES.get(state.page).querySelector(".plots");
  if (shownPlots.get(area)?.call !== state.call) mount(area, calls);
  for (const view of shownPlots.get(area).views) view.show(state.slice);
}
