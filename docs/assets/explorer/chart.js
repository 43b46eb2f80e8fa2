// Draws curves into an SVG element, with a gap at each jump and a marker at one x.

// In pixels.
const MARGIN = { right: 14, top: 10, bottom: 24 };
const MIN_LEFT_MARGIN = 44;
const LABEL_GAP = 6;
// An upper bound on the width of a character in a tick label.
const CHARACTER_WIDTH = 8.5;

const SAMPLE_COUNT = 1200;
// |y| is never clipped below this. Above it, a steep curve is clipped so that it does not flatten the others.
const MIN_CLIP_LEVEL = 8;

const useMinusSign = (text) => text.replaceAll("-", "−");

export const formatNumber = (number) => useMinusSign(String(+number.toPrecision(4)).replace("Infinity", "∞"));

function formatTick(tick) {
  const isExtreme = Math.abs(tick) >= 1e5 || (tick !== 0 && Math.abs(tick) < 1e-3);
  return useMinusSign(isExtreme ? tick.toExponential() : String(tick));
}

const estimateLabelWidth = (ticks) => CHARACTER_WIDTH * Math.max(0, ...ticks.map((tick) => formatTick(tick).length));

// Returns the smallest 1, 2 or 5 times a power of ten that is at least `minimum`.
export function roundUpStep(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return +(power * [1, 2, 5, 10].find((multiple) => multiple * power >= minimum)).toPrecision(1);
}

export const roundToStep = (x, step) => +(Math.round(x / step) * step).toPrecision(12);

function computeTicks(low, high, maxIntervals) {
  const step = roundUpStep((high - low) / maxIntervals);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => roundToStep((first + i) * step, step));
}

