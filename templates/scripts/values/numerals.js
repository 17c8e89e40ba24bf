// Numbers as text, as `shapetrace/analysis/cells/numerals.py` prints them. A complex number is `[real, imaginary]`.

const NOISE = 1e-4; // a value this much smaller than its neighbours in a sum is rounding noise

export const noiseFloor = (scale) => (Number.isFinite(scale) ? NOISE * Math.min(scale, 1) : 0);

export const magnitude = (value) => (Array.isArray(value) ? Math.hypot(...value) : Math.abs(Number(value)));

const signed = (text) => text.replaceAll("-", "−");

// One decimal fewer from 10, from 100 and from 1000 on.
export const decimalsAt = (size, most = 3) => most - (size >= 10) - (size >= 100) - (size >= 1000);

// A tie goes to the even digit, as in NumPy.
export function rounded(value, decimals) {
  const scaled = value * 10 ** decimals;
  const whole = Math.abs(scaled % 1) === 0.5 ? 2 * Math.round(scaled / 2) : Math.round(scaled);
  return whole / 10 ** decimals;
}

export function wholeNumeral(value) {
  if (typeof value === "boolean") return value ? "True" : "False";
  return signed(String(value));
}

export function numeral(value, floor = 0, isPadded = false) {
  if (Array.isArray(value)) {
    const [real, imaginary] = value.map((part) =>
      numeral(part, Math.max(floor, noiseFloor(magnitude(value)))),
    );
    return `${real}${imaginary.startsWith("−") ? "" : "+"}${imaginary}i`;
  }
  if (typeof value !== "number") return wholeNumeral(value);
  if (!Number.isFinite(value)) return signed(String(value).replace("Infinity", "∞"));
  const size = Math.abs(value);
  if (size <= floor) return isPadded ? "0.000" : "0";
  if (size < 0.01 || size >= 1e6) {
    const short = Number(value.toPrecision(3));
    const isPlain = Math.abs(short) >= 1e-4 && size < 1;
    return signed(isPlain ? String(short) : short.toExponential().replace("+", ""));
  }
  const text = value.toFixed(decimalsAt(size));
  return signed(isPadded ? text : String(Number(text)));
}
