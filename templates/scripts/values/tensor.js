// A tensor's recorded cells. `shapetrace/report/views/tensor_table.py` writes the entry that this reads.

import { DATA } from "../data.js";
import { decimalsAt, magnitude, numeral, rounded, wholeNumeral } from "./numerals.js";

const decodedTensors = new WeakMap();

// The gradient of tensor `id` goes by `~id`, so that nothing that is known of the values can be applied to it.
const tableOf = (id) => (id < 0 ? DATA.gradients : DATA.values);

function decoded(stored) {
  if (Array.isArray(stored)) return stored;
  const text = atob(stored.bytes);
  const bytes = new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
  return new (stored.width === 4 ? Float32Array : Float64Array)(bytes.buffer);
}

class Tensor {
  constructor(id, entry) {
    // `held` is the shape of the leading corner that the page has.
    Object.assign(this, { id, held: entry.shape, isCut: "held" in entry }, entry);
    this.forwardId = id < 0 ? ~id : id;
    this.cells = decoded(tableOf(id).cells[entry.cells] ?? []);
    this.isWhole = "biu".includes(entry.kind);
  }

  // What the state calls an axis. One with no name is told from others by its place and size.
  axisKey(axis) {
    return this.axes[axis] || `${axis}of${this.shape[axis]}`;
  }

  // The same tensor with the cells that reach furthest along an axis, if they take in the line through `cell`.
  along(axis, cell) {
    if (!this.lines?.[axis]) return this;
    this.longer ??= {};
    this.longer[axis] ??= new Tensor(this.id, {
      kind: this.kind,
      decimals: this.decimals,
      ...this.lines[axis],
    });
    return this.longer[axis].holds(cell) ? this.longer[axis] : this;
  }

  holds(cell) {
    return (
      cell.length === this.held.length && cell.every((index, axis) => index >= 0 && index < this.held[axis])
    );
  }

  value(cell) {
    const place = cell.reduce((before, index, axis) => before * this.held[axis] + index, 0);
    return this.kind === "c" ? [this.cells[2 * place], this.cells[2 * place + 1]] : this.cells[place];
  }

  // The value as a grid rounds it.
  shown(cell) {
    const value = this.value(cell);
    if (this.isWhole) return value;
    const round = (part) => rounded(part, decimalsAt(Math.abs(part), this.decimals));
    return this.kind === "c" ? value.map(round) : round(value);
  }

  // The number that colours and plots show: a complex value's magnitude.
  level(cell) {
    return this.kind === "c" ? magnitude(this.shown(cell)) : Number(this.shown(cell));
  }

  text(cell) {
    return (this.isWhole ? wholeNumeral : numeral)(this.shown(cell));
  }
}

// Undefined if the page has none of its values.
export function tensorWithId(id) {
  const entry = tableOf(id).tensors[id];
  if (entry && !decodedTensors.has(entry)) decodedTensors.set(entry, new Tensor(id, entry));
  return decodedTensors.get(entry);
}
