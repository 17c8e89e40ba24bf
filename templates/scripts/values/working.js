// Any cell of a result, worked out in the recorded numbers. `shapetrace/report/views/workings.py` describes recipes.

import { DATA } from "../data.js";
import { computed, REDUCTIONS } from "./arithmetic.js";
import { cellsOf, product, range, subscripted } from "./boxes.js";
import { decimalsAt, magnitude, noiseFloor, numeral, wholeNumeral } from "./numerals.js";
import { tensorWithId } from "./tensor.js";

// How tightly a piece of text binds, as in `shapetrace/analysis/cells/notation.py`.
const BINDING = { SIGNED: 3, SUM: 4, PRODUCT: 6, POWER: 7, ATOM: 8 };
const MAX_TERMS_IN_FULL = 12; // of a longer sum or list, the first two and the last are shown
const MAX_INNER_TERMS = 4; // the same, inside another
const MAX_OPERATIONS = 300_000;

// A number that the formula needs is not in the page, or the script cannot compute with it.
class NotWorkable extends Error {}

const bracketed = ({ text, binding }, least) => (binding >= least ? text : `(${text})`);

function asPiece(text) {
  const isSigned = text.startsWith("−") || text.endsWith("i");
  return { text, binding: isSigned ? BINDING.SIGNED : text.includes("e−") ? BINDING.POWER : BINDING.ATOM };
}

const readsCells = (term) => Array.isArray(term) && (term[0] === "read" || term.some(readsCells));

const usesIndices = (term) => Array.isArray(term) && (term[0] === "index" || term.some(usesIndices));

// The values of a recipe's terms. `at` holds the value of each index.
class Evaluator {
  constructor(inputs) {
    Object.assign(this, { inputs, operations: 0, parts: new Map() });
  }

  value([kind, ...fields], at) {
    if (++this.operations > MAX_OPERATIONS) throw new NotWorkable();
    const value = this[kind](at, ...fields);
    if (value === undefined) throw new NotWorkable();
    return value;
  }

  index(at, number) {
    return at[number];
  }

  constant(_at, _text, _binding, value) {
    return typeof value === "string" ? Number(value) : value;
  }

  affine(at, offset, terms) {
    return terms.reduce((sum, [term, factor]) => sum + this.value(term, at) * factor, offset);
  }

  cellRead(at, place, position) {
    const [tensor, cell] = [
      tensorWithId(this.inputs[place]),
      position.map((term) => Number(this.value(term, at))),
    ];
    if (!tensor?.holds(cell)) throw new NotWorkable();
    return [tensor, cell];
  }

  read(at, ...fields) {
    const [tensor, cell] = this.cellRead(at, ...fields);
    return tensor.value(cell);
  }

  apply(at, name, args, _writing, definition) {
    if (definition) return this.value(definition, at);
    // A guard that fails settles it, before a cell outside its tensor is read.
    if (name === "logical_and") return args.every((arg) => this.value(arg, at));
    const values = args.map((arg) => this.value(arg, at));
    return computed(name, values);
  }

  caseTaken(at, cases, otherwise) {
    return cases.find(([condition]) => this.value(condition, at))?.[1] ?? otherwise;
  }

  select(at, ...fields) {
    return this.value(this.caseTaken(at, ...fields), at);
  }

  // The terms for which `where` holds, each with its indices and its place among all.
  terms(at, over, body, where) {
    if (product(over.map(([, size]) => size)) > MAX_OPERATIONS) throw new NotWorkable();
    return cellsOf(over.map(([, size]) => range(size))).flatMap((indices, place) => {
      const inner = [...at];
      for (const [which, [number]] of over.entries()) inner[number] = indices[which];
      return !where || this.value(where, inner) ? { at: inner, place, value: this.value(body, inner) } : [];
    });
  }

  reduce(at, name, ...fields) {
    const terms = this.terms(at, ...fields);
    if (!terms.length) return { sum: 0, prod: 1, any: false, all: true }[name];
    const value = REDUCTIONS[name.replace(/^arg/, "")](terms.map((term) => term.value));
    return name.startsWith("arg") ? terms.find((term) => term.value === value)?.place : value;
  }

