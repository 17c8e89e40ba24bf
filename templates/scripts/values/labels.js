// The column names and dates of positions along an axis. `shapetrace/analysis/axis_labels.py` finds them.

import { DATA } from "../data.js";
import { make } from "../dom.js";

// What `cell`'s position along `axis` is called, or "". A date depends on the sample, and so is given only
// if the sample is the same across `open`, the other axes that the label stands for.
export function labelAt(tensor, cell, axis, open = []) {
  const tracks = tensor.tracks ?? [];
  const [kind, , numbers] = tracks.find(([kind, along]) => along === axis && kind !== "sample") ?? [];
  if (!kind) return "";
  const { columns, dates } = DATA.values.labels;
  const number = numbers[cell[axis]];
  if (kind === "column") return columns[number] ?? "";
  const [, sampleAxis, samples] = tracks.find(([kind]) => kind === "sample") ?? [];
  const shift = samples ? samples[cell[sampleAxis]] : 0;
  if (Math.min(number, shift) < 0 || (sampleAxis !== axis && open.includes(sampleAxis))) return "";
  return dates[number + shift] ?? "";
}

// For a heading. Above a column a date takes two short lines, and its tooltip has all of it.
export function labelNode(label, isAboveColumn) {
  const parts = isAboveColumn && label.match(/^(?:\d{4}-(\d\d-\d\d) ([\d:]+)|(\d{4})-(\d\d-\d\d))$/);
  const text = parts ? parts.slice(1).filter(Boolean).join("\n") : label;
  return make("span", { className: "values-position", title: label }, text);
}
