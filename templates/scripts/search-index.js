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
  ".tools, .copy, .stepper, .values, .working, .plots, .operands > [hidden], .crumbs, .whereabouts, .backward-drawings, footer, annotation";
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

const plainText = (prose = []) => prose.flat().join("");

// What a step says in one call and iteration, beyond what the page prints, as `[text, show]`.
function textsOfMoment({ label, layer, sentence, worked = [], gradients }) {
  const { notes = [], panel } = gradients ?? {};
  const { before = [], weights = [], after = [] } = DATA.gradients?.panels[panel] ?? {};
  const remarks = [...after, ...weights, ...before].map(([name, id]) => {
    const { remark, absent } = DATA.gradients.tensors[id];
    return `${name} ${remark ?? absent}`;
  });
  return [
    ...[label, layer, plainText(sentence), worked[0]].map((text) => [text, ""]),
    ...[...notes.map((note) => plainText(DATA.gradients.notes[note])), ...remarks].map((text) => [
      text,
      "gradients",
    ]),
  ];
}

// What the scripts draw for one choice or another. Such a piece has the `place` that shows it, and no element.
function piecesDrawnLater(page) {
  const { calls = [], choices, loops, loopOfStep } = DATA.pages[page] ?? {};
  const pieces = calls.map(([, , text], call) => ({ page, text, place: { call }, rank: PIECES.length - 2 }));
  const add = (text, place) => text && pieces.push({ page, text, place, rank: PIECES.length });
  for (const [call, plots] of Object.entries(DATA.plots.pages[page] ?? {})) {
    for (const [number] of plots)
      add(DATA.plots.plots[number].caption, { anchor: "plots", call: Number(call) });
  }
  for (const [step, byCall] of Object.entries(DATA.moments[page] ?? {})) {
    const loop = loopOfStep[step];
    byCall.forEach((moments, call) => {
      moments.forEach((moment, round) => {
        const place = {
          step: Number(step),
          call: choices[call],
          loops: loop ? { [loop]: loops[loop].choices[round] } : {},
        };
        for (const [text, show] of textsOfMoment(moment)) add(text, { ...place, show });
      });
    });
  }
  return pieces;
}

// Returns whether any pages are left, so that a large report can be indexed between keystrokes.
export function indexNextPage() {
  const next = [...PAGES][piecesByPage.size];
  if (next) piecesByPage.set(next[0], [...piecesOn(next[1], next[0]), ...piecesDrawnLater(next[0])]);
  return piecesByPage.size < PAGES.size;
}

// The step, the line or else the section that a piece stands in.
export function anchorNear({ page, element }) {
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
  const pieces = [...piecesByPage.values()].flat();
  const [patterns, seen] = [patternsOf(query), new Set()];
  const phrase = query.trim().toLowerCase();
  const found = pieces.filter(({ page, text }) => {
    if (!patterns.every((pattern) => text.search(pattern) >= 0)) return false;
    const key = `${functionOf(page)} ${text}`;
    return !seen.has(key) && seen.add(key);
  });
  const order = ({ text, rank }) =>
    rank + (patterns.length > 1 && !text.toLowerCase().includes(phrase)) * (PIECES.length + 1);
  const spansIn = (text) =>
    patterns
      .flatMap((pattern) =>
        [...text.matchAll(pattern)].map((match) => [match.index, match.index + match[0].length]),
      )
      .sort((a, b) => a[0] - b[0]);
  return { found: found.sort((a, b) => order(a) - order(b)), spansIn };
}
