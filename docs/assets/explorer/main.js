// The explorer's controls. Each updates the view, which is then drawn and saved in the URL.

import { computeLayout, drawChart, formatNumber, getPointerX, roundToStep, roundUpStep, sampleCurve } from "./chart.js";
import functions from "./functions.js";
import { trackPointer } from "./pointer.js";
import { bindParameters, resolveParameter } from "./program.js";
import {
  getDefaults, getInitialX, getVisibleRange, INVALID_RANGE_MESSAGE, isValidRange, MAX_FUNCTIONS, parseNumber, parseView,
  serialiseView,
} from "./view.js";

const root = document.querySelector(".explorer");
const [chart, picker, status] = [".chart", ".picker", ".status"].map((selector) => root.querySelector(selector));
const [xField, pinCheckbox, fromField, toField] = ["x", "pin", "from", "to"].map((name) => root.querySelector(`[name=${name}]`));
const cloneTemplate = (name) => root.querySelector(`template.for-${name}`).content.firstElementChild.cloneNode(true);

const [view, urlErrors] = parseView(location.search);
// Maps each shown function's name to its legend row and its colour class.
const entries = new Map();
let curves = [];
let layout;
let saveTimer;

function saveView() {
  clearTimeout(saveTimer);
  history.replaceState(null, "", serialiseView(view));
}

// Safari rate-limits `replaceState`, so a drag is saved only when it pauses or ends.
function scheduleSave() {
  clearTimeout(saveTimer);
  saveTimer = setTimeout(saveView, 150);
}

// Keeps the field's text if it already parses to `number`, so that typing "1.0" is not cut to "1".
function setFieldValue(field, number) {
  if (parseNumber(field.value) !== number) field.value = number;
}

function renderReadings() {
  const x = view.x ?? getInitialX(getVisibleRange(view));
  setFieldValue(xField, x);
  pinCheckbox.checked = view.isPinned;
  for (const curve of curves) {
    curve.reading = curve.evaluate(x)[view.mode];
    curve.row.querySelector(".reading").textContent = Number.isNaN(curve.reading) ? "undefined" : formatNumber(curve.reading);
  }
  drawChart(chart, layout, curves, x);
}

function renderChart() {
  layout = computeLayout(chart, curves, getVisibleRange(view));
  renderReadings();
}

function renderCurves() {
  const range = getVisibleRange(view);
  [fromField, toField].forEach((field, index) => setFieldValue(field, range[index]));
  curves = [...view.shown].map(([name, settings]) => {
    const evaluate = bindParameters(functions[name], settings);
    return { ...entries.get(name), evaluate, ...sampleCurve(evaluate, view.mode, range) };
  });
  renderChart();
}

function applyViewChange() {
  status.textContent = "";
  renderCurves();
  scheduleSave();
}

// A control has its `elements`, and a `refresh` function that copies the view's value into them.
function createFlagControl(name, key, setValue) {
  const element = cloneTemplate("flag");
  const checkbox = element.querySelector("input");
  element.querySelector("span").textContent = key;
  checkbox.ariaLabel = `${key} of ${name}`;
  checkbox.oninput = () => setValue(checkbox.checked);
  return { elements: [element], refresh: () => (checkbox.checked = view.shown.get(name)[key]) };
}

function createNumberControl(name, key, setValue) {
  const { parameters } = functions[name];
  const { min, max, tiedTo } = parameters[key];
  const settings = view.shown.get(name);
  const getValue = () => resolveParameter(parameters, settings, key);

  const element = cloneTemplate("parameter");
  const [slider, field] = element.querySelectorAll("input");
  element.querySelector("span").textContent = key;
  const step = roundUpStep((max - min) / 100);
  Object.assign(slider, { ariaLabel: `${key} of ${name}`, min: roundToStep(Math.ceil(min / step - 1e-9) * step, step), max, step });
  field.ariaLabel = `Exact ${key} of ${name}`;
  slider.oninput = () => setValue(Number(slider.value));
  field.oninput = () => parseNumber(field.value) !== null && setValue(Number(field.value));

  const tieLabel = cloneTemplate("flag");
  const tieCheckbox = tieLabel.querySelector("input");
  tieLabel.querySelector("span").textContent = `${key} = ${tiedTo}`;
  tieCheckbox.oninput = () => setValue(tieCheckbox.checked ? null : getValue());

  function refresh() {
    slider.value = getValue();
    setFieldValue(field, getValue());
    tieCheckbox.checked = settings[key] === null;
  }
  return { elements: tiedTo ? [element, tieLabel] : [element], refresh };
}

