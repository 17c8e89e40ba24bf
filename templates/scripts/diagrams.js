// Zooming, panning, saving and copying diagrams.

import { copyButton } from "./clipboard.js";
import { say } from "./data.js";
import { all, button, make, markOnly } from "./dom.js";

const SMALLEST_OPENING_SCALE = 0.92; // a diagram's smallest text is 12 px, and does not open below 11
const NARROWEST = 120; // px
const TOOLS_HEIGHT = 29; // px
const LARGEST_SCALE = 4;
const CONTROLS = "[data-step], [data-group], [data-page], [data-address], .toggle";

const asWritten = new WeakMap();
const drawings = new WeakMap(); // by template, and by diagram the one that it opened with

const drawingIn = (viewport) => viewport.firstElementChild;

const naturalWidth = (svg) => svg.viewBox.baseVal.width;

function setWidth(svg, pixels) {
  svg.style.width = `${Math.min(Math.max(pixels, NARROWEST), LARGEST_SCALE * naturalWidth(svg))}px`;
  svg.style.minWidth = svg.style.width;
}

// What lies under the point stays there. Without a point, the top of the middle does.
function zoom(viewport, factor, point) {
  const svg = drawingIn(viewport);
  const [before, frame] = [svg.getBoundingClientRect(), viewport.getBoundingClientRect()];
  const { x, y } = point ?? { x: frame.left + frame.width / 2, y: before.top };
  setWidth(svg, before.width * factor);
  const after = svg.getBoundingClientRect();
  const scale = after.width / before.width;
  viewport.scrollLeft += after.left + (x - before.left) * scale - x;
  scrollBy(0, after.top + (y - before.top) * scale - y);
}

// Touch screens pan by themselves.
function enableDragging(viewport) {
  let distance = 0;
  viewport.addEventListener("pointerdown", () => (distance = 0));
  viewport.addEventListener("pointermove", (event) => {
    if (event.pointerType !== "mouse" || event.buttons !== 1) return;
    distance += Math.abs(event.movementX) + Math.abs(event.movementY);
    viewport.scrollLeft -= event.movementX;
    scrollBy(0, -event.movementY);
  });
  viewport.addEventListener(
    "click",
    (event) => event.detail && distance > 4 && event.stopPropagation(),
    true,
  );
}

function saveSvg(name, svg) {
  const markup = new XMLSerializer().serializeToString(asWritten.get(svg));
  const href = URL.createObjectURL(new Blob([markup], { type: "image/svg+xml" }));
  make("a", { href, download: `${name}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 1000);
}

function prepareDrawing(svg) {
  asWritten.set(svg, svg.cloneNode(true));
  markOnly(asWritten.get(svg), "selected", []); // if it had to wait
  svg.style.minWidth = `${Math.ceil(naturalWidth(svg) * SMALLEST_OPENING_SCALE)}px`;
  for (const control of all(svg, CONTROLS)) {
    control.tabIndex = 0;
    control.setAttribute("role", "button");
  }
}

// At the same zoom.
export function replaceDrawing(before, after) {
  const scale = before.style.width && before.getBoundingClientRect().width / naturalWidth(before);
  before.replaceWith(after);
  if (scale) setWidth(after, scale * naturalWidth(after));
}

// Shows the drawing in one of a diagram's templates, or without one its first, and returns it.
export function turnToDrawing(diagram, template, replace = replaceDrawing) {
  prepareWaiting(diagram);
  if (template && !drawings.has(template)) {
    const svg = document.importNode(template.content.firstElementChild, true);
    prepareDrawing(svg);
    drawings.set(template, { svg, ...template.dataset });
  }
  const { svg, name, mermaid } = drawings.get(template ?? diagram);
  if (!svg.isConnected) replace(drawingIn(diagram.querySelector(".viewport")), svg);
  Object.assign(diagram.dataset, { name, mermaid });
  return svg;
}

function prepareDiagram(diagram) {
  const viewport = diagram.querySelector(".viewport");
  drawings.set(diagram, { svg: drawingIn(viewport), ...diagram.dataset });
  const fit = () =>
    setWidth(drawingIn(viewport), Math.min(naturalWidth(drawingIn(viewport)), viewport.clientWidth));
  prepareDrawing(drawingIn(viewport));
  diagram.prepend(
    make(
      "div",
      { className: "tools" },
      button("−", say("zoom_out"), () => zoom(viewport, 0.8)),
      button("+", say("zoom_in"), () => zoom(viewport, 1.25)),
      button(say("zoom_fit"), say("zoom_fit"), fit),
      button(say("save_svg"), say("save_svg"), () => saveSvg(diagram.dataset.name, drawingIn(viewport))),
      copyButton(say("copy_mermaid"), () => diagram.dataset.mermaid),
    ),
  );
  const zoomByWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(viewport, event.deltaY < 0 ? 1.1 : 0.9, event);
  };
  viewport.addEventListener("wheel", zoomByWheel, { passive: false });
  enableDragging(viewport);
}

// One that is wider than the screen opens at its first box.
function scrollToFirstBox(diagram) {
  const viewport = diagram.querySelector(".viewport");
  const first = (viewport.querySelector(".box") ?? drawingIn(viewport)).getBoundingClientRect();
  const frame = viewport.getBoundingClientRect();
  viewport.scrollLeft += first.left - frame.left - Math.max(frame.width - first.width, 0) / 2;
}

export function prepareDiagrams(root) {
  const diagrams = all(root, ".diagram");
  diagrams.forEach(prepareDiagram);
  diagrams.forEach(scrollToFirstBox);
}

const waitingDiagrams = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) if (isIntersecting) prepareWaiting(target);
  },
  { rootMargin: "400px" },
);

// Each is prepared when it comes near the screen, or is needed sooner. Until then it only takes its room.
export function prepareDiagramsLater(root) {
  for (const diagram of all(root, ".diagram")) {
    const { height } = drawingIn(diagram.querySelector(".viewport")).viewBox.baseVal;
    diagram.style.containIntrinsicBlockSize = `auto ${height + TOOLS_HEIGHT}px`;
    waitingDiagrams.observe(diagram);
  }
}

export function prepareWaiting(diagram) {
  if (!diagram || drawings.has(diagram)) return;
  waitingDiagrams.unobserve(diagram);
  prepareDiagram(diagram);
  scrollToFirstBox(diagram);
}
