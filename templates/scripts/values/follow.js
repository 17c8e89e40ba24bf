// Which input cells an output cell came from. `shapetrace/analysis/cells/following.py` describes the data.

import { INDEX_FUNCTIONS } from "./arithmetic.js";
import { ascending, boxOf, cellsOf, product, range } from "./boxes.js";

export const [STEERS, UPPER_BOUND] = [1, 2];
const MAX_TRIED = 1 << 18; // values of bound indices; past it the whole axis is given, as an upper bound

// A number that is not known is NaN.
function termValue(term, scope) {
  if (!Array.isArray(term)) return term ?? NaN;
  const [name, ...rest] = term;
  if (name === "y" || name === "k") return scope[name][rest[0]];
  const args = rest.map((arg) => termValue(arg, scope));
  if (name === "select") {
    while (args.length > 1 && args[0] === 0) args.splice(0, 2);
    return args.length === 1 || Number.isNaN(args[0]) ? args[0] : args[1];
  }
  if (name === "logical_and" && args.includes(0)) return 0;
  if (args.includes(NaN)) return NaN;
  if (name !== "table") return Number(INDEX_FUNCTIONS[name](...args));
  const [extents, strides, entries] = scope.tables[args.shift()];
  if (args.some((index, axis) => index >= extents[axis])) return NaN;
  return Number(entries[args.reduce((place, index, axis) => place + index * strides[axis], 0)] ?? NaN);
}

const boundIn = (term) => (!Array.isArray(term) ? [] : term[0] === "k" ? [term] : term.flatMap(boundIn));

// An access's axes and guards, in groups that share no bound index. Each group is gone through alone.
function groupsOf(data, [, , axes, guards = []]) {
  let groups = [];
  const join = (term, group) => {
    group.bound = new Map(boundIn(term).map(([, number, size]) => [number, size]));
    const tied = groups.filter((other) => [...other.bound.keys()].some((number) => group.bound.has(number)));
    groups = groups.filter((other) => !tied.includes(other));
    tied.push(group);
    const all = (key) => tied.flatMap((each) => [...each[key]]);
    groups.push({ axes: all("axes"), guards: all("guards"), bound: new Map(all("bound")) });
  };
  for (const number of guards) join(data.terms[number], { axes: [], guards: [data.terms[number]] });
  axes.forEach((number, axis) => {
    const [size, term] = data.terms[number];
    join(term, { axes: [{ axis, size, term }], guards: [] });
  });
  return groups;
}

// The boxes over a group's axes, and whether each of their cells is certainly read.
function boxesOfGroup({ axes, guards, bound }, scope) {
  const tried = product([...bound.values()]);
  if (!guards.length && axes.length === 1 && axes[0].term?.[0] === "k") return [[[range(tried)]], true];
  if (tried > MAX_TRIED) return [[axes.map(({ size }) => range(size))], false];
  const found = new Map();
  let isExact = true;
  for (let place = 0; place < tried; place++) {
    let rest = place;
    for (const [number, size] of bound) [scope.k[number], rest] = [rest % size, Math.floor(rest / size)];
    const holds = guards.map((guard) => termValue(guard, scope));
    const at = axes.map(({ term }) => termValue(term, scope));
    if (holds.includes(0) || at.some((index, n) => index < 0 || index >= axes[n].size)) continue;
    isExact &&= !holds.includes(NaN) && at.every((index, n) => index >= 0 || axes[n].size === 1);
    found.set(at.join(), at);
  }
  const boxes = [...found.values()].map((at) =>
    at.map((index, n) => (index >= 0 ? [index] : range(axes[n].size))),
  );
  const merged = () => [[ascending(boxes.flat(2))]];
  return [axes.length === 1 && boxes.length ? merged() : boxes, isExact];
}

// What one cell of tensor `id` reads, as [operand's id, box, flags]. A box is a list of indices per axis.
function readBy(data, id, cell) {
  const [rule, operands, ...tables] = data.routes[id];
  const scope = { y: cell, k: [], tables: tables.map((number) => data.tables[number]) };
  return data.rules[rule].flatMap((number) => {
    const access = data.accesses[number];
    let [boxes, flags] = [[[]], access[1]];
    access.groups ??= groupsOf(data, access);
    for (const group of access.groups) {
      const [parts, isExact] = boxesOfGroup(group, scope);
      if (!parts.length) return [];
      if (!isExact) flags |= UPPER_BOUND;
      const onAxes = parts.map((part) =>
        Object.fromEntries(group.axes.map(({ axis }, n) => [axis, part[n]])),
      );
      boxes = boxes.flatMap((box) => onAxes.map((part) => Object.assign([...box], part)));
    }
    return boxes.map((box) => [operands[access[0]], box, flags]);
  });
}

// Where `cell` of tensor `start` came from, among the tensors `ends`: the cells whose values flow into it,
// and those that only choose which. Each of the two has its boxes by tensor id.
export function sourcesOf(data, ends, start, cell) {
  const found = [0, STEERS].map(() => ({ boxes: new Map(), inexact: new Set() }));
  const seen = new Set();
  const firstTime = (key) => !seen.has(key) && seen.add(key);
  function reach(id, box, flags) {
    if (!firstTime(`${id}|${flags}|${box.join("|")}`)) return;
    if (ends.includes(id)) {
      const { boxes, inexact } = found[flags & STEERS];
      if (!boxes.has(id)) boxes.set(id, []);
      boxes.get(id).push(box);
      if (flags & UPPER_BOUND) inexact.add(id);
      return;
    }
    for (const at of data.routes[id] ? cellsOf(box) : []) {
      if (!firstTime(`${id}@${flags}|${at}`)) continue;
      for (const [operand, next, own] of readBy(data, id, at)) reach(operand, next, flags | own);
    }
  }
  reach(start, boxOf(cell), 0);
  return found;
}

// Whether the op that made `output` hands its index on one axis straight to an axis of `input`.
export function carries(data, output, outputAxis, input, inputAxis) {
  const [rule, operands] = data.routes[output] ?? [];
  return data.rules[rule]?.some((number) => {
    const [place, , axes] = data.accesses[number];
    return operands[place] === input && String(data.terms[axes[inputAxis]][1]) === `y,${outputAxis}`;
  });
}
