// Moves between photos, and keeps the prediction in step with the sliders.

const TOP_CLASSES = 5;

const entries = Array.from(blocks("entry"), parse);
const editedScores = new Map();

async function openPhoto(number) {
  byId("photo").value = number;
  const photo = await readPhoto(number);
  if (number !== byId("photo").selectedIndex) return;
  Object.assign(state, { photo, number, scores: editedScores.get(number) ?? photo.scores.slice() });
  const notes = photo.notes.map((textContent) => element("li", { textContent }));
  byId("notes").replaceChildren(...notes);
  byId("name").textContent = entries[number].name;
  byId("showing").textContent = "";
  byId("peak").hidden = true;
  byId("view").classList.toggle("ground", !photo.vocabulary.classes);
  byId("view").hidden = false;
  drawPhoto(photo, entries[number].name);
  markPosition(number);
  if (photo.vocabulary.classes) offerClasses();
  else listConcepts();
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function markPosition(number) {
  byId("position").textContent = `${number + 1} of ${entries.length}`;
  const strip = byId("strip");
  const icon = strip.children[number];
  strip.querySelector(".current")?.classList.remove("current");
  icon.classList.add("current");
  strip.scrollLeft = icon.offsetLeft - (strip.clientWidth - icon.clientWidth) / 2;
}

// Both menus list the classes from best to worst, as the photo was opened.
function offerClasses() {
  const { vocabulary, scores } = state.photo;
  const { order } = classify(vocabulary, state.scores);
  const options = () => order.map((label) => new Option(vocabulary.classes[label], label));
  state.before = classify(vocabulary, scores);
  byId("explained").replaceChildren(...options());
  byId("rival").replaceChildren(new Option("another class…", ""), ...options());
  byId("classes").replaceChildren(...order.slice(0, TOP_CLASSES).map(() => fromTemplate("class-row")));
  ask();
}

// "Why A" uses A's weights and bias; "why A and not B" uses their differences from B's.
function ask() {
  const { vocabulary } = state.photo;
  const label = Number(byId("explained").value);
  if (byId("rival").value === String(label)) byId("rival").value = "";
  for (const option of byId("rival").options) option.disabled = option.value === String(label);
  const comparing = byId("rival").value !== "";
  state.weights = weightsOf(vocabulary, label);
  state.bias = vocabulary.bias[label];
  if (comparing) {
    const rival = Number(byId("rival").value);
    state.weights = weightsOf(vocabulary, rival).map((w, k) => state.weights[k] - w);
    state.bias -= vocabulary.bias[rival];
  }
  const [name, rivalName] = ["explained", "rival"].map((id) => byId(id).selectedOptions[0].text);
  byId("effect-name").textContent = comparing ? "Difference" : "Contribution";
  byId("bias-name").textContent = comparing ? "Difference in bias" : "Bias";
  byId("total-name").textContent = comparing ? `Lead of ${name} over ${rivalName}` : `Logit of ${name}`;
  listConcepts();
  updateClasses();
}

function updateClasses() {
  const { vocabulary } = state.photo;
  const { logits, order, probabilities } = classify(vocabulary, state.scores);
  const [best, first] = [order[0], state.before.order[0]];
  const edited = range(state.scores.length).some(isEdited);
  const before = `${vocabulary.classes[first]}, ${percent(state.before.probabilities[first])}`;
  byId("prediction").textContent = vocabulary.classes[best];
  byId("probability").textContent = `${percent(probabilities[best])} · logit ${signed(logits[best])}`;
  byId("verdict").textContent = `${percent(probabilities[best])} · ${vocabulary.classes[best]}`;
  byId("before").textContent = edited ? `Before your corrections: ${before}` : "";
  byId("reset").setAttribute("aria-disabled", !edited);
  byId("classes").querySelectorAll("button").forEach((button, rank) => {
    const label = order[rank];
    button.value = label;
    button.title = `Explain ${vocabulary.classes[label]}`;
    button.setAttribute("aria-pressed", button.value === byId("explained").value);
    button.querySelector(".class").textContent = vocabulary.classes[label];
    button.querySelector("i").style.width = percent(probabilities[label]);
    showNumber(button.querySelector("data"), probabilities[label], percent(probabilities[label]));
  });
}

function listenForCorrections() {
  byId("concepts").addEventListener("input", ({ target }) => {
    const k = Number(target.closest(".row").dataset.concept);
    state.scores[k] = target.valueAsNumber;
    editedScores.set(state.number, state.scores);
    showConcept(k);
    updateConcepts();
    updateClasses();
  });
  byId("reset").addEventListener("click", () => {
    state.scores.set(state.photo.scores);
    ask();
  });
  byId("classes").addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (!button) return;
    byId("explained").value = button.value;
    ask();
  });
  for (const id of ["explained", "rival"]) byId(id).addEventListener("change", ask);
}

function offerPhotos() {
  const menu = byId("photo");
  entries.forEach(({ name, prediction, icon }, number) => {
    const title = name.split(/[\\/]/).pop() + (prediction === null ? "" : ` — ${prediction}`);
    menu.add(new Option(title, number));
    byId("strip").append(element("img", { src: icon, alt: "", title, onclick: () => openPhoto(number) }));
  });
  const step = (by) => openPhoto((menu.selectedIndex + by + entries.length) % entries.length);
  menu.addEventListener("change", () => step(0));
  byId("previous").addEventListener("click", () => step(-1));
  byId("next").addEventListener("click", () => step(1));
  byId("photos").hidden = byId("strip").hidden = entries.length < 2;
}

function start() {
  const problems = Array.from(byId("problems").querySelectorAll("h2"), (title) => title.textContent);
  Object.assign(byId("problems-link"), { textContent: problems.join(", "), hidden: !problems.length });
  for (const layer of ["map", "outline"]) {
    byId(`show-${layer}`).addEventListener("change", ({ target }) => {
      byId("frame").classList.toggle(`no-${layer}`, !target.checked);
    });
  }
  listenForCorrections();
  offerPhotos();
  if (entries.length) openPhoto(0);
}

start();
