// Which input cells an output cell came from, looked up in the rules that Python wrote.

// The twin of `Rule.indices` in shapetrace/analysis/cells/links.py.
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
