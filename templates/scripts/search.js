// The search field and its list of results.

import { formatAddress } from "./address.js";
import { say } from "./data.js";
import { all, make, markOnly } from "./dom.js";
import { carrying, completed } from "./links.js";
import { PAGES } from "./pages.js";
import { scrollToElement } from "./scrolling.js";
import { anchorNear, indexNextPage, searchFor } from "./search-index.js";
import { go } from "./state.js";

const MAX_RESULTS = 40;
const [EXCERPT_LENGTH, LEAD_IN] = [110, 30]; // characters

const searchField = document.getElementById("search");
const resultList = document.getElementById("results");

function excerpt(text, spans) {
  const start = spans[0][1] > EXCERPT_LENGTH ? Math.max(spans[0][0] - LEAD_IN, 0) : 0;
  const end = Math.max(start + EXCERPT_LENGTH, spans[0][1]);
  const parts = [start ? "…" : ""];
  let done = start;
  for (const [from, to] of spans) {
    if (from < done || to > end) continue;
    parts.push(text.slice(done, from), make("mark", {}, text.slice(from, to)));
    done = to;
  }
  return [...parts, text.slice(done, end), end < text.length ? "…" : ""];
}

function resultItem(piece, spans) {
  const address = piece.element
    ? `${piece.page}/${anchorNear(piece)}`
    : formatAddress({ page: piece.page, ...piece.place });
  const place = make("small", {}, PAGES.get(piece.page).dataset.title);
  const link = make("a", { href: `#${address}` }, ...excerpt(piece.text, spans), place);
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (!piece.element) return go(carrying({ page: piece.page, ...piece.place }, piece.place.show));
    go(completed(address, (call) => !call || call.page === piece.page));
    markOnly(document, "found", [piece.element]);
    if (piece.element.isConnected && !piece.element.closest(".step, h1")) scrollToElement(piece.element);
  };
  return make("li", {}, link);
}

function drawResults() {
  resultList.hidden = !searchField.value.trim();
  document.getElementById("tree").hidden = !resultList.hidden;
  markOnly(document, "found", []);
  if (resultList.hidden) return resultList.replaceChildren();
  const { found, spansIn } = searchFor(searchField.value);
  resultList.replaceChildren(
    ...found.slice(0, MAX_RESULTS).map((piece) => resultItem(piece, spansIn(piece.text))),
  );
  resultList.querySelector("a")?.classList.add("active");
  const note = found.length
    ? say("more_matches", { shown: MAX_RESULTS, count: found.length })
    : say("no_matches");
  if (!found.length || found.length > MAX_RESULTS)
    resultList.prepend(make("li", { className: "muted" }, note));
}

function moveInResults(by) {
  const links = all(resultList, "a");
  const next = links.at((links.findIndex((link) => link.matches(".active")) + by) % links.length);
  markOnly(resultList, "active", [next]);
  next?.scrollIntoView({ block: "nearest" });
}

const SEARCH_KEYS = {
  ArrowDown: () => moveInResults(1),
  ArrowUp: () => moveInResults(-1),
  Enter: () => resultList.querySelector(".active")?.click(),
  Escape: () => {
    searchField.value = "";
    searchField.blur();
    drawResults();
  },
};

export function focusSearch() {
  searchField.focus();
  searchField.select();
}

export function listenToSearch() {
  const indexSome = () => indexNextPage() && setTimeout(indexSome);
  searchField.addEventListener("focus", () => setTimeout(indexSome), { once: true });
  searchField.addEventListener("input", drawResults);
  searchField.addEventListener("keydown", (event) => {
    // While an input method composes, these keys are its own. Safari tells so by the key code alone.
    if (event.isComposing || event.keyCode === 229 || !SEARCH_KEYS[event.key]) return;
    event.preventDefault();
    SEARCH_KEYS[event.key]();
  });
}
