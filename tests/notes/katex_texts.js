// Reads a JSON list of LaTeX formulas, and prints the text that KaTeX sets for each, or its error.
const katex = require(process.argv[2]);

function typeset(latex) {
  const options = { displayMode: true, output: "mathml", strict: (kind) => (kind === "unknownSymbol" ? "ignore" : "error") };
  try {
    const markup = katex.renderToString(latex, options).replace(/<annotation.*<\/annotation>/s, "");
    return { text: markup.replace(/<[^>]*>/g, "") };
  } catch (error) {
    return { error: error.message };
  }
}

console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).map(typeset)));
