// The view is the explorer's whole state. This module converts it to and from a query string such as
// ?show=silu,relu&mode=derivative&silu.beta=4&x=-1&from=-2&to=2

import { normaliseName } from "../spelling.js";
import functions from "./functions.js";

export const MAX_FUNCTIONS = 6;
export const INVALID_RANGE_MESSAGE = "The range needs two numbers, with “from” less than “to”.";
// A function's domain widens the default range only if its width is within this factor of the last function's.
const MAX_WIDTH_RATIO = 10;

const spellings = new Map(
  Object.entries(functions).flatMap(([name, { aliases }]) => [name, ...aliases].map((s) => [normaliseName(s), name])),
);

// Returns a finite number, or null.
export function parseNumber(text) {
  const number = text?.trim() ? Number(text) : NaN;
  return Number.isFinite(number) ? number : null;
}

// Beyond these limits, ticks and samples would not be distinct numbers.
export const isValidRange = (from, to) =>
  from !== null && to !== null && to - from > 1e-9 * Math.max(1e-3, -from, to) && to - from < 1e100;

export const getDefaults = (name) =>
  Object.fromEntries(Object.entries(functions[name].parameters).map(([key, p]) => [key, p.default]));

// Returns the range that the user set, or else the union of the domains similar to the last function's.
export function getVisibleRange(view) {
  if (view.range) return view.range;
  const domains = [...view.shown.keys()].map((name) => functions[name].domain);
  if (!domains.length) return [-4, 4];
  const getWidth = ([from, to]) => to - from;
  const lastWidth = getWidth(domains.at(-1));
  const similar = domains.filter((d) => Math.max(getWidth(d) / lastWidth, lastWidth / getWidth(d)) <= MAX_WIDTH_RATIO);
  return [Math.min(...similar.map(([from]) => from)), Math.max(...similar.map(([, to]) => to))];
}

// Returns the marker's x before the user has moved it.
export const getInitialX = ([from, to]) => (from <= 1 && 1 <= to ? 1 : (from + to) / 2);

// Returns the view, and an error message for each invalid query parameter.
export function parseView(search) {
  const query = new URLSearchParams(search);
  const errors = [];

  function readParameter(key, fallback) {
    if (!query.has(key)) return fallback;
    const text = query.get(key);
    const isFlag = typeof fallback === "boolean";
    const value = isFlag ? (/^(true|false)$/i.test(text) ? /true/i.test(text) : null) : parseNumber(text);
    if (value === null) errors.push(`${key} must be ${isFlag ? "true or false" : "a number"}, not “${text}”.`);
    return value ?? fallback;
  }

  const shown = new Map();
  for (const spelling of (query.get("show") ?? "relu,gelu,silu,elu").split(",").filter(Boolean)) {
    const name = spellings.get(normaliseName(spelling));
    if (!name) {
      errors.push(`There is no elementwise function called “${spelling}”.`);
    } else if (shown.size === MAX_FUNCTIONS && !shown.has(name)) {
      errors.push(`The chart shows at most ${MAX_FUNCTIONS} functions, so ${name} is omitted.`);
    } else {
      const entries = Object.entries(getDefaults(name));
      shown.set(name, Object.fromEntries(entries.map(([key, defaultValue]) => [key, readParameter(`${name}.${key}`, defaultValue)])));
    }
  }
  const ends = [readParameter("from", null), readParameter("to", null)];
  if (ends.some((end) => end !== null) && !isValidRange(...ends)) errors.push(INVALID_RANGE_MESSAGE);
  const mode = query.get("mode") === "derivative" ? "derivative" : "value";
  const x = readParameter("x", null);
  return [{ shown, mode, x, isPinned: x !== null, range: isValidRange(...ends) ? ends : null }, errors];
}

export function serialiseView({ shown, mode, x, isPinned, range }) {
  const query = new URLSearchParams({ show: [...shown.keys()].join(","), mode });
  for (const [name, settings] of shown) {
    for (const [key, defaultValue] of Object.entries(getDefaults(name))) {
      if (settings[key] !== defaultValue) query.set(`${name}.${key}`, settings[key]);
    }
  }
  // An x in the URL is pinned when it loads, so an x that follows the mouse is not saved.
  if (isPinned && x !== null) query.set("x", x);
  range?.forEach((end, index) => query.set(["from", "to"][index], end));
  return `?${query}`.replaceAll("%2C", ",");
}