  ranked(at, over, body, isDescending, rank) {
    const sorted = this.terms(at, over, body).sort((a, b) => (isDescending ? -1 : 1) * (a.value - b.value));
    return sorted[this.value(rank, at)].place;
  }

  part(at, name, own, value) {
    const key = `${name} ${own.map((number) => at[number])}`;
    if (!this.parts.has(key)) this.parts.set(key, this.value(value, at));
    return this.parts.get(key);
  }
}

// A recipe's terms as text with the numbers put in. A piece is `{ text, binding }`, and a sum's has a `floor`.
class Writer {
  constructor(evaluator) {
    Object.assign(this, { evaluator, lines: new Map() });
  }

  // `depth` counts the sums around a term. Cells up to `floor` are only rounding noise there, and show as 0.
  piece(term, at, depth = 0, floor = 0) {
    const [kind, ...fields] = term;
    const isPlain = kind === "index" || kind === "affine" || (kind === "reduce" && depth > 1);
    if (isPlain || (!readsCells(term) && usesIndices(term))) {
      return asPiece(numeral(this.evaluator.value(term, at), 1e-12));
    }
    return this[kind]({ term, at, depth, floor }, ...fields);
  }

  constant(_context, text, binding) {
    return { text, binding };
  }

  read({ at, floor }, ...fields) {
    const [tensor, cell] = this.evaluator.cellRead(at, ...fields);
    return asPiece(tensor.isWhole ? wholeNumeral(tensor.value(cell)) : numeral(tensor.value(cell), floor));
  }

  apply({ at, depth, floor }, name, args, [pattern, binding, least]) {
    const isSum = (name === "add" || name === "subtract") && args.every(readsCells);
    const own = isSum
      ? noiseFloor(REDUCTIONS.sum(args.map((arg) => magnitude(this.evaluator.value(arg, at)))))
      : 0;
    const pieces = args.map((arg) =>
      this.piece(arg, at, depth, arg[0] === "read" ? Math.max(floor, own) : floor),
    );
    const spaced = depth ? pattern.replace(" × ", "×") : pattern;
    const text = spaced.replace(/\{(\d+)\}/g, (_, place) => bracketed(pieces[place], least[place]));
    return {
      text,
      binding,
      floor: Math.max(own, ...pieces.map((piece) => (binding === BINDING.SUM && piece.floor) || 0)),
    };
  }

  select({ at, depth, floor }, ...fields) {
    return this.piece(this.evaluator.caseTaken(at, ...fields), at, depth, floor);
  }

  reduce({ term, at, depth, floor }, name, over, body, where) {
    const terms = this.evaluator.terms(at, over, body, where);
    if (!terms.length) return asPiece(numeral(this.evaluator.value(term, at)));
    const sizes = terms.map(({ value }) => magnitude(value));
    const own = name === "sum" || name === "mean" ? noiseFloor(REDUCTIONS.sum(sizes)) : 0;
    // The term that decides a maximum or a minimum is always among those shown.
    const extreme = /max|min/.test(name) && REDUCTIONS[name.slice(-3)](terms.map(({ value }) => value));
    const decisive = terms.findIndex(({ value }) => extreme !== false && value === extreme);
    const pieces = shownOf(terms, depth, decisive, (each, place) =>
      this.piece(body, each.at, depth + 1, sizes[place] <= own ? own : floor),
    );
    return { ...combined(name, pieces, terms.length), floor: own };
  }

  ranked({ at, depth }, over, body, _isDescending, rank, pattern) {
    const terms = this.evaluator.terms(at, over, body);
    const items = shownOf(terms, depth, -1, (each) => this.piece(body, each.at, depth + 1));
    const list = `[${items.map(({ text }) => text).join(", ")}]`;
    return {
      text: pattern.replace("{0}", list).replace("{1}", this.evaluator.value(rank, at)),
      binding: BINDING.ATOM,
    };
  }

