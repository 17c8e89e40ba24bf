// The script of a comparison, which has no state.

import { prepareDiagrams } from "./diagrams.js";
import { all } from "./dom.js";
import { listenToPrinting } from "./printing.js";

prepareDiagrams(document);
// A diagram that has to pan opens at its first difference.
for (const viewport of all(document, ".viewport")) {
  const mark = viewport.querySelector(".box:is(.added, .removed, .changed)")?.getBoundingClientRect();
  const frame = viewport.getBoundingClientRect();
  if (mark) viewport.scrollLeft += (mark.left + mark.right - frame.left - frame.right) / 2;
}
listenToPrinting(() => document);
