// Buttons that copy text: a diagram as Mermaid, an equation as LaTeX.

import { say } from "./data.js";
import { all, button, make } from "./dom.js";

const CONFIRMATION_MS = 1200;

export function copyButton(label, getText) {
  const control = button(label, label, () => {
    // navigator.clipboard is missing or refused on file: pages and in frames.
    const area = make("textarea", { value: getText(), className: "offscreen" });
    control.after(area);
    area.select();
    const isCopied = document.execCommand("copy");
    area.remove();
    control.focus({ preventScroll: true });
    if (!isCopied) return;
    control.textContent = say("copied");
    setTimeout(() => control.replaceChildren(label), CONFIRMATION_MS);
  });
  control.className = "copy";
  return control;
}

export function addLatexButtons(page) {
  for (const equation of all(page, "[data-latex]")) {
    equation.append(copyButton(say("copy_latex"), () => equation.dataset.latex));
  }
}