function createControls(name) {
  const settings = view.shown.get(name);
  const controls = Object.keys(functions[name].parameters).map((key) => {
    const createControl = typeof settings[key] === "boolean" ? createFlagControl : createNumberControl;
    return createControl(name, key, (value) => {
      settings[key] = value;
      refreshControls();
      applyViewChange();
    });
  });
  // All controls are refreshed, because one parameter can be tied to another.
  const refreshControls = () => controls.forEach((control) => control.refresh());
  refreshControls();
  return controls.flatMap((control) => control.elements);
}

function addEntry(name) {
  const row = cloneTemplate("entry");
  const usedSeries = [...entries.values()].map((entry) => entry.series);
  const series = Array.from({ length: MAX_FUNCTIONS }, (_, i) => `series-${i}`).find((s) => !usedSeries.includes(s));
  row.classList.add(series);
  Object.assign(row.querySelector("a"), { textContent: name, href: `../functions/${name}/` });
  const removeButton = row.querySelector("button");
  removeButton.ariaLabel = `Remove ${name}`;
  removeButton.onclick = () => {
    view.shown.delete(name);
    entries.delete(name);
    row.remove();
    applyViewChange();
    saveView();
  };
  row.append(...createControls(name));
  entries.set(name, { row, series });
  root.querySelector(".entries").append(row);
}

function setX(x, isPinned) {
  Object.assign(view, { x, isPinned });
  renderReadings();
}

function pinX(x) {
  setX(x, true);
  scheduleSave();
}

root.querySelector(".adding").onsubmit = (event) => {
  event.preventDefault();
  const name = picker.value;
  if (view.shown.has(name)) {
    status.textContent = `${name} is already shown.`;
  } else if (view.shown.size === MAX_FUNCTIONS) {
    status.textContent = `The chart shows at most ${MAX_FUNCTIONS} functions. Remove one to add ${name}.`;
  } else {
    view.shown.set(name, getDefaults(name));
    addEntry(name);
    picker.value = "";
    applyViewChange();
    saveView();
  }
};
root.querySelector(".modes").oninput = (event) => {
  view.mode = event.target.value;
  applyViewChange();
};
fromField.onchange = toField.onchange = () => {
  const range = [fromField, toField].map((field) => parseNumber(field.value));
  if (isValidRange(...range)) {
    view.range = range;
    applyViewChange();
  } else {
    status.textContent = INVALID_RANGE_MESSAGE;
  }
};
root.querySelector(".fit").onclick = () => {
  view.range = null;
  applyViewChange();
  saveView();
};
xField.oninput = () => parseNumber(xField.value) !== null && pinX(Number(xField.value));
pinCheckbox.oninput = () => setX(parseNumber(xField.value) ?? view.x, pinCheckbox.checked);
trackPointer(chart, {
  onHover: (clientX) => view.isPinned || setX(getPointerX(chart, layout, clientX), false),
  onSelect: (clientX) => pinX(getPointerX(chart, layout, clientX)),
  onRelease: saveView,
});
chart.onkeydown = (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const step = roundUpStep((layout.to - layout.from) / 100);
  if (direction) pinX(roundToStep(Number(xField.value) + direction * step, step));
};
root.addEventListener("change", (event) => event.target !== picker && saveView());

root.querySelector(`[value=${view.mode}]`).checked = true;
for (const name of view.shown.keys()) addEntry(name);
renderCurves();
status.textContent = urlErrors.join(" ");
root.classList.add("ready");
new ResizeObserver(renderChart).observe(chart);
