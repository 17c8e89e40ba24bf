// Small helpers of the value panels.
const product = (sizes) => sizes.reduce((all, size) => all * size, 1);
const range = (length) => Array.from({ length }, (_, index) => index);
const tuple = (sizes) => `(${sizes.join(", ")})`;

function add(parent, tag, className, text) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  if (text !== undefined) node.textContent = text;
  return parent.appendChild(node);
}

function addShape(parent, tag, attributes) {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const name in attributes) node.setAttribute(name, attributes[name]);
  return parent.appendChild(node);
}

function numeral(value) {
  if (typeof value === "string") return value;
  if (typeof value === "boolean") return value ? "True" : "False";
  const size = Math.abs(value);
  const isExact = Number.isSafeInteger(value) && size < 1e6;
  const isExtreme = !isExact && (size >= 1e6 || size < 0.001);
  const text = isExtreme ? Number(value.toPrecision(3)).toExponential().replace("+", "") : String(value);
  return text.replaceAll("-", "−");
}
