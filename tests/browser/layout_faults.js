// What a reader would object to on the page that is showing.
(smallest) => {
  const page = document.querySelector(".page:not([hidden])");
  const faults = [];
  for (const type of ["beforeprint", "afterprint"]) dispatchEvent(new Event(type)); // draws all values
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
  const within = (a, b) =>
    a.left >= b.left - 1 && a.right <= b.right + 1 && a.top >= b.top - 2 && a.bottom <= b.bottom + 2;
  for (const svg of page.querySelectorAll(".diagram svg")) {
    const whole = svg.getBoundingClientRect();
    const scale = whole.width / svg.viewBox.baseVal.width;
    const texts = [...svg.querySelectorAll("text")].map((text) => [text, text.getBoundingClientRect()]);
    const boxes = [...svg.querySelectorAll(".box rect")].map((rect) => [
      rect.parentNode,
      rect.getBoundingClientRect(),
    ]);
    texts.forEach(([text, area], place) => {
      const fault = (what) => faults.push(`${what}: ${text.textContent}`);
      if (Number.parseFloat(getComputedStyle(text).fontSize) * scale < smallest) fault("too small");
      if (!within(area, whole)) fault("clipped");
      if (texts.slice(0, place).some(([, other]) => overlap(area, other))) fault("overlaps text");
      if (
        boxes.some(
          ([box, other]) => overlap(area, other) && !(box === text.parentNode && within(area, other)),
        )
      )
        fault("crosses a box");
    });
  }
  return faults;
};
