// Which cells a cell came from. `shapetrace/analysis/cells/following.py` describes the routes through single
// ops, and `shapetrace/analysis/mixing/ways.py` what joins them across calls.

import { kept, remembering } from "../dom.js";
import { ascending, boxOf, hullOf, joined, keyOfBox, keyOfList, range } from "./boxes.js";
import { distinct, indicesIn, isIndex, isSameIndex, Trials } from "./terms.js";

export const [STEERS, UPPER_BOUND] = [1, 2];
const MAX_TRIED = 1 << 18; // values of indices; past it the whole axis is given, as an upper bound
const MAX_BOXES = 128; // of a tensor on the way; past it the box around them all is followed, as an upper bound

const wholeAxis = remembering(range);

// An access's axes and guards, in groups that share no index that varies. Each group is gone through alone.
function groupsOf(data, [, , axes, guards = []], box) {
  let groups = [];
  const varies = (index) => index[0] === "k" || box[index[1]].length > 1;
  const join = (group) => {
    const isShared = (index) => varies(index) && group.indices.some((own) => isSameIndex(own, index));
    const tied = groups.filter((other) => other.indices.some(isShared));
    if (!tied.length) return groups.push(group);
    groups = groups.filter((other) => !tied.includes(other));
    const all = (key) => [...tied, group].flatMap((each) => each[key]);
    groups.push({ axes: all("axes"), guards: all("guards"), indices: distinct(all("indices")) });
  };
  for (const number of guards) {
    join({ axes: [], guards: [data.terms[number]], indices: indicesIn(data.terms[number]) });
  }
  axes.forEach((number, axis) => {
    const [size, term] = data.terms[number];
    join({ axes: [{ axis, size, term }], guards: [], indices: indicesIn(term) });
  });
  return groups;
}

// The cells of those trials that pass the guards and lie inside the axes, as lines along the last axis.
// The loops count, since iterators are slow until the browser has compiled them.
function linesOf(axes, at, holds, count) {
  const lines = new Map();
  const last = at.at(-1);
  let isExact = true;
  for (let trial = 0; trial < count; trial++) {
    let isRead = true;
    let isCertain = true;
    let key = 0;
    for (let n = 0; n < holds.length; n++) {
      isRead &&= holds[n][trial] !== 0;
      isCertain &&= !Number.isNaN(holds[n][trial]);
    }
    for (let n = 0; n < at.length; n++) {
      const index = at[n][trial];
      isRead &&= !(index < 0 || index >= axes[n].size);
      isCertain &&= index >= 0 || axes[n].size === 1;
      if (n < at.length - 1) key = key * (axes[n].size + 1) + (index + 1 || 0);
    }
    if (!isRead) continue;
    isExact &&= isCertain;
    if (!lines.has(key)) lines.set(key, { trial, along: new Set() });
    lines.get(key).along.add(last?.[trial]);
  }
  const boxOfLine = ({ trial, along }) =>
    at.map((column, n) => {
      const indices = n === at.length - 1 ? ascending(along) : [column[trial]];
      return indices.includes(NaN) ? wholeAxis(axes[n].size) : indices;
    });
  return [[...lines.values()].map(boxOfLine), isExact];
}

// The boxes over a group's axes, and whether each of their cells is certainly read.
function boxesOfGroup({ axes, guards, indices }, box, tables) {
  const valuesOf = ([kind, number, size]) => (kind === "y" ? box[number] : wholeAxis(size));
  if (!guards.length && axes.length === 1 && isIndex(axes[0].term)) {
    const values = valuesOf(axes[0].term);
    const inside = values.at(-1) < axes[0].size ? values : values.filter((index) => index < axes[0].size);
    return [inside.length ? [[inside]] : [], true];
  }
  const trials = new Trials(indices, valuesOf, tables);
  if (trials.count > MAX_TRIED) return [[axes.map(({ size }) => wholeAxis(size))], false];
  const [at, holds] = [axes.map(({ term }) => trials.of(term)), guards.map((guard) => trials.of(guard))];
  const [lines, isExact] = linesOf(axes, at, holds, trials.count);
  return [joined(lines), isExact];
}

