// The script of an index. Its table sorts by any column, and keeps that order through Back and a reload.

import { prepareDiagrams } from "./diagrams.js";
import { all } from "./dom.js";
import { listenToPrinting } from "./printing.js";

const headings = all(document, "#models th");
const rows = all(document, "#models tbody tr");
const collator = new Intl.Collator(document.documentElement.lang, { numeric: true });

// Rows with no value come last in both directions, and equal ones stay in the order of their names.
function sortBy(column, sign) {
  const orderOf = (row) => row.cells[column].dataset.order;
  const known = rows.filter(orderOf).sort((a, b) => sign * collator.compare(orderOf(a), orderOf(b)));
  rows[0].parentNode.append(...known, ...rows.filter((row) => !orderOf(row)));
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

headings.forEach((heading, column) => {
  heading.firstElementChild.onclick = () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    sortBy(column, sign);
    history.replaceState({ column, sign }, "");
  };
});
if (headings[history.state?.column]) sortBy(history.state.column, history.state.sign);
prepareDiagrams(document);
listenToPrinting(() => document);