  // A named part stands as its value, and the first of each name gets a line of its own.
  part({ term, at }, name, own, value, hasLine) {
    const number = this.evaluator.value(term, at);
    if (!hasLine || this.lines.has(name)) return asPiece(numeral(number, 1e-12));
    this.lines.set(name, "");
    const inner = this.piece(value, at);
    const text = numeral(number, inner.floor);
    const subscripts = own.map((index) => at[index]);
    this.lines.delete(name); // it comes after the parts that it uses
    this.lines.set(name, `${subscripted(name, subscripts)} = ${bracketed(inner, BINDING.SIGNED)} = ${text}`);
    return asPiece(text);
  }
}

// The pieces of a few terms in full, and of many the first two, the last and the `decisive` one.
function shownOf(terms, depth, decisive, pieceOf) {
  const isShort = terms.length <= (depth ? MAX_INNER_TERMS : MAX_TERMS_IN_FULL);
  const isShown = (place) => isShort || [0, 1, terms.length - 1, decisive].includes(place);
  return terms.flatMap((term, place) => {
    if (isShown(place)) return pieceOf(term, place);
    return isShown(place - 1) ? asPiece("…") : [];
  });
}

function combined(name, pieces, count) {
  const joined = (joint, binding) =>
    pieces.length === 1
      ? pieces[0]
      : { text: pieces.map((piece) => bracketed(piece, binding + 1)).join(joint), binding };
  const texts = pieces.map(({ text }) => text);
  switch (name) {
    case "one":
      return pieces[0];
    case "sum":
      return joined(" + ", BINDING.SUM);
    case "mean":
      return {
        text: `${bracketed(joined(" + ", BINDING.SUM), BINDING.PRODUCT)} / ${count}`,
        binding: BINDING.PRODUCT,
      };
    case "prod":
      return joined(" × ", BINDING.PRODUCT);
    case "logsumexp":
      return asPiece(`ln(${texts.map((text) => (text === "…" ? text : `exp(${text})`)).join(" + ")})`);
    default:
      return asPiece(`${name}(${texts.join(", ")})`);
  }
}

// Whether the two are the same to the digits that the grid shows, or to the dtype's own error.
function agrees(value, recorded, result, tolerance) {
  const size = magnitude(recorded);
  const lastDigit = result.isWhole ? 0 : 10 ** -decimalsAt(size, result.decimals);
  const error = magnitude(computed("subtract", [value, recorded]));
  return (
    value === recorded || (Number.isFinite(size) && error <= Math.max(lastDigit / 2, 2 * tolerance * size))
  );
}

// The lines that work out `cell` of the tensor `result`. Null unless they come to the recorded value.
// `labelOf` gives the name of an input that a cell is copied from.
export function workedOut([number, inputs, tolerance], result, cell, label, labelOf) {
  const evaluator = new Evaluator(inputs);
  const [writer, recorded] = [new Writer(evaluator), result.value(cell)];
  let term = DATA.values.recipes[number];
  try {
    if (!term || !agrees(evaluator.value(term, cell), recorded, result, tolerance)) return null;
    while (term[0] === "select") term = evaluator.caseTaken(cell, ...term.slice(1));
    const [source, sourceCell] = term[0] === "read" ? evaluator.cellRead(cell, ...term.slice(1)) : [];
    if (source) for (const index of term[2]) writer.piece(index, cell); // for the lines of its parts
    const piece =
      source && labelOf(source)
        ? asPiece(subscripted(labelOf(source), sourceCell))
        : writer.piece(term, cell);
    const value = result.isWhole
      ? wholeNumeral(recorded)
      : numeral(recorded, result.noise ? Infinity : piece.floor, true);
    const working = /^[−\d.e∞]+$/.test(piece.text) ? [] : [bracketed(piece, BINDING.SIGNED)];
    return [...writer.lines.values(), [subscripted(label, cell), ...working, value].join(" = ")];
  } catch (error) {
    if (error instanceof NotWorkable) return null;
    throw error;
  }
}
