// Turns mouse and touch events on the chart into hover, select and release callbacks.

// In pixels. A finger must move this far, mostly sideways, before its movement is a drag.
const DRAG_THRESHOLD = 8;

// A touch selects nothing until it is known to be a tap or a horizontal drag. A vertical swipe
// scrolls the page, and ends with `pointercancel` instead of `pointerup`.
export function trackPointer(chart, { onHover, onSelect, onRelease }) {
  let pressEvent = null;
  let isDragging = false;

  chart.onpointerdown = (event) => {
    if (event.button !== 0) return;
    chart.setPointerCapture(event.pointerId);
    pressEvent = event;
    isDragging = event.pointerType === "mouse";
    if (isDragging) onSelect(event.clientX);
  };
  chart.onpointermove = (event) => {
    if (!pressEvent) return onHover(event.clientX);
    const dx = Math.abs(event.clientX - pressEvent.clientX);
    const dy = Math.abs(event.clientY - pressEvent.clientY);
    isDragging ||= dx > Math.max(DRAG_THRESHOLD, dy);
    if (isDragging) onSelect(event.clientX);
  };
  chart.onpointerup = (event) => {
    if (!pressEvent) return;
    if (isDragging || Math.abs(event.clientY - pressEvent.clientY) <= DRAG_THRESHOLD) onSelect(event.clientX);
    pressEvent = null;
    onRelease();
  };
  chart.onpointercancel = () => (pressEvent = null);
}
