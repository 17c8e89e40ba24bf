// All the text that the pages show, and which of it best matches a query.

import { DATA } from "./data.js";
import { all } from "./dom.js";
import { functionOf, PAGES } from "./pages.js";

// The pieces that a page is cut into, best first. Text belongs to the innermost piece around it.
const PIECES = [
  "h1",
  "h2, h3, h4",
  ".line > div > code",
  ".step header",
  ".line .note, .operands > code",
  "[data-latex], p, li, tr, dt, dd, pre, summary, .remark, .chain > div, .settings code",
  ".diagram .box, .diagram .frame",
];
const NOT_CONTENT =
  ".tools, .copy, .stepper, .values, .working, .operands > [hidden], .crumbs, .whereabouts, .backward-drawings, footer, annotation";
const SPACED = "td, th, text, b, button, .step header > *, .line .note > *";

const piecesByPage = new Map();

// Capitals and the spaces around punctuation do not count: `(2,1,8)` finds `(2, 1, 8)`.
function patternsOf(query) {
  const terms = query
    .trim()
    .replace(/\s*([,，=])\s*/g, "$1")
    .replace(/([([])\s+|\s+([)\]])/g, "$1$2")
    .split(/\s+/);
  const escaped = (term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/[,，]/g, "[,，] ?");
  return terms
    .filter(Boolean)
    .map((term) => new RegExp(escaped(term).replaceAll("=", " ?= ?").replace(/[-−]/g, "[-−]"), "gi"));
}

function piecesOn(page, id) {
  const [texts, selector] = [new Map(), PIECES.join()];
  const visit = (element, piece) => {
    if (element.matches(NOT_CONTENT)) return;
    const own = element.matches(selector) ? element : piece;
    const append = (text) => own && texts.set(own, (texts.get(own) ?? "") + text);
    const space = element.matches(SPACED) ? " " : "";
    append(space);
    for (const child of element.childNodes) {
      if (child.nodeType === Node.TEXT_NODE) append(child.data);
      else if (child.nodeType === Node.ELEMENT_NODE) visit(child, own);
    }
    append(space);
  };
  visit(page, null);
  return [...texts].map(([element, text]) => ({
    page: id,
    element,
    text: text.replace(/\s+/g, " ").trim(),
    rank: PIECES.findIndex((kind) => element.matches(kind)),
  }));
}

function callPaths() {
  return Object.entries(DATA.pages).flatMap(([page, { calls }]) =>
    calls.map(([, , text], call) => ({ page, call, text, rank: PIECES.length - 2 })),
  );
}

// Returns whether any pages are left, so that a large report can be indexed between keystrokes.
export function indexNextPage() {
  const next = [...PAGES][piecesByPage.size];
  if (next) piecesByPage.set(next[0], piecesOn(next[1], next[0]));
  return piecesByPage.size < PAGES.size;
}

// The step, the line or else the section that a piece stands in.
export function anchorNear({ page, element }) {
  if (!element) return "";
  const [part, line] = [element.closest("[data-step]"), element.closest(".source .line")];
  if (line) return `line-${line.dataset.line}${part ? `?step=${part.dataset.step}` : ""}`;
  if (part) return `${part.matches(".step") ? "step" : "node"}-${part.dataset.step}`;
  const isBefore = (heading) =>
    !(heading.compareDocumentPosition(element) & Node.DOCUMENT_POSITION_PRECEDING);
  return all(PAGES.get(page), "[data-anchor]:not(.step)").findLast(isBefore)?.dataset.anchor ?? "";
}

// The pieces that hold every term, each with the `spans` of text that matched. Variants' repeats are left out.
export function searchFor(query) {
  while (indexNextPage());
  const pieces = [...piecesByPage.values(), callPaths()].flat();
  const [patterns, seen] = [patternsOf(query), new Set()];
  const phrase = query.trim().toLowerCase();
  const found = pieces.filter(({ page, text }) => {
    if (!patterns.every((pattern) => text.search(pattern) >= 0)) return false;
    const key = `${functionOf(page)} ${text}`;
    return !seen.has(key) && seen.add(key);
  });
  const order = ({ text, rank }) =>
    rank + (patterns.length > 1 && !text.toLowerCase().includes(phrase)) * PIECES.length;
  const spansIn = (text) =>
    patterns
      .flatMap((pattern) =>
        [...text.matchAll(pattern)].map((match) => [match.index, match.index + match[0].length]),
      )
      .sort((a, b) => a[0] - b[0]);
  return { found: found.sort((a, b) => order(a) - order(b)), spansIn };
}