// What the cells in a box of a result read, as [operand's place, box, flags].
function placesRead(data, rule, tables, box, known) {
  const ownTables = tables.map((number) => data.tables[number]);
  const varying = box.map((indices) => (indices.length > 1 ? 1 : 0)).join("");
  return data.rules[rule].flatMap((number) => {
    const access = data.accesses[number];
    let [boxes, flags] = [[[]], access[1]];
    for (const group of kept(known, `access ${number}|${varying}`, () => groupsOf(data, access, box))) {
      const read = group.indices.map((index) => (index[0] === "y" ? keyOfList(box[index[1]]) : ""));
      const key = `${tables}|${read.join("|")}`;
      group.known ??= new Map();
      const [parts, isExact] = kept(group.known, key, () => boxesOfGroup(group, box, ownTables));
      if (!parts.length) return [];
      if (!isExact) flags |= UPPER_BOUND;
      const filled = (each, part) => {
        for (let n = 0; n < part.length; n++) each[group.axes[n].axis] = part[n];
        return each;
      };
      if (parts.length === 1) for (const each of boxes) filled(each, parts[0]);
      else boxes = boxes.flatMap((each) => parts.map((part) => filled([...each], part)));
    }
    return boxes.map((each) => [access[0], each, flags]);
  });
}

// The same along a route, with the operands' ids. Layers repeat, and a tensor's boxes are alike on most axes, so
// what was found is kept in `known`.
function readBy(data, [rule, operands, ...tables], box, known) {
  const key = `${rule}|${tables}|${keyOfBox(box)}`;
  const places = kept(known, key, () => placesRead(data, rule, tables, box, known));
  return places.map(([place, each, flags]) => [operands[place], each, flags]);
}

// Goes back from `starts`, which are [id, box, flags], latest tensor first, so that each is read once.
// `rankOf` is undefined for a tensor that has no sources, and `read(id, box)` gives those of any other.
function walk(starts, ends, rankOf, read) {
  const found = [0, STEERS].map(() => ({ boxes: new Map(), inexact: new Set() }));
  const [waiting, earliest] = [new Map(), Math.min(...ends)];
  let latest = -Infinity; // no waiting tensor has a higher rank
  const reach = (id, box, flags) => {
    const isEnd = ends.includes(id);
    if (!isEnd && (rankOf(id) === undefined || (id >= 0 && id < earliest))) return;
    const { boxes, inexact } = found[flags & STEERS];
    if (!isEnd) {
      waiting.set(rankOf(id), id);
      latest = Math.max(latest, rankOf(id));
    }
    if (!boxes.has(id)) boxes.set(id, []);
    boxes.get(id).push(box);
    if (flags & UPPER_BOUND) inexact.add(id);
  };
  for (const start of starts) reach(...start);
  while (waiting.size) {
    while (!waiting.has(latest)) latest--;
    const id = waiting.get(latest);
    waiting.delete(latest);
    for (const steers of [0, STEERS]) {
      const { boxes, inexact } = found[steers];
      if (!boxes.has(id)) continue;
      const all = joined(boxes.get(id));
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
  const known = new Map();
  const read = (id, box) => readBy(data, data.routes[id], box, known);
  return walk([[start, boxOf(cell), 0]], ends, rankOf, read);
}

// The same at any depth: through writes, through Python and through code that cannot be seen inside.
export function sourcesAcross(data, ends, start, cell) {
  const { ways } = data;
  ways.ranks ??= new Map(ways.order.map((id, rank) => [id, rank]));
  const allOf = (ids, flags) =>
    ids.map((id) => [id, (ways.shapes[id] ?? []).map(wholeAxis), flags | UPPER_BOUND]);
  const [known, bounded] = [new Map(), new Set(ways.bounded)];
  function read(id, box) {
    const [route, [whole, steering]] = [ways.instead[id] ?? data.routes[id], ways.others[id] ?? [[], []]];
    const bound = bounded.has(id) ? UPPER_BOUND : 0;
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
