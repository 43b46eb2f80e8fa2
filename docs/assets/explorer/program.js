// Interprets the StableHLO instructions that tools/site/stablehlo.py generates from jact's functions.

const OPERATIONS = {
  add: (a, b) => a + b,
  subtract: (a, b) => a - b,
  multiply: (a, b) => a * b,
  divide: (a, b) => a / b,
  negate: (a) => -a,
  abs: Math.abs,
  maximum: (a, b) => Math.max(a, b),
  minimum: (a, b) => Math.min(a, b),
  remainder: (a, b) => a % b,
  exponential: Math.exp,
  log: Math.log,
  sqrt: Math.sqrt,
  sine: Math.sin,
  cosine: Math.cos,
  and: (a, b) => a & b,
  or: (a, b) => a | b,
  xor: (a, b) => a ^ b,
  select: (condition, a, b) => (condition ? a : b),
  EQ: (a, b) => a === b,
  NE: (a, b) => a !== b,
  LT: (a, b) => a < b,
  LE: (a, b) => a <= b,
  GT: (a, b) => a > b,
  GE: (a, b) => a >= b,
  to_f64: (a) => a,
  to_i64: Math.trunc,
  reduce_precision: (a, bits) => {
    const unit = 2 ** (Math.floor(Math.log2(Math.abs(a))) - bits);
    return unit > 0 && unit < Infinity ? Math.round(a / unit) * unit : a;
  },
};

// A setting of null means that the parameter takes the value of the one that it is tied to.
export const resolveParameter = (parameters, settings, key) => settings[key] ?? settings[parameters[key].tiedTo];

// Returns a function from x to its value, its derivative and its kinks, at the given settings.
export function bindParameters({ variants, parameters }, settings) {
  const { instructions, outputs } = variants.find(({ flags }) =>
    Object.entries(flags).every(([key, flag]) => settings[key] === flag),
  );
  const numbers = Object.keys(parameters)
    .map((key) => resolveParameter(parameters, settings, key))
    .filter((v) => typeof v === "number");
  const values = new Float64Array(instructions.length);
  return (x) => {
    const inputs = [x, ...numbers];
    instructions.forEach(([operation, a, b, c], index) => {
      if (operation === "input") values[index] = inputs[a];
      else if (operation === "constant") values[index] = Number(a);
      else values[index] = OPERATIONS[operation](values[a], values[b], values[c]);
    });
    const [value, derivative, ...kinks] = outputs.map((index) => values[index]);
    return { value, derivative, kinks };
  };
}
