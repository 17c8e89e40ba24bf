// Zooming, panning, saving and copying diagrams.
const DATA = JSON.parse(document.getElementById("data").textContent);

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const Diagrams = (() => {
  const words = DATA.words;
  // The smallest text in a diagram is 12 px, and does not open below 11. A phone shows the whole diagram
  // instead, since a slice of one says nothing.
  const SMALLEST_OPENING_SCALE = innerWidth > 860 ? 0.92 : 0;

  function save(name, markup) {
    const href = URL.createObjectURL(new Blob([markup], { type: "image/svg+xml" }));
    make("a", { href, download: `${name}.svg` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 1000);
  }

  // navigator.clipboard is missing or refused on file: pages and in frames.
  function copy(text, button) {
    const area = make("textarea", { value: text });
    button.after(area);
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    button.focus();
    if (!copied) return;
    button.textContent = words.copied;
    setTimeout(() => { button.textContent = words.copy_mermaid; }, 1200);
  }

  function enablePanning(viewport) {
    let dragged = false;
    viewport.addEventListener("pointerdown", () => { dragged = false; });
    viewport.addEventListener("pointermove", (event) => {
      if (event.pointerType !== "mouse" || event.buttons !== 1) return;
      dragged ||= Math.abs(event.movementX) + Math.abs(event.movementY) > 2;
      viewport.scrollLeft -= event.movementX;
      if (viewport.scrollHeight > viewport.clientHeight) viewport.scrollTop -= event.movementY;
    });
    viewport.addEventListener("click", (event) => dragged && event.stopPropagation(), true);
  }

  function prepare(figure) {
    const viewport = figure.querySelector(".viewport");
    const svg = viewport.firstElementChild;
    const markup = new XMLSerializer().serializeToString(svg);
    const width = svg.viewBox.baseVal.width;
    const centre = (fraction) => { viewport.scrollLeft = fraction * viewport.scrollWidth - viewport.clientWidth / 2; };
    const resize = (pixels) => {
      const fraction = (viewport.scrollLeft + viewport.clientWidth / 2) / viewport.scrollWidth;
      svg.style.minWidth = svg.style.width = `${Math.min(Math.max(pixels, 120), 4 * width)}px`;
      centre(fraction);
    };
    const zoom = (factor) => resize(svg.getBoundingClientRect().width * factor);
    const button = (text, title, onclick) => make("button", { textContent: text, title, ariaLabel: title, onclick });

    svg.style.minWidth = `${Math.ceil(width * SMALLEST_OPENING_SCALE)}px`;
    centre(0.5);
    figure.prepend(make("div", { className: "tools" },
      button("−", words.zoom_out, () => zoom(0.8)),
      button("+", words.zoom_in, () => zoom(1.25)),
      button(words.zoom_fit, words.zoom_fit, () => resize(Math.min(width, viewport.clientWidth))),
      button(words.save_svg, words.save_svg, () => save(figure.dataset.name, markup)),
      button(words.copy_mermaid, words.copy_mermaid, (event) => copy(figure.dataset.mermaid, event.target)),
    ));
    viewport.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoom(event.deltaY < 0 ? 1.1 : 0.9);
    }, { passive: false });
    enablePanning(viewport);
    for (const box of svg.querySelectorAll("[data-step], [data-group], [data-page]")) {
      box.tabIndex = 0;
      box.setAttribute("role", "button");
    }
  }

  return { prepare };
})();
