// Pages, deep links (#page/anchor), the Back button and the keyboard.
(() => {
  const pages = new Map([...document.querySelectorAll(".page")].map((page) => [page.dataset.id, page]));
  const prepared = new Set();
  const menu = document.getElementById("menu");
  const title = document.title;
  let current = pages.get("overview");

  function openMenu(open) {
    document.body.classList.toggle("menu-open", open);
    menu.ariaExpanded = open;
  }

  function targetOf(page, anchor) {
    const [, kind, number] = anchor.match(/^(node|line|step)-(\d+)$/) ?? [];
    if (kind === "line") {
      const line = page.querySelector(`.source [data-line="${number}"]`);
      const steps = [...page.querySelectorAll(`.step[data-at="${number}"]`)].map((step) => Number(step.dataset.step));
      if (!steps.includes(Steps.selected())) Steps.select(page, steps.at(-1));
      line?.classList.add("selected");
      line?.closest("details")?.setAttribute("open", "");
      return line;
    }
    if (kind) Steps.select(page, number);
    return kind === "node" ? page.querySelector(`.box[data-step="${number}"]`)
      : [...page.querySelectorAll("[data-anchor]")].find((element) => element.dataset.anchor === anchor);
  }

  function show(hash, scrollTo) {
    const [id, anchor = ""] = new URLSearchParams(`to=${hash.slice(1)}`).get("to").split("/");
    const page = pages.get(id) ?? pages.get(document.body.dataset.start);
    if (page !== current) Steps.clear();
    current.hidden = true;
    current = page;
    page.hidden = false;
    document.title = `${page.dataset.title} · ${title}`;
    openMenu(false);
    if (!prepared.has(page)) {
      prepared.add(page);
      page.querySelectorAll(".diagram").forEach(Diagrams.prepare);
      Steps.prepare(page);
    }
    for (const link of document.querySelectorAll("#tree a")) {
      link.ariaCurrent = link.getAttribute("href") === `#${page.dataset.id}` ? "page" : null;
    }
    const target = targetOf(page, anchor);
    if (target) Steps.drawAll(page, target);
    if (scrollTo !== undefined) scroll(0, scrollTo);
    else if (target) target.scrollIntoView({ block: /^(node|line)/.test(anchor) ? "center" : "start", inline: "nearest" });
    else scroll(0, 0);
  }

  // A notebook shows the report in a frame with no address of its own, and so with no history.
  const hasHistory = location.protocol !== "about:";

  function go(hash) {
    if (hasHistory) {
      history.replaceState({ top: scrollY }, "");
      if (decodeURI(location.hash) !== hash) history.pushState(null, "", hash);
    }
    show(hash);
  }

  function activate(target, isRepeat) {
    const link = target.closest('a[href^="#"]');
    const box = target.closest(".box");
    const step = target.closest("[data-step]") ?? target.closest(".source .line")?.querySelector(".note:last-of-type");
    if (link) go(link.getAttribute("href"));
    else if (box?.dataset.group) go(`#${current.dataset.id}/group-${box.dataset.group}`);
    else if (box?.dataset.page && (!step || isRepeat)) go(`#${box.dataset.page}`);
    else if (step) Steps.select(current, step.dataset.step);
    return Boolean(link);
  }

  function moveStep(by) {
    const numbers = [...current.querySelectorAll(".step")].map((step) => Number(step.dataset.step));
    const next = numbers[numbers.indexOf(Steps.selected()) + by];
    if (next) show(`#${current.dataset.id}/step-${next}`);
  }

  function movePage(by) {
    const ids = [...pages.keys()];
    const next = ids[ids.indexOf(current.dataset.id) + by];
    if (next) go(`#${next}`);
  }

  const keys = {
    "/": () => { openMenu(true); Search.focus(); },
    "[": () => movePage(-1),
    "]": () => movePage(1),
    j: () => moveStep(1),
    k: () => moveStep(-1),
    u: () => current.querySelector(".crumbs a:last-of-type")?.click(),
    t: Theme.toggle,
    Escape: () => { Steps.clear(); openMenu(false); },
  };

  addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (activate(event.target, event.target.closest(".box.selected"))) event.preventDefault();
  });
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea")) return;
    if (event.target.matches(".box") && ["Enter", " "].includes(event.key)) activate(event.target, event.target.matches(".selected"));
    else if (keys[event.key]) keys[event.key]();
    else return;
    event.preventDefault();
  });
  addEventListener("popstate", (event) => show(location.hash, event.state?.top));
  addEventListener("beforeprint", () => Steps.drawAll(current));
  menu.onclick = () => openMenu(menu.ariaExpanded !== "true");
  document.getElementById("theme").onclick = Theme.toggle;
  if (hasHistory) history.scrollRestoration = "manual";
  show(location.hash);
})();
