// Shrinks formulas to fit their box, and labels every table, output or formula that still scrolls.

const MIN_FORMULA_SCALE = 0.75;

function fitFormula(box) {
  const formula = box.firstElementChild;
  formula.style.zoom = "";
  const scale = box.clientWidth / box.scrollWidth;
  // Text does not scale exactly in proportion, so 2% is left spare.
  if (scale < 1) formula.style.zoom = Math.max(MIN_FORMULA_SCALE, 0.98 * scale);
}

// site.css fades the edges beyond which there is more content.
function markClippedEdges(box) {
  box.classList.toggle("clipped-right", box.scrollWidth - box.clientWidth - box.scrollLeft > 1);
  box.classList.toggle("clipped-bottom", box.scrollHeight - box.clientHeight - box.scrollTop > 1);
}

function describeOverflow(box) {
  const scrollsSideways = box.scrollWidth > box.clientWidth + 1;
  if (!box.querySelector("table")) return scrollsSideways ? "Scroll for the rest →" : "";
  const scrollsDown = box.scrollHeight > box.clientHeight + 1;
  const directions = [scrollsSideways && "columns →", scrollsDown && "rows ↓"].filter(Boolean);
  return directions.length ? `Scroll for more ${directions.join(" and ")}` : "";
}

function observeOverflow(box) {
  const hint = Object.assign(document.createElement("div"), { className: "scroll-hint" });
  (box.closest(".output") ?? box).before(hint);
  const update = () => {
    if (box.matches(".equation")) fitFormula(box);
    hint.textContent = describeOverflow(box);
    markClippedEdges(box);
  };
  // `update` changes the layout, which is an error inside a ResizeObserver callback.
  new ResizeObserver(() => requestAnimationFrame(update)).observe(box);
  document.fonts.addEventListener("loadingdone", update);
  box.addEventListener("scroll", () => markClippedEdges(box));
}

// The theme wraps tables in scroll boxes when `document$` emits.
document$.subscribe(() =>
  document.querySelectorAll(".md-typeset__scrollwrap, .equation, .output code").forEach(observeOverflow),
);
