// The script of a comparison, which has no state.

import { prepareDiagrams } from "./diagrams.js";
import { listenToPrinting } from "./printing.js";

prepareDiagrams(document);
listenToPrinting(() => document);
