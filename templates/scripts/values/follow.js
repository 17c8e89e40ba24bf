// Which cells a cell came from. `shapetrace/analysis/cells/following.py` describes the routes through single
// ops, and `shapetrace/analysis/mixing/ways.py` what joins them across calls.

import { INDEX_FUNCTIONS } from "./arithmetic.js";
import { boxOf, hullOf, joined, product, range } from "./boxes.js";

export const [STEERS, UPPER_BOUND] = [1, 2];
const MAX_TRIED = 1 << 18; // values of indices; past it the whole axis is given, as an upper bound
const MAX_BOXES = 128; // of a tensor on the way; past it the box around them all is followed, as an upper bound

// A number that is not known is NaN.
function termValue(term, scope) {
  if (!Array.isArray(term)) return term ?? NaN;
  if (term[0] === "y" || term[0] === "k") return scope[term[0]][term[1]];
  const [name] = term;
  const args = term.slice(1).map((arg) => termValue(arg, scope));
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

const isIndex = (term) => term?.[0] === "y" || term?.[0] === "k";

const indicesIn = (term) => (!Array.isArray(term) ? [] : isIndex(term) ? [term] : term.flatMap(indicesIn));

// An access's axes and guards, in groups that share no index that varies. Each group is gone through alone.
function groupsOf(data, [, , axes, guards = []], box) {
  let groups = [];
  const join = (term, group) => {
    const varying = indicesIn(term).filter(([kind, number]) => kind === "k" || box[number].length > 1);
    group.indices = new Map(varying.map((index) => [String(index), index]));
    const tied = groups.filter((other) => [...other.indices.keys()].some((key) => group.indices.has(key)));
    groups = groups.filter((other) => !tied.includes(other));
    tied.push(group);
    const all = (key) => tied.flatMap((each) => [...each[key]]);
    groups.push({ axes: all("axes"), guards: all("guards"), indices: new Map(all("indices")) });
  };
  for (const number of guards) join(data.terms[number], { axes: [], guards: [data.terms[number]] });
  axes.forEach((number, axis) => {
    const [size, term] = data.terms[number];
    join(term, { axes: [{ axis, size, term }], guards: [] });
  });
  return groups;
}

// The boxes over a group's axes, and whether each of their cells is certainly read.
function boxesOfGroup({ axes, guards, indices }, box, scope) {
  const valuesOf = ([kind, number, size]) => (kind === "y" ? box[number] : range(size));
  if (!guards.length && axes.length === 1 && isIndex(axes[0].term)) {
    const inside = valuesOf(axes[0].term).filter((index) => index < axes[0].size);
    return [inside.length ? [[inside]] : [], true];
  }
  const varying = [...indices.values()].map((index) => [scope[index[0]], index[1], valuesOf(index)]);
  const tried = product(varying.map(([, , values]) => values.length));
  if (tried > MAX_TRIED) return [[axes.map(({ size }) => range(size))], false];
  const found = new Map();
  let isExact = true;
  for (let place = 0; place < tried; place++) {
    let rest = place;
    for (const [own, number, values] of varying) {
      own[number] = values[rest % values.length];
      rest = Math.floor(rest / values.length);
    }
    const holds = guards.map((guard) => termValue(guard, scope));
    const at = axes.map(({ term }) => termValue(term, scope));
    if (holds.includes(0) || at.some((index, n) => index < 0 || index >= axes[n].size)) continue;
    isExact &&= !holds.includes(NaN) && at.every((index, n) => index >= 0 || axes[n].size === 1);
    found.set(at.length === 1 ? at[0] : at.join(), at);
  }
  const boxAt = (at) => at.map((index, n) => (index >= 0 ? [index] : range(axes[n].size)));
  return [joined([...found.values()].map(boxAt)), isExact];
}

// What the cells in a box of a result read, as [operand's place, box, flags].
function placesRead(data, rule, tables, box) {
  const scope = {
    y: box.map(([first]) => first),
    k: [],
    tables: tables.map((number) => data.tables[number]),
  };
  return data.rules[rule].flatMap((number) => {
    const access = data.accesses[number];
    let [boxes, flags] = [[[]], access[1]];
    for (const group of groupsOf(data, access, box)) {
      const [parts, isExact] = boxesOfGroup(group, box, scope);
      if (!parts.length) return [];
      if (!isExact) flags |= UPPER_BOUND;
      const onAxes = parts.map((part) =>
        Object.fromEntries(group.axes.map(({ axis }, n) => [axis, part[n]])),
      );
      boxes = boxes.flatMap((each) => onAxes.map((part) => Object.assign([...each], part)));
    }
    return boxes.map((each) => [access[0], each, flags]);
  });
}

// The same along a route, with the operands' ids. Layers repeat, so what was found is kept in `known`.
function readBy(data, [rule, operands, ...tables], box, known = new Map()) {
  const key = `${rule}|${tables}|${box.join("|")}`;
  if (!known.has(key)) known.set(key, placesRead(data, rule, tables, box));
  return known.get(key).map(([place, each, flags]) => [operands[place], each, flags]);
}

// Goes back from `starts`, which are [id, box, flags], latest tensor first, so that each is read once.
// `rankOf` is undefined for a tensor that has no sources, and `read(id, box)` gives those of any other.
function walk(starts, ends, rankOf, read) {
  const found = [0, STEERS].map(() => ({ boxes: new Map(), inexact: new Set() }));
  const [waiting, earliest] = [new Map(), Math.min(...ends)];
  const reach = (id, box, flags) => {
    const isEnd = ends.includes(id);
    if (!isEnd && (rankOf(id) === undefined || (id >= 0 && id < earliest))) return;
    const { boxes, inexact } = found[flags & STEERS];
    if (!isEnd) waiting.set(id, rankOf(id));
    if (!boxes.has(id)) boxes.set(id, []);
    boxes.get(id).push(box);
    if (flags & UPPER_BOUND) inexact.add(id);
  };
  for (const start of starts) reach(...start);
  while (waiting.size) {
    const [id] = [...waiting].reduce((latest, each) => (each[1] > latest[1] ? each : latest));
    waiting.delete(id);
    for (const [steers, { boxes, inexact }] of found.entries()) {
      const all = joined(boxes.get(id) ?? []);
      const flags = steers | (inexact.delete(id) | (all.length > MAX_BOXES) ? UPPER_BOUND : 0);
      boxes.delete(id);
      for (const box of all.length > MAX_BOXES ? [hullOf(all)] : all) {
        for (const [operand, next, own] of read(id, box)) reach(operand, next, flags | own);
      }
    }
  }
  for (const { boxes } of found) for (const [id, all] of boxes) boxes.set(id, joined(all));
  return found;
}

// Where `cell` of tensor `start` came from, among the tensors `ends`: the cells whose values flow into it,
// and those that only choose which. Each of the two has its boxes by tensor id.
export function sourcesOf(data, ends, start, cell) {
  const rankOf = (id) => (data.routes[id] ? id : undefined);
  return walk([[start, boxOf(cell), 0]], ends, rankOf, (id, box) => readBy(data, data.routes[id], box));
}

// The same at any depth: through writes, through Python and through code that cannot be seen inside.
export function sourcesAcross(data, ends, start, cell) {
  const { ways } = data;
  ways.ranks ??= new Map(ways.order.map((id, rank) => [id, rank]));
  const allOf = (ids, flags) =>
    ids.map((id) => [id, (ways.shapes[id] ?? []).map(range), flags | UPPER_BOUND]);
  const known = new Map();
  function read(id, box) {
    const [route, [whole, steering]] = [ways.instead[id] ?? data.routes[id], ways.others[id] ?? [[], []]];
    const bound = ways.bounded.includes(id) ? UPPER_BOUND : 0;
    const cells = route ? readBy(data, route, box, known) : [];
    const marked = cells.map(([operand, each, flags]) => [operand, each, flags | bound]);
    return [...marked, ...allOf(whole, 0), ...allOf(steering, STEERS)];
  }
  const conditions = allOf(ways.outputs.includes(start) ? ways.choosers : [], STEERS);
  return walk([[start, boxOf(cell), 0], ...conditions], ends, (id) => ways.ranks.get(id), read);
}

// Whether the op that made `output` hands its index on one axis straight to an axis of `input`.
export function carries(data, output, outputAxis, input, inputAxis) {
  const [rule, operands] = data.routes[output] ?? [];
  return data.rules[rule]?.some((number) => {
    const [place, , axes] = data.accesses[number];
    return operands[place] === input && String(data.terms[axes[inputAxis]][1]) === `y,${outputAxis}`;
  });
}
