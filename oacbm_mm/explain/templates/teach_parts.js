// The Parts tab: one large photo to click on, and every photo's map of the chosen part.

const cross = { x: 0.5, y: 0.5 };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const offers = new Map(); // The photos that were suggested for each part.

const gallery = photoList("gallery", {
  count: 24,
  query: () => ({ list: "all", part: view.part }),
  caption: (card) => (card.absent?.includes(view.part) ? "Not there" : className(card.object)),
  draw: showMap,
});

async function refreshParts() {
  const { parts } = view.vocabulary;
  replaceControls(byId("part-list"), [parts, view.part], () => parts.map(partButton));
  const { part, photo } = view;
  const [card] = (await request("cards", { part, start: photo, count: 1 })).cards;
  if (!card) return openPhoto(0);
  view.card = card;
  showPicture(byId("picture"), byId("frame"), card, "large");
  byId("clicks").replaceChildren(...clickMarks(card.points, part));
  const isAbsent = Boolean(card.absent?.includes(part));
  byId("absent").setAttribute("aria-pressed", isAbsent);
  byId("leave-out").setAttribute("aria-pressed", card.object === LEFT_OUT);
  const task = !part ? "Add a part to begin" : isAbsent ? `${part}: not there` : `Click the ${part}`;
  setText(byId("showing"), card.object === LEFT_OUT ? "This photo is left out" : task);
  byId("verdict").textContent = byId("verdict").title = card.problem ?? card.name;
  await Promise.all([showMap(byId("map"), card, CANVAS_SIDE / 2), gallery.refresh()]);
}

function partButton({ name, photos }) {
  const made = button(name, () => choose({ part: name }), name === view.part);
  if (photos) made.append(element("small", { textContent: photos, title: `Marked on ${counted(photos, "photo")}` }));
  return made;
}

function openPhoto(photo, part = view.part) {
  if (view.tab !== "parts") {
    // The photo that was last open is not the one to click on.
    view.card = null;
    byId("picture").removeAttribute("src");
    byId("clicks").replaceChildren();
  }
  choose({ tab: "parts", photo, part });
}

// Marks the photo that is on the screen, which the one that was just asked for may not be yet.
function mark(kind, place = {}) {
  if (!view.part) return byId("add-part").elements.name.focus();
  if (view.card) edit({ kind, photo: view.card.id, part: view.part, ...place });
}

// Pressed again with no mark made, it passes over the photos that it has offered.
function suggest() {
  act(async () => {
    const { part } = view;
    const { cards } = await request("cards", { list: "next", part, count: 12 });
    if (!cards.length) throw new Error("This part is marked on every photo.");
    const offered = offers.get(part) ?? [];
    const fresh = cards.find(({ id }) => !offered.includes(id));
    offers.set(part, fresh ? [...offered, fresh.id] : [cards[0].id]);
    openPhoto(offers.get(part).at(-1));
  });
}

function nextPart() {
  const names = view.vocabulary.parts.map(({ name }) => name);
  if (names.length) choose({ part: names[(names.indexOf(view.part) + 1) % names.length] });
}

function moveCross(x, y) {
  Object.assign(cross, { x: Math.min(Math.max(x, 0), 1), y: Math.min(Math.max(y, 0), 1) });
  Object.assign(byId("cross").style, { left: `${100 * cross.x}%`, top: `${100 * cross.y}%` });
}

byId("frame").addEventListener("click", ({ clientX, clientY, shiftKey }) => {
  const { left, top, width, height } = byId("frame").getBoundingClientRect();
  moveCross((clientX - left) / width, (clientY - top) / height);
  mark(shiftKey ? "click again" : "click", cross);
});
byId("frame").addEventListener("keydown", (event) => {
  const step = event.shiftKey ? 0.1 : 0.02;
  const [across, down] = ARROWS[event.key] ?? [];
  const actions = {
    enter: () => mark(event.shiftKey ? "click again" : "click", cross),
    x: () => mark("absent"),
    delete: () => mark("forget"),
    p: nextPart,
    n: suggest,
  };
  const action = ARROWS[event.key] ? () => moveCross(cross.x + step * across, cross.y + step * down) : actions[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (ARROWS[event.key] || !event.repeat) action();
});
byId("absent").onclick = () => mark(byId("absent").ariaPressed === "true" ? "forget" : "absent");
byId("forget").onclick = () => mark("forget");
byId("leave-out").onclick = () => view.card && edit({ kind: view.card.object === LEFT_OUT ? "take in" : "leave out", photo: view.card.id });
onAdd("add-part", "add part", async () => choose({ part: (await request("vocabulary")).parts.at(-1).name }));
byId("suggest").onclick = suggest;
byId("show-map").onchange = ({ target }) => byId("frame").classList.toggle("no-map", !target.checked);
moveCross(cross.x, cross.y);
