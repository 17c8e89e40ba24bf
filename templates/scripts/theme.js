// Light or dark. It runs in the head, before the first paint, so that a dark page does not flash white.

const THEME_KEY = "shapetrace-theme";
const look = document.documentElement.dataset;

// Storage is forbidden in a sandboxed frame, such as a notebook's.
function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

let theme =
  withStorage((storage) => storage.getItem(THEME_KEY)) ??
  (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
look.theme = theme;

addEventListener("click", (event) => {
  if (event.target.id !== "theme") return;
  theme = theme === "dark" ? "light" : "dark";
  look.theme = theme;
  withStorage((storage) => storage.setItem(THEME_KEY, theme));
});
addEventListener("beforeprint", () => {
  look.theme = "light";
});
addEventListener("afterprint", () => {
  look.theme = theme;
});
