// Runs before the first paint, so that a dark page does not flash white.
const Theme = (() => {
  const root = document.documentElement;
  // Storage is forbidden in a sandboxed frame, such as a notebook's.
  const stored = (action) => {
    try { return action(localStorage); } catch { return null; }
  };
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = stored((storage) => storage.getItem("shapetrace-theme")) || system;

  let onScreen;
  addEventListener("beforeprint", () => { onScreen = root.dataset.theme; root.dataset.theme = "light"; });
  addEventListener("afterprint", () => { root.dataset.theme = onScreen; });

  return {
    toggle() {
      root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
      stored((storage) => storage.setItem("shapetrace-theme", root.dataset.theme));
    },
  };
})();
