// Turns a slider's moves into corrections, and a finger's tap or scroll into none.

// In pixels: how far a mouse and a finger go before they drag, and how near the model's score draws the thumb to it.
const MOUSE_SLIP = 3;
const FINGER_SLIP = 16;
const SNAP = 2;

// Where the thumb's centre can go, and how far the thumb reaches from it.
function trackOf(slider) {
  const { left, width } = slider.getBoundingClientRect();
  const thumb = parseFloat(getComputedStyle(slider).getPropertyValue("--thumb"));
  return { start: left + thumb / 2, length: width - thumb, reach: thumb / 2 };
}

function scoreAt(x, { start, length }, original) {
  const share = (x - start) / length;
  if (Math.abs(share - original) * length <= SNAP) return original;
  return Math.round(100 * Math.min(Math.max(share, 0), 1)) / 100;
}

// A browser moves a range input as soon as a finger lands on it, or even near it. So the input takes
// only keys, and pointers are followed here.
function listenToSliders(correct) {
  const list = byId("concepts");
  let drag = null;

  function follow({ pointerId, clientX, clientY }) {
    if (!drag || pointerId !== drag.pointerId) return;
    const [across, down] = [Math.abs(clientX - drag.clientX), Math.abs(clientY - drag.clientY)];
    drag.begun ||= drag.byMouse ? across >= MOUSE_SLIP : across >= Math.max(FINGER_SLIP, 2 * down);
    if (drag.begun) correct(drag.k, scoreAt(clientX, drag.track, state.photo.scores[drag.k]));
  }

  list.addEventListener("pointerdown", (event) => {
    const { pointerId, pointerType, clientX, clientY } = event;
    const slider = pressed?.closest(".slider");
    if (!slider || !event.isPrimary || event.button) return;
    const [k, track, byMouse] = [conceptOf(slider), trackOf(slider), pointerType === "mouse"];
    const before = state.scores[k];
    const offThumb = Math.abs(clientX - track.start - before * track.length) > track.reach;
    drag = { k, track, before, byMouse, pointerId, clientX, clientY, begun: byMouse && offThumb };
    slider.setPointerCapture(pointerId);
    follow(event);
  });
  list.addEventListener("mousedown", (event) => {
    if (!event.target.matches(".slider")) return;
    event.preventDefault();
    event.target.querySelector("input").focus({ preventScroll: true, focusVisible: false });
  });
  list.addEventListener("pointermove", follow);
  // The browser has taken the gesture for a scroll or a pinch.
  list.addEventListener("pointercancel", () => drag?.begun && correct(drag.k, drag.before));
  document.addEventListener("lostpointercapture", () => (drag = null));
  list.addEventListener("input", ({ target }) => correct(conceptOf(target), target.valueAsNumber));
  list.addEventListener("click", ({ target }) => {
    if (!target.matches(".undo")) return;
    const k = conceptOf(target);
    state.rows.get(k).querySelector("input").focus({ preventScroll: true });
    correct(k, state.photo.scores[k]);
  });
}
