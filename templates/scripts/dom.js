// Making and measuring elements. Text only ever goes in as text.

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function add(parent, tag, className = "", ...children) {
  return parent.appendChild(make(tag, className ? { className } : {}, ...children));
}

export function addSvg(parent, tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

export function button(text, title, onclick) {
  return make("button", { textContent: text, title, ariaLabel: title, onclick });
}

export const all = (root, selector) => [...root.querySelectorAll(selector)];

// What a map has for a key, which `find(key)` gives the first time.
export const kept = (known, key, find) => (known.has(key) ? known : known.set(key, find(key))).get(key);

// For what is asked of every step or call at each click, and never changes.
export function remembering(find) {
  const found = new Map();
  return (key) => kept(found, key, find);
}

export function isOnScreen(element) {
  const { top, bottom, height } = element.getBoundingClientRect();
  return height > 0 && bottom > 0 && top < innerHeight;
}

// Scrolls the window until the element's top is `top` pixels below the window's.
export function alignTop(element, top) {
  const distance = element.getBoundingClientRect().top - top;
  if (Math.abs(distance) >= 1) scrollBy(0, distance);
}

// Gives a class to these elements, and takes it from all others under `root`.
export function markOnly(root, className, elements) {
  for (const element of all(root, `.${className}`)) element.classList.remove(className);
  for (const element of elements) element?.classList.add(className);
}
