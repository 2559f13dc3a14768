// Turns a slider's moves into corrections, and a finger's scroll into none.

const DRAG_FROM = 8; // pixels

// A browser moves a slider as soon as a finger lands on it. That counts only once the finger has gone
// sideways, or has tapped.
function listenToSliders(correct) {
  const list = byId("concepts");
  const conceptOf = (slider) => Number(slider.closest(".row").dataset.concept);
  let touch = null;
  const listen = (type, listener) => list.addEventListener(type, listener, { capture: true, passive: type !== "touchend" });

  listen("touchstart", ({ target, changedTouches: [{ screenX, screenY }] }) => {
    touch = target.matches("input") ? { screenX, screenY, gesture: null, value: null } : null;
  });
  listen("touchmove", ({ changedTouches: [{ screenX, screenY }] }) => {
    if (!touch || touch.gesture) return;
    const [across, down] = [Math.abs(screenX - touch.screenX), Math.abs(screenY - touch.screenY)];
    if (Math.max(across, down) >= DRAG_FROM) touch.gesture = across > down ? "drag" : "scroll";
  });
  listen("pointercancel", () => touch && (touch.gesture ??= "scroll"));
  listen("touchcancel", () => (touch = null));
  listen("touchend", ({ target, cancelable }) => {
    // The touch that stops a gliding page cannot be cancelled, and is no tap.
    if (touch && !touch.gesture && touch.value !== null && cancelable) correct(conceptOf(target), touch.value);
    touch = null;
  });
  listen("input", ({ target }) => {
    const k = conceptOf(target);
    if (!touch || touch.gesture === "drag") return correct(k, target.valueAsNumber);
    touch.value = target.valueAsNumber;
    target.value = state.scores[k];
  });
}
