// A page's steps: their values, the steppers for calls and iterations, and the selection that ties together a
// step's diagram node, source line and values.
const Steps = (() => {
  const words = DATA.words;
  const bar = document.getElementById("selection");
  const shown = new WeakSet();
  const printed = new WeakMap();
  let selected = null;

  const momentsOf = (step) => DATA.moments[step.closest(".page").dataset.id][step.dataset.step];

  const prose = (pieces) => pieces.map((piece) => (Array.isArray(piece) ? make("code", {}, piece[0]) : piece));

  // A moment holds only the words that differ from those printed in the page.
  function reword(step, moment) {
    const parts = ["header", ".operands", ".sentence", ".cost"].map((part) => step.querySelector(part));
    if (!printed.has(step)) printed.set(step, parts.map((part) => part.cloneNode(true)));
    else parts.forEach((part, place) => part.replaceChildren(...printed.get(step)[place].cloneNode(true).childNodes));
    const [header, operands, sentence, cost] = parts;
    moment.operands?.forEach(([label, shape], place) => {
      operands.querySelectorAll("code")[place]?.replaceChildren(`${label} `, make("span", { className: "axes" }, shape));
    });
    if (moment.sentence) sentence.replaceChildren(...prose(moment.sentence));
    if (moment.cost) cost.replaceChildren(...moment.cost.map((line) => make("span", {}, ...prose(line))));
    if (moment.layer) header.querySelector("code.muted")?.replaceChildren(moment.layer);
    if (moment.page) header.querySelector("a")?.replaceWith(make("a", { href: `#${moment.page}` }, `→ ${moment.page}`));
    if (moment.omitted) sentence.replaceChildren(words.omitted);
    operands.hidden = cost.hidden = Boolean(moment.omitted);
  }

  function draw(step) {
    const call = step.closest(".page").querySelector(".calls select")?.selectedIndex ?? 0;
    const moments = momentsOf(step);
    const moment = moments[call][step.querySelector(".stepper select")?.selectedIndex ?? 0];
    const values = step.querySelector(".values");
    if (moment.panel !== undefined) ShapeValues.mount(values, DATA.values, moment.panel);
    else if (moments[0][0].panel !== undefined) values.replaceChildren(make("p", { className: "muted" }, words.no_values));
    step.querySelector(".working").replaceChildren(...(moment.worked ?? []).map((line) => make("code", {}, line)));
    if (moment !== moments[0][0] || printed.has(step)) reword(step, moment);
    shown.add(step);
  }

  const nearby = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) if (isIntersecting && !shown.has(target)) draw(target);
  }, { rootMargin: "900px" });

  function addArrows(select) {
    const arrow = (text, title, move) => make("button", { textContent: text, title, ariaLabel: title, onclick() {
      select.selectedIndex = (select.selectedIndex + move + select.length) % select.length;
      select.dispatchEvent(new Event("change"));
    } });
    select.closest(".stepper").append(arrow("‹", words.previous, -1), arrow("›", words.next, 1));
  }

  // The steps of one loop go round together.
  function stepTogether(page, select) {
    const count = (each) => each.options[0].textContent.split(" · ")[0];
    for (const other of page.querySelectorAll(".step .stepper select")) {
      if (count(other) !== count(select)) continue;
      other.selectedIndex = select.selectedIndex;
      draw(other.closest(".step"));
    }
  }

  function prepare(page) {
    const steps = [...page.querySelectorAll(".step")];
    for (const step of steps) {
      const iterations = momentsOf(step)[0];
      if (iterations.length > 1) {
        const select = make("select", { onchange: () => stepTogether(page, select) }, ...iterations.map((each) => make("option", {}, each.label)));
        step.querySelector(".values").before(make("p", { className: "stepper" }, make("label", {}, `${words.iteration} `, select)));
        addArrows(select);
      }
      nearby.observe(step);
    }
    const calls = page.querySelector(".calls select");
    if (!calls) return;
    calls.onchange = () => steps.filter((step) => shown.has(step)).forEach(draw);
    addArrows(calls);
  }

  // Values take room once drawn, so those above a target are drawn before the page scrolls to it.
  function drawAll(page, upTo = null) {
    for (const step of page.querySelectorAll(".step")) {
      if (upTo && upTo.compareDocumentPosition(step) & Node.DOCUMENT_POSITION_FOLLOWING) break;
      if (!shown.has(step)) draw(step);
    }
  }

  function clear() {
    document.querySelectorAll(".selected").forEach((element) => element.classList.remove("selected"));
    bar.hidden = true;
    selected = null;
  }

  function select(page, number) {
    clear();
    const step = page.querySelector(`.step[data-step="${number}"]`);
    const parts = [...page.querySelectorAll(`[data-step="${number}"]`)];
    const lines = [...parts.map((part) => part.closest(".line")), page.querySelector(`.source [data-line="${step?.dataset.at}"]`)];
    for (const element of [...parts, ...lines]) element?.classList.add("selected");
    if (!step) return;
    selected = Number(number);
    const link = (text, anchor) => make("a", { href: `#${page.dataset.id}/${anchor}` }, text);
    bar.replaceChildren(
      make("code", {}, step.querySelector("header button").textContent),
      link(words.show_diagram, `node-${number}`),
      step.dataset.at ? link(words.show_source, `line-${step.dataset.at}`) : "",
      link(words.show_values, `step-${number}`),
      step.querySelector("header a")?.cloneNode(true) ?? "",
      make("button", { textContent: "×", ariaLabel: words.close, onclick: clear }),
    );
    bar.hidden = false;
  }

  return { prepare, drawAll, select, clear, selected: () => selected };
})();
