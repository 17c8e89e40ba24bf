// The functions of formulas, under NumPy's names. A complex number is `[real, imaginary]`.

// Those that `shapetrace/analysis/cells/following.py` leaves to the script.
export const INDEX_FUNCTIONS = {
  add: (...terms) => terms.reduce((sum, term) => sum + term),
  subtract: (a, b) => a - b,
  multiply: (a, b) => a * b,
  floor_divide: (a, b) => Math.floor(a / b),
  remainder: (a, b) => a - Math.floor(a / b) * b,
  abs: Math.abs,
  minimum: Math.min,
  maximum: Math.max,
  within: (a, size) => a >= 0 && a < size,
  equal: (a, b) => a === b,
  not_equal: (a, b) => a !== b,
  less: (a, b) => a < b,
  less_equal: (a, b) => a <= b,
  greater: (a, b) => a > b,
  greater_equal: (a, b) => a >= b,
  logical_and: (a, b) => Boolean(a && b),
  logical_or: (a, b) => Boolean(a || b),
  logical_not: (a) => !a,
};

// Abramowitz and Stegun's 7.1.26, good to 1.5e−7.
function erf(x) {
  const t = 1 / (1 + 0.3275911 * Math.abs(x));
  const series = [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592].reduce(
    (sum, c) => (sum + c) * t,
    0,
  );
  return Math.sign(x) * (1 - series * Math.exp(-x * x));
}

const REAL_FUNCTIONS = {
  ...INDEX_FUNCTIONS,
  divide: (a, b) => a / b,
  power: (a, b) => a ** b,
  negative: (a) => -a,
  square: (a) => a * a,
  integer: Math.trunc,
  real: (a) => a,
  conj: (a) => a,
  bitwise_and: (a, b) => a & b,
  bitwise_or: (a, b) => a | b,
  erf,
};

const COMPLEX_FUNCTIONS = {
  add: ([a, b], [c, d]) => [a + c, b + d],
  subtract: ([a, b], [c, d]) => [a - c, b - d],
  multiply: ([a, b], [c, d]) => [a * c - b * d, a * d + b * c],
  divide: ([a, b], [c, d]) => [(a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d)],
  negative: ([a, b]) => [-a, -b],
  exp: ([a, b]) => [Math.exp(a) * Math.cos(b), Math.exp(a) * Math.sin(b)],
  conj: ([a, b]) => [a, -b],
  real: ([a]) => a,
  imag: ([, b]) => b,
  abs: ([a, b]) => Math.hypot(a, b),
  angle: ([a, b]) => Math.atan2(b, a),
};

// Undefined for a function that the script does not have. `Math` has most of NumPy's, such as `arccos` as `acos`.
export function computed(name, values) {
  if (values.some(Array.isArray)) {
    return COMPLEX_FUNCTIONS[name]?.(
      ...values.map((value) => (Array.isArray(value) ? value : [Number(value), 0])),
    );
  }
  return (REAL_FUNCTIONS[name] ?? Math[name.replace(/^arc/, "a")])?.(...values.map(Number));
}

const folded = (name) => (values) => values.reduce((total, value) => computed(name, [total, value]));

function logSumExp(values) {
  const top = folded("maximum")(values);
  return top + Math.log(folded("add")(values.map((value) => Math.exp(value - top))));
}

// Each takes one value or more.
export const REDUCTIONS = {
  sum: folded("add"),
  mean: (values) => computed("divide", [folded("add")(values), values.length]),
  prod: folded("multiply"),
  max: folded("maximum"),
  min: folded("minimum"),
  any: (values) => values.some(Boolean),
  all: (values) => values.every(Boolean),
  one: ([first]) => first,
  logsumexp: logSumExp,
};
