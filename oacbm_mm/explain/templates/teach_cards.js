// Pages of photos, each under its map.

const CARD_SIDE = 128;

function showPicture(image, frame, card, size) {
  const source = address(`/photos/${card.id}/${size}`);
  image.onload = () => frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  if (card.problem) image.removeAttribute("src");
  else if (image.getAttribute("src") !== source) image.src = source;
}

async function showMap(canvas, card, side) {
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

// Replaces the children, and gives the focus back to the control that stands in the same place.
function replaceControls(parent, children) {
  const controls = () => [...parent.querySelectorAll("button, select")];
  const place = controls().indexOf(document.activeElement);
  parent.replaceChildren(...children);
  if (place >= 0) (controls()[place] ?? controls().at(-1))?.focus();
}

function button(textContent, onclick, pressed) {
  const made = element("button", { textContent, onclick });
  if (pressed !== undefined) made.setAttribute("aria-pressed", pressed);
  return made;
}

// `query` says which photos, `caption` and `controls` what stands under each, and `empty` why there are none.
function photoList(id, { count, query, caption, controls = () => [], empty }) {
  byId(id).append(fromTemplate("list"));
  const [items, position] = ["ul", "nav span"].map((selector) => byId(id).querySelector(selector));
  const [back, on] = byId(id).querySelectorAll("nav button");
  const list = { start: 0, total: 0, cards: [], asked: null, refresh };

  async function refresh() {
    const asked = JSON.stringify(query());
    if (asked !== list.asked && id !== "gallery") list.start = 0;
    Object.assign(list, { asked }, await request("cards", { ...query(), start: list.start, count }));
    if (!list.cards.length && list.start) return (list.start = 0), refresh();
    while (items.children.length > list.cards.length) items.lastChild.remove();
    while (items.children.length < list.cards.length) items.append(fromTemplate("photo-card"));
    await Promise.all(list.cards.map((card, place) => fill(items.children[place], card)));
    const last = list.start + list.cards.length;
    position.textContent = list.total ? `${list.start + 1} to ${last} of ${list.total.toLocaleString("en")}` : empty();
    back.hidden = on.hidden = list.total <= count;
    back.setAttribute("aria-disabled", list.start === 0);
    on.setAttribute("aria-disabled", last >= list.total);
  }

  function fill(item, card) {
    const thumb = item.querySelector(".thumb");
    item.dataset.photo = card.id;
    Object.assign(thumb, { title: card.name, ariaLabel: `Open ${card.name}`, onclick: () => openPhoto(card.id) });
    thumb.ariaCurrent = id === "gallery" && card.id === view.photo;
    showPicture(item.querySelector("img"), thumb, card, "small");
    const own = card.points.filter(([part]) => part === query().part);
    item.querySelector(".clicks").replaceChildren(...clickMarks(own, query().part));
    item.querySelector(".caption").textContent = card.problem ? "Unreadable" : card.waiting ? "Waiting…" : caption(card);
    const line = item.querySelector(".line");
    const shown = JSON.stringify([card.id, card.object, card.answer, card.guess, list.asked, view.vocabulary.classes]);
    // Controls that stay the same stay in place, so that an open menu does not close.
    if (line.dataset.shown !== shown) replaceControls(line, card.problem ? [] : controls(card));
    line.dataset.shown = shown;
    return showMap(item.querySelector("canvas"), card, CARD_SIDE);
  }

  for (const [control, step] of [[back, -count], [on, count]]) {
    control.onclick = () => {
      if (control.ariaDisabled === "true") return;
      list.start += step;
      refreshPage();
    };
  }
  return list;
}