function createSvgElement(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

// Returns a curve's jumps, and its points with a NaN at each jump.
export function sampleCurve(evaluate, mode, [from, to]) {
  const getY = (x) => evaluate(x)[mode];
  const getPoint = (x) => [x, getY(x)];
  const offset = 1e-7 * (to - from);
  const kinks = [...new Set(evaluate(from).kinks)].filter((at) => from < at && at < to);
  const jumps = kinks
    .map((at) => ({ at, value: getY(at), limits: [getY(at - offset), getY(at + offset)] }))
    // Across a continuous kink, the difference in y shrinks with the offset. Across a jump, it does not.
    .filter(({ at, limits: [left, right] }) => {
      const wideDifference = getY(at + 100 * offset) - getY(at - 100 * offset);
      return Math.abs(right - left) > Math.abs(wideDifference) / 2 + 1e-12;
    });
  const points = [
    ...Array.from({ length: SAMPLE_COUNT + 1 }, (_, i) => getPoint(from + ((to - from) * i) / SAMPLE_COUNT))
      .filter(([x]) => kinks.every((at) => Math.abs(x - at) > offset)),
    ...kinks.flatMap((at) => [getPoint(at - offset), getPoint(at + offset)]),
    ...jumps.map(({ at }) => [at, NaN]),
  ];
  return { points: points.sort(([a], [b]) => a - b), jumps };
}

function computeYRange(curves) {
  let [low, high] = [0, 0];
  for (const { points } of curves) {
    const ys = points.map(([, y]) => y).filter((y) => Math.abs(y) < 1e300);
    const upperQuartile = ys.map(Math.abs).sort((a, b) => a - b)[Math.floor(0.75 * ys.length)] ?? 0;
    const clipLevel = Math.max(MIN_CLIP_LEVEL, 2 * upperQuartile);
    low = Math.min(low, Math.max(-clipLevel, Math.min(...ys)));
    high = Math.max(high, Math.min(clipLevel, Math.max(...ys)));
  }
  const padding = high - low > 1e-300 ? 0.05 * (high - low) : 1;
  return [low - padding, high + padding];
}

// Returns the ticks, the edges of the plot area in pixels, and the maps from data to pixels.
export function computeLayout(chart, curves, [from, to]) {
  const { width, height } = chart.getBoundingClientRect();
  const [low, high] = computeYRange(curves);
  const yTicks = computeTicks(low, high, 8);
  const left = Math.max(MIN_LEFT_MARGIN, estimateLabelWidth(yTicks) + LABEL_GAP);
  const [right, top, bottom] = [width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const xLabelSpacing = Math.max(35, estimateLabelWidth(computeTicks(from, to, 10)) + LABEL_GAP);
  const xTicks = computeTicks(from, to, Math.max(1, Math.min(10, (right - left) / xLabelSpacing)));
  const toPixelX = (x) => left + ((x - from) / (to - from)) * (right - left);
  // Clamped, because browsers do not draw a path with very large coordinates.
  const toPixelY = (y) => Math.max(-1e4, Math.min(1e4, bottom - ((y - low) / (high - low)) * (bottom - top)));
  return { from, to, width, height, left, right, top, bottom, xTicks, yTicks, toPixelX, toPixelY };
}

// Returns the x under a pointer, rounded to a step of a few pixels so that round numbers can be selected.
export function getPointerX(chart, { from, to, left, right }, clientX) {
  const unitsPerPixel = (to - from) / (right - left);
  const x = from + (clientX - chart.getBoundingClientRect().left - left) * unitsPerPixel;
  return Math.max(from, Math.min(to, roundToStep(x, roundUpStep(4 * unitsPerPixel))));
}

function createAxes({ width, height, left, right, top, bottom, xTicks, yTicks, toPixelX, toPixelY }) {
  const createGridLine = (tick, d) => createSvgElement("path", { class: tick ? "grid" : "axis", d });
  const createLabel = (tick, x, y, anchor) => createSvgElement("text", { x, y, "text-anchor": anchor }, formatTick(tick));
  // A label that would cross the right edge is omitted, since shifting it could overlap its neighbour.
  const labelledXTicks = xTicks.filter((tick) => toPixelX(tick) + estimateLabelWidth([tick]) / 2 <= width);
  return [
    ...xTicks.map((tick) => createGridLine(tick, `M${toPixelX(tick)} ${top}V${bottom}`)),
    ...yTicks.map((tick) => createGridLine(tick, `M${left} ${toPixelY(tick)}H${right}`)),
    ...labelledXTicks.map((tick) => createLabel(tick, toPixelX(tick), height - LABEL_GAP, "middle")),
    ...yTicks.map((tick) => createLabel(tick, left - LABEL_GAP, toPixelY(tick) + 4, "end")),
  ];
}

// Each curve has the result of `sampleCurve`, a `series` class name, and its `reading` at x.
export function drawChart(chart, layout, curves, x) {
  const { from, to, width, top, bottom, toPixelX, toPixelY } = layout;
  const elements = createAxes(layout);
  const isInView = from <= x && x <= to;
  if (isInView) elements.push(createSvgElement("path", { class: "pointer", d: `M${toPixelX(x)} ${top}V${bottom}` }));

  // A nested SVG clips curves that leave the plot area.
  const plotArea = createSvgElement("svg", { width, height: bottom });
  for (const { points, jumps, series, reading } of curves) {
    const addDot = (kind, x, y, r) => {
      if (!Number.isFinite(y)) return;
      plotArea.append(createSvgElement("circle", { class: `${kind} ${series}`, cx: toPixelX(x), cy: toPixelY(y), r }));
    };
    const formatSegment = ([x, y], i) => `${Number.isFinite(points[i - 1]?.[1]) ? "L" : "M"}${toPixelX(x)} ${toPixelY(y)}`;
    const d = points.map((point, i) => (Number.isFinite(point[1]) ? formatSegment(point, i) : "")).join("");
    plotArea.append(createSvgElement("path", { class: `curve ${series}`, d }));
    for (const { at, value, limits } of jumps) {
      for (const limit of limits) if (Math.abs(toPixelY(limit) - toPixelY(value)) > 1) addDot("limit", at, limit, 3.5);
      addDot("jump", at, value, 3.5);
    }
    if (isInView) addDot("marker", x, reading, 5.5);
  }
  chart.replaceChildren(...elements, plotArea);
}
