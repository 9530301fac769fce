// Times as text, and round values for an axis.

/** @type {[number, string][]} */
const UNITS = [
  [1, "s"],
  [1e-3, "ms"],
  [1e-6, "µs"],
];

/**
 * @param {number} seconds
 * @returns {[number, string]} The size and the name of the unit that suits them.
 */
function unitOf(seconds) {
  return UNITS.find(([size]) => Math.abs(seconds) >= 0.9995 * size) ?? [1e-9, "ns"];
}

/**
 * A time to three digits, as the rest of the page has it. It gets more digits if they are needed to tell it from a
 * time that is `resolution` seconds later.
 * @param {number} seconds
 * @param {number} resolution
 * @returns {string}
 */
export function formatSeconds(seconds, resolution = Infinity) {
  if (seconds === 0) return "0";
  const [size, unit] = unitOf(seconds);
  const value = seconds / size;
  const usual = [99.95, 9.995].filter((limit) => Math.abs(value) < limit).length;
  return `${value.toFixed(Math.max(usual, decimalsFor(Math.max(resolution, 1e-9) / size)))} ${unit}`;
}

/**
 * @param {number} step
 * @returns {number} The decimals that show a difference of `step`.
 */
function decimalsFor(step) {
  return Math.max(0, Math.ceil(-Math.log10(step) - 1e-6));
}

/**
 * At most `count` + 1 round values from `low` to `high`, evenly spaced.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 * @returns {number[]}
 */
export function roundValues(low, high, count) {
  const rough = (high - low) / Math.max(count, 1);
  if (!(rough > 0)) return [low];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((size) => size * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/**
 * Round times for an axis, with labels that all have the same unit and as many digits as tell them apart.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 * @returns {{seconds: number, label: string}[]}
 */
export function timeTicks(low, high, count) {
  const values = roundValues(low, high, count);
  const [size, unit] = unitOf(high);
  const decimals = decimalsFor((values.length > 1 ? values[1] - values[0] : (high - low) / 10) / size);
  return values.map((seconds) => ({ seconds, label: seconds ? `${(seconds / size).toFixed(decimals)} ${unit}` : "0" }));
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 * @returns {number}
 */
export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} cost
 * @returns {T | undefined} The first item of the least cost.
 */
export function least(items, cost) {
  let best;
  let lowest = Infinity;
  for (const item of items) {
    const own = cost(item);
    if (own < lowest) [best, lowest] = [item, own];
  }
  return best;
}
