// The script of a comparison, which has no state.

import { prepareDiagrams } from "./diagrams.js";

prepareDiagrams(document);
