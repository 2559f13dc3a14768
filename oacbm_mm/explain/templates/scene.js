// Draws the whole photo with its objects, and all the parts of the chosen one.

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const boxPath = ([x0, y0, x1, y1]) => `M${x0} ${y0}H${x1}V${y1}H${x0}Z`;
const boxArea = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);

// A number at a point of the photo, over a picture of this window.
function numberTag(number, [x, y], [left, top, width, height]) {
  const tag = element("b", { textContent: number });
  tag.style.setProperty("--x", `${(100 * (x - left)) / width}%`);
  tag.style.setProperty("--y", `${(100 * (y - top)) / height}%`);
  return tag;
}

// `choose` is called with the place of the object that the reader picks.
function drawScene(photo, choose) {
  const whole = [0, 0, ...photo.size];
  const objects = photo.objects.length || !photo.crop ? photo.objects : [photo];
  byId("scene-holder").hidden = !objects.length || (objects.length === 1 && !objects[0].crop);
  byId("stage").className = byId("scene-holder").hidden ? "" : objects.length > 1 ? "several" : "located";
  byId("objects").hidden = objects.length < 2;
  byId("scene-holder").style.setProperty("--aspect", photo.size[0] / photo.size[1]);
  byId("scene-picture").src = photo.picture;
  byId("shapes").setAttribute("viewBox", whole.join(" "));
  const choosing = (place) => (objects.length > 1 ? () => choose(place) : null);
  // A small object lies over a large one, and every outline over every box, so each can be clicked.
  const order = range(objects.length).sort((a, b) => boxArea(objects[b].box) - boxArea(objects[a].box));
  const layer = (kind, pathOf) =>
    order.map((place) => {
      const path = shape("path", { class: kind, d: pathOf(objects[place]), "data-place": place });
      return Object.assign(path, { onclick: choosing(place) });
    });
  byId("shapes").replaceChildren(
    shape("path", { id: "window" }),
    ...layer("box", ({ box }) => boxPath(box)),
    ...layer("edge", ({ outline, box }) => outline || boxPath(box)),
  );
  const tags = objects.map(({ middle }, place) => Object.assign(numberTag(place + 1, middle, whole), { onclick: choosing(place) }));
  byId("object-tags").replaceChildren(...(objects.length > 1 ? tags : []));
  const choices = photo.objects.map((_, place) => {
    const choice = fromTemplate("object-choice");
    choice.querySelector("b").textContent = place + 1;
    return Object.assign(choice, { onchange: choosing(place) });
  });
  byId("objects").replaceChildren(...choices);
}

// `place` is -1 where the photo lists no objects.
function markObject(photo, place) {
  byId("window").setAttribute("d", photo.crop ? boxPath([0, 0, ...photo.size]) + boxPath(photo.crop.window) : "");
  for (const path of byId("shapes").querySelectorAll("[data-place]")) {
    path.classList.toggle("chosen", !photo.objects.length || Number(path.dataset.place) === place);
  }
  [...byId("object-tags").children].forEach((tag, number) => tag.classList.toggle("chosen", number === place));
  byId("objects").querySelectorAll("input").forEach((input, number) => (input.checked = number === place));
  labelObjects();
}

function labelObjects() {
  entries[state.number].subjects.forEach(({ now, verdict }, place) => {
    const answer = !now ? "Object" : now.unknown ? "None of these" : `${now.prediction} ${percent(now.confidence, 0)}`;
    byId("objects").children[place].querySelector("bdi").textContent = answer + (now === verdict ? "" : " (corrected)");
    for (const path of byId("shapes").querySelectorAll(`[data-place="${place}"]`)) {
      path.classList.toggle("unknown", Boolean(now?.unknown));
    }
  });
}

function drawParts(photo) {
  const view = windowOf(photo);
  const located = new Set(photo.vocabulary.partOf.filter((_, k) => state.located[k]));
  const drawn = photo.regions.filter(({ part }) => located.has(part)).map(({ part, name, colour, path, middle }, place) => {
    const region = shape("path", { d: path });
    const title = name + (photo.doubtfulParts.includes(part) ? " (doubtful map)" : "");
    const [tag, line] = [numberTag(place + 1, middle, view), element("li")];
    region.append(Object.assign(shape("title", {}), { textContent: title }));
    line.append(element("b", { textContent: place + 1 }), " ", element("bdi", { textContent: title }));
    const stress = (on) => [region, line].forEach((one) => one.classList.toggle("pointed", on));
    for (const one of [region, tag, line]) {
      one.style.setProperty("--colour", colour);
      Object.assign(one, { onpointerenter: () => stress(true), onpointerleave: () => stress(false) });
    }
    return { region, tag, line };
  });
  byId("parts").setAttribute("viewBox", view.join(" "));
  byId("parts").replaceChildren(...drawn.map(({ region }) => region));
  byId("part-tags").replaceChildren(...drawn.map(({ tag }) => tag));
  byId("legend").replaceChildren(...drawn.map(({ line }) => line));
  byId("no-parts").hidden = drawn.length > 0;
}
