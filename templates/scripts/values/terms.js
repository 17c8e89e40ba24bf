// Arithmetic on indices, in the terms that `shapetrace/analysis/cells/following.py` describes.
// A number that is not known is NaN.

import { kept, remembering } from "../dom.js";
import { INDEX_FUNCTIONS } from "./arithmetic.js";
import { product } from "./boxes.js";

export const isIndex = (term) => term?.[0] === "y" || term?.[0] === "k";

export const isSameIndex = (one, other) => one[0] === other[0] && one[1] === other[1];

export const distinct = (indices) =>
  indices.filter((index, place) => indices.findIndex((other) => isSameIndex(index, other)) === place);

export const indicesIn = remembering((term) =>
  !Array.isArray(term) ? [] : isIndex(term) ? [term] : distinct(term.flatMap(indicesIn)),
);

// Nearly all terms are of these, which hand NaN on by themselves.
const ON_COLUMNS = {
  add: (a, b) => a.map((value, n) => value + b[n]),
  multiply: (a, b) => a.map((value, n) => value * b[n]),
  floor_divide: (a, b) => a.map((value, n) => Math.floor(value / b[n])),
  remainder: (a, b) => a.map((value, n) => value - Math.floor(value / b[n]) * b[n]),
};

function applied(name, args) {
  if (name === "select") {
    while (args.length > 1 && args[0] === 0) args.splice(0, 2);
    return args.length === 1 || Number.isNaN(args[0]) ? args[0] : args[1];
  }
  if (name === "logical_and" && args.includes(0)) return 0;
  return args.includes(NaN) ? NaN : Number(INDEX_FUNCTIONS[name](...args));
}

function lookedUp([extents, strides, entries], columns, zeros) {
  const moved = (places, column, axis) =>
    places.map((place, n) => (column[n] < extents[axis] ? place + column[n] * strides[axis] : NaN));
  return columns.reduce(moved, zeros).map((place) => Number(entries[place] ?? NaN));
}

// Every combination of the values of some indices. A term is computed for all at once, as a column of
// numbers: going through a term anew for each would take longer than a click may.
export class Trials {
  constructor(indices, valuesOf, tables) {
    Object.assign(this, { indices, valuesOf, tables, columns: new Map() });
    this.lengths = indices.map((index) => valuesOf(index).length);
    this.count = product(this.lengths);
  }

  of(term) {
    return kept(this.columns, JSON.stringify(term), () => this.compute(term));
  }

  compute(term) {
    const filled = (value) => Array(this.count).fill(value);
    if (!Array.isArray(term)) return filled(term ?? NaN);
    if (isIndex(term)) {
      const place = this.indices.findIndex((index) => isSameIndex(index, term));
      const [values, period] = [this.valuesOf(term), product(this.lengths.slice(0, place))];
      return filled(0).map((_, n) => values[Math.floor(n / period) % values.length]);
    }
    const [name, ...parts] = term;
    const args = parts.map((part) => this.of(part));
    if (name in ON_COLUMNS) return args.reduce(ON_COLUMNS[name]);
    if (name === "table") return lookedUp(this.tables[parts[0]], args.slice(1), filled(0));
    const argsAt = (trial) => args.map((column) => column[trial]);
    return args[0].map((_, trial) => applied(name, argsAt(trial)));
  }
}
