// Pages of photos, each under its map.

const CARD_SIDE = 128;
const LEFT_OUT = null; // In place of a photo's class.
const photoLists = [];

const className = (key) => (key === LEFT_OUT ? "Left out" : (view.vocabulary.classes.find((one) => one.key === key)?.name ?? ""));

function showPicture(image, frame, card, size) {
  const source = address(`/photos/${card.id}/${size}`);
  image.onload = () => frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  if (card.problem) image.removeAttribute("src");
  else if (image.getAttribute("src") !== source) image.src = source;
}

async function showMap(canvas, card, side = CARD_SIDE) {
  const maps = card.map && (await unpackGrids(card.map));
  canvas.width = canvas.height = side;
  if (maps) paintMap(canvas, maps, 0);
}

function clickMarks(points, shown) {
  return points.map(([part, x, y]) => {
    const mark = element("span", { className: part === shown ? "click current" : "click" });
    mark.dataset.part = part;
    Object.assign(mark.style, { left: `${100 * x}%`, top: `${100 * y}%` });
    return mark;
  });
}

// Makes the children anew only if `facts` have changed, so that an open menu does not close.
// The focus goes back to the control that stands in the same place.
function replaceControls(parent, facts, make) {
  if (parent.dataset.facts === JSON.stringify(facts)) return;
  parent.dataset.facts = JSON.stringify(facts);
  const controls = () => [...parent.querySelectorAll("button, select")];
  const place = controls().indexOf(document.activeElement);
  parent.replaceChildren(...make());
  if (place >= 0) (controls()[place] ?? controls().at(-1))?.focus({ preventScroll: true });
}

// Takes [value, text] pairs.
function setOptions(select, pairs, chosen) {
  replaceControls(select, pairs, () => pairs.map(([value, text]) => new Option(text, value)));
  if (select.value !== chosen) select.value = chosen;
  return select;
}

function button(textContent, onclick, pressed) {
  const made = element("button", { textContent, onclick });
  if (pressed !== undefined) made.setAttribute("aria-pressed", pressed);
  return made;
}

// `query` says which photos, `draw` what lies over each, and `caption` and `controls` what stands under it.
// The photos keep their places until the list is `loose`, so an answer never brings another under the pointer.
function photoList(id, { count, query, caption, draw = () => {}, controls = () => [] }) {
  byId(id).append(fromTemplate("list"));
  const [items, position] = ["ul", "nav span"].map((selector) => byId(id).querySelector(selector));
  const [back, on, again] = byId(id).querySelectorAll("nav button");
  const list = { start: 0, cards: [], asked: null, loose: true, refresh };
  const firstSeen = new Map(); // Each photo's card, as it was when the model first had a guess for it.
  const stillListed = () => list.cards.filter((card) => card.listed).length;

  async function refresh() {
    const asked = query();
    if (JSON.stringify(asked) !== list.asked && id !== "gallery") Object.assign(list, { start: 0, loose: true });
    const shown = list.loose ? [] : list.cards.map((card) => card.id);
    if (list.loose) firstSeen.clear();
    Object.assign(list, { asked: JSON.stringify(asked), loose: false });
    const { cards, total, changed, empty } = await request("cards", { ...asked, shown, start: list.start, count });
    list.cards = cards;
    if (!cards.length && list.start) return (list.start = 0), refresh();
    while (items.children.length > cards.length) items.lastChild.remove();
    while (items.children.length < cards.length) items.append(fromTemplate("photo-card"));
    await Promise.all(cards.map((card, place) => fill(items.children[place], card, asked)));
    const last = list.start + stillListed();
    const span = last > list.start ? `${list.start + 1} to ${last} of` : "None here of";
    position.textContent = total ? `${span} ${total.toLocaleString("en")}` : empty;
    back.ariaDisabled = list.start === 0;
    on.ariaDisabled = last >= total;
    again.ariaDisabled = !changed;
    back.hidden = on.hidden = again.hidden = !cards.length;
  }

  function fill(item, card, asked) {
    const thumb = item.querySelector(".thumb");
    item.dataset.photo = card.id;
    item.classList.toggle("dealt-with", !card.listed || card.object === LEFT_OUT);
    Object.assign(thumb, { title: card.name, ariaLabel: `Open ${card.name}` });
    thumb.onclick = () => openPhoto(card.id, id === "gallery" ? view.part : asked.part);
    thumb.ariaCurrent = id === "gallery" && card.id === view.photo;
    showPicture(item.querySelector("img"), thumb, card, "small");
    const own = card.points.filter(([part]) => part === asked.part);
    item.querySelector(".clicks").replaceChildren(...clickMarks(own, asked.part));
    item.querySelector(".caption").textContent = card.problem ? "Unreadable" : card.waiting ? "Waiting…" : caption(card);
    if (!firstSeen.get(card.id)?.guess) firstSeen.set(card.id, card);
    const first = firstSeen.get(card.id);
    const names = view.vocabulary.classes.map(({ key, name }) => [key, name]);
    const facts = [card.id, card.object, card.answer, card.confirmed, card.problem, first.object, first.guess, asked, names];
    replaceControls(item.querySelector(".line"), facts, () => (card.problem ? [] : controls(card, asked, first)));
    return draw(item.querySelector("canvas"), card);
  }

  for (const [control, step] of [[back, () => -count], [on, stillListed], [again, () => 0]]) {
    control.onclick = () => {
      if (control.ariaDisabled === "true" || list.loose) return;
      Object.assign(list, { start: Math.max(list.start + step(), 0), loose: true });
      refreshPage();
    };
  }
  photoLists.push(list);
  return list;
}
