// Shows the concept whose row is under the mouse, the finger or the focus.

// A browser gives a touch to any control that is near, even one of another row. This is what it landed on.
let pressed = null;

function showRowOf(target) {
  const row = target?.closest("#concepts .row");
  if (row) holdStill(row, () => showConcept(conceptOf(row)));
}

function ignoreIfMoved(event) {
  if (!event.detail || event.target.contains(pressed)) return;
  event.preventDefault();
  event.stopPropagation();
}

function listenToRows() {
  const listen = (type, listener) => byId("concepts").addEventListener(type, listener, { capture: true });
  listen("pointerdown", ({ clientX, clientY }) => showRowOf((pressed = document.elementFromPoint(clientX, clientY))));
  // Not pointerenter, which also fires when the keyboard scrolls the list under a resting mouse.
  listen("pointermove", ({ target, pointerType }) => pointerType !== "touch" && showRowOf(target));
  listen("focusin", ({ target }) => showRowOf(target));
  listen("mousedown", ignoreIfMoved);
  listen("click", ignoreIfMoved);
}
