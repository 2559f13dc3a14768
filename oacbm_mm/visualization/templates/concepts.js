// The list of concepts, and the sum beneath it.

const FIRST_ROWS = 10;
const MORE_ROWS = 500;

// photo: as read. scores: with the user's edits. weights, bias: of the question that is asked.
const state = { photo: null, scores: null, weights: null, bias: 0, limit: FIRST_ROWS, rows: new Map() };

const isEdited = (k) => state.scores[k] !== state.photo.scores[k];
const isCorrected = (k) => isEdited(k) || state.photo.corrected.includes(k);

// Counts the score before an edit too, so that lowering a score neither loses nor rescales its row.
function strength(k) {
  if (!state.photo.vocabulary.classes) return state.scores[k];
  const score = Math.max(Math.abs(state.scores[k]), Math.abs(state.photo.scores[k]));
  return Math.abs(state.weights[k]) * score;
}

function conceptRow(k) {
  const { concepts, names, classes } = state.photo.vocabulary;
  const [part, attribute] = concepts[k];
  const row = fromTemplate("concept-row");
  row.dataset.concept = k;
  row.querySelector(".part").textContent = attribute ? `${part}: ` : "";
  row.querySelector(".attribute").textContent = attribute || part;
  if (classes) {
    row.querySelector("input").setAttribute("aria-label", names[k]);
  } else {
    row.querySelector(".score").remove();
    row.tabIndex = 0;
  }
  return row;
}

// Chooses and orders the rows. An edit does not call this, so a slider stays under the hand.
function listConcepts() {
  const { keys } = state.photo.vocabulary;
  const words = searchKey(byId("search").value).split(" ");
  const matches = range(keys.length)
    .filter((k) => words.every((word) => keys[k].includes(word)))
    .sort((a, b) => strength(b) - strength(a));
  const listed = matches.filter((k, rank) => rank < state.limit || isCorrected(k));
  state.rows = new Map(listed.map((k) => [k, conceptRow(k)]));
  byId("concepts").replaceChildren(...state.rows.values());
  byId("no-match").hidden = listed.length > 0;
  labelMore(matches.length);
  updateConcepts();
  if (listed.length) showConcept(listed[0]);
}

function labelMore(matches) {
  const left = matches - state.limit;
  const more = left > MORE_ROWS ? `Show ${MORE_ROWS} more` : `Show all ${matches}`;
  Object.assign(byId("more"), {
    hidden: matches <= FIRST_ROWS,
    textContent: left > 0 ? more : `Show top ${FIRST_ROWS}`,
    value: left > 0 ? state.limit + MORE_ROWS : FIRST_ROWS,
  });
}

function updateConcepts() {
  const { scores, weights, rows, photo } = state;
  const longest = [...rows.keys()].reduce((most, k) => Math.max(most, strength(k)), 0);
  for (const [k, row] of rows) {
    const tags = [isHidden(photo, k) && "not visible", isCorrected(k) && "corrected"];
    row.querySelector(".tag").textContent = tags.filter(Boolean).join(", ");
    row.classList.toggle("corrected", isCorrected(k));
    if (photo.vocabulary.classes) updateRow(row, scores[k], weights[k] * scores[k], longest || 1);
    else updateBar(row, scores[k], scores[k], scores[k].toFixed(2));
  }
  if (photo.vocabulary.classes) updateSum();
}

function updateRow(row, score, effect, longest) {
  const slider = row.querySelector("input");
  slider.value = score;
  slider.style.setProperty("--filled", `${100 * slider.value}%`);
  slider.setAttribute("aria-valuetext", `${score.toFixed(2)}, adds ${signed(effect)}`);
  showNumber(row.querySelector(".score data"), score, score.toFixed(2));
  updateBar(row, effect, effect / longest);
}

function updateBar(row, value, length, text) {
  row.classList.toggle("against", value < 0);
  row.querySelector(".bar").style.setProperty("--length", Math.min(Math.abs(length), 1));
  showNumber(row.querySelector(".effect data"), value, text);
}

function updateSum() {
  const { scores, weights, bias, rows } = state;
  let [all, rest] = [0, 0];
  scores.forEach((score, k) => {
    all += weights[k] * score;
    if (!rows.has(k)) rest += weights[k] * score;
  });
  const others = scores.length - rows.size;
  byId("rest-name").textContent = `${others} other concept${others === 1 ? "" : "s"}`;
  byId("rest-name").parentElement.hidden = others === 0;
  showNumber(byId("rest"), rest);
  showNumber(byId("bias"), bias);
  showNumber(byId("total"), all + bias);
}

function showConcept(k) {
  const row = state.rows.get(k);
  if (row.classList.contains("shown")) return;
  byId("concepts").querySelector(".shown")?.classList.remove("shown");
  row.classList.add("shown");
  const { photo } = state;
  byId("showing").textContent = photo.vocabulary.names[k] + (isHidden(photo, k) ? " (not visible)" : "");
  drawMap(photo, k);
}

// Not pointerenter, which also fires when the keyboard scrolls the list under a resting mouse.
for (const type of ["pointermove", "pointerdown", "focusin"]) {
  byId("concepts").addEventListener(type, ({ target }) => {
    const row = target.closest(".row");
    if (row) showConcept(Number(row.dataset.concept));
  });
}
byId("search").addEventListener("input", listConcepts);
byId("more").addEventListener("click", () => {
  state.limit = Number(byId("more").value);
  listConcepts();
});
