// Search over page names, group titles, steps and source lines.
const Search = (() => {
  const MAX_RESULTS = 40;
  const input = document.getElementById("search");
  const results = document.getElementById("results");
  let entries;

  function index() {
    const pages = [...document.querySelectorAll(".page")];
    const entry = (page, anchor, text) => ({
      href: `#${page.dataset.id}${anchor && "/"}${anchor}`, page: page.dataset.id, text: text.trim().replace(/\s+/g, " "),
    });
    const within = (selector, describe) => pages.flatMap((page) => [...page.querySelectorAll(selector)].map((found) => entry(page, ...describe(found))));
    return [
      ...pages.map((page) => entry(page, "", page.dataset.title)),
      ...within("h3[data-anchor^=group]", (title) => [title.dataset.anchor, title.textContent]),
      ...within(".source .line", (line) => [`line-${line.dataset.line}`, [...line.firstChild.children].map((part) => part.textContent).join(" ")]),
      ...within(".step:not([data-at]) header", (header) => [header.parentNode.dataset.anchor, header.textContent]),
      ...within(".calls option, .summary, .why", (text) => ["", text.textContent]),
    ];
  }

  function update() {
    const terms = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    results.hidden = !terms.length;
    document.getElementById("tree").hidden = !results.hidden;
    if (results.hidden) return;
    entries ??= index();
    const found = entries.filter(({ text }) => terms.every((term) => text.toLowerCase().includes(term)));
    const item = ({ href, page, text }) => make("li", {}, make("a", { href }, text.slice(0, 110), make("small", {}, page)));
    results.replaceChildren(...found.slice(0, MAX_RESULTS).map(item));
    if (!found.length) results.append(make("li", { className: "muted" }, DATA.words.no_matches));
  }

  input.addEventListener("input", update);
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape") input.value = "";
    else if (event.key === "Enter") results.querySelector("a")?.click();
    else return;
    input.blur();
    update();
  });
  return { focus: () => input.focus() };
})();
