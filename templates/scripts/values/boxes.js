// Sets of cells. A cell is an index per axis, and a box is an ascending list of indices per axis, never changed.

const MAX_LISTED_CELLS = 1e5;

export const product = (sizes) => sizes.reduce((total, size) => total * size, 1);

export const range = (length) => Array.from({ length }, (_, index) => index);

export const ascending = (indices) => [...new Set(indices)].sort((a, b) => a - b);

export const sizeOf = (box) => product(box.map((indices) => indices.length));

export const totalSize = (boxes) => boxes.reduce((total, box) => total + sizeOf(box), 0);

export const boxOf = (cell) => cell.map((index) => [index]);

export function cellsOf(box) {
  return box.reduce(
    (cells, indices) => cells.flatMap((cell) => indices.map((index) => [...cell, index])),
    [[]],
  );
}

function unionOn(axis, boxes) {
  const first = boxes[0][axis];
  if (boxes.every((box) => box[axis] === first)) return first;
  const union = new Set();
  for (const box of boxes) for (const index of box[axis]) union.add(index);
  return ascending(union);
}

export const hullOf = (boxes) => boxes[0].map((_, axis) => unionOn(axis, boxes));

// Boxes share their lists, so each list is written out once.
const listKeys = new WeakMap();

export function keyOfList(indices) {
  if (indices.length === 1) return indices[0];
  if (!listKeys.has(indices)) {
    const isRun = indices.at(-1) - indices[0] === indices.length - 1;
    listKeys.set(indices, isRun ? `${indices[0]}:${indices.length}` : indices.join());
  }
  return listKeys.get(indices);
}

// Equal for boxes that are the same, on all axes but `ignored`.
export function keyOfBox(box, ignored) {
  let key = "";
  for (let axis = 0; axis < box.length; axis++) if (axis !== ignored) key += `${keyOfList(box[axis])}|`;
  return key;
}

// The same cells in fewer boxes: those that differ on one axis only become one.
export function joined(boxes) {
  if (boxes.length < 2) return boxes;
  let rest = boxes;
  for (let axis = boxes[0].length - 1; axis >= 0 && rest.length > 1; axis--) {
    const alike = Map.groupBy(rest, (box) => keyOfBox(box, axis));
    rest = [...alike.values()].map((same) =>
      same.length === 1 ? same[0] : same[0].with(axis, unionOn(axis, same)),
    );
  }
  if (rest.length < 2) return rest;
  const hull = hullOf(rest);
  return rest.some((box) => sizeOf(box) === sizeOf(hull)) ? [hull] : rest;
}

// Boxes that may overlap, as boxes that do not. Null if there are too many cells to tell.
export function disjoint(boxes) {
  const covers = (box, other) =>
    box.every((indices, axis) => new Set([...indices, ...other[axis]]).size === indices.length);
  const largest = boxes.reduce((best, box) => (sizeOf(box) > sizeOf(best) ? box : best));
  if (boxes.every((box) => box === largest || covers(largest, box))) return [largest];
  if (totalSize(boxes) > MAX_LISTED_CELLS) return null;
  return [...new Map(boxes.flatMap(cellsOf).map((cell) => [cell.join(), cell])).values()].map(boxOf);
}

// Ascending indices on an axis of this size, as Python would subscript them.
export function subscriptOf(indices, size) {
  if (indices.length === 1) return indices[0];
  if (indices.length === size) return ":";
  const [first, last] = [indices[0], indices.at(-1)];
  if (last - first === indices.length - 1) return `${first}:${last + 1}`;
  return `[${indices.length > 4 ? `${first}, ${indices[1]}, …, ${last}` : indices.join(", ")}]`;
}

export const subscripted = (name, subscripts) =>
  subscripts.length ? `${name}[${subscripts.join(", ")}]` : name;
