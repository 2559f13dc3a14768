// The list of concepts, and the sum beneath it.

const FIRST_ROWS = 10;
const MORE_ROWS = 500;

// photo: as read. scores: with the user's edits. label, rival: the question that is asked.
// answer: what `evidenceFor` makes of those. subject: the chosen object's `verdict` and `now`.
const state = { photo: null, subject: null, scores: null, label: 0, rival: null, answer: null, limit: FIRST_ROWS, rows: new Map() };

const isEdited = (k) => state.scores[k] !== state.photo.scores[k];
const isCorrected = (k) => isEdited(k) || state.photo.corrected.includes(k);

// Counts the score before an edit too, so that an edit neither loses nor rescales its row.
function strength(k) {
  const { classes, ordinary } = state.photo.vocabulary;
  if (!classes) return state.scores[k];
  const excess = Math.max(Math.abs(state.scores[k] - ordinary[k]), Math.abs(state.photo.scores[k] - ordinary[k]));
  return Math.abs(state.answer.weights[k]) * excess;
}

function rowWords(k) {
  const { classes, concepts, ordinary, presentFrom } = state.photo.vocabulary;
  if (!classes) return nameWords(concepts[k]);
  return reasonWords(concepts[k], state.scores[k], ordinary[k], !isHidden(state.photo, k), presentFrom);
}

function updateAnswer() {
  const { vocabulary } = state.photo;
  state.answer = vocabulary.classes && evidenceFor(vocabulary, state.scores, state.label, state.rival);
}

function conceptRow(k) {
  const { names, classes } = state.photo.vocabulary;
  const row = fromTemplate("concept-row");
  row.dataset.concept = k;
  if (classes) {
    row.querySelector("input").setAttribute("aria-label", names[k]);
  } else {
    row.querySelector(".score").remove();
    row.tabIndex = 0;
  }
  return row;
}

// Chooses the strongest rows, for or against, and lists them by falling evidence. A search puts its
// closest matches first. An edit does not call this, so a slider stays under the hand.
function listConcepts() {
  updateAnswer();
  const { keys } = state.photo.vocabulary;
  const distances = searchDistances(byId("search").value, keys, (k) => rowWords(k).join(""));
  const values = state.answer?.evidence ?? state.scores;
  const matches = range(keys.length)
    .filter((k) => distances[k] < Infinity)
    .sort((a, b) => distances[a] - distances[b] || strength(b) - strength(a));
  const listed = matches
    .filter((k, rank) => rank < state.limit || isCorrected(k))
    .sort((a, b) => distances[a] - distances[b] || values[b] - values[a]);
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
  updateAnswer();
  const { scores, rows, answer } = state;
  const longest = [...rows.keys()].reduce((most, k) => Math.max(most, strength(k)), 0);
  const figures = answer && updateSum();
  [...rows].forEach(([k, row], place) => {
    updateWords(row, k);
    if (answer) updateRow(row, scores[k], answer.evidence[k], signed(figures[place]), longest || 1);
    else updateBar(row, scores[k], scores[k], scores[k].toFixed(2));
  });
}

function updateWords(row, k) {
  const words = rowWords(k);
  row.querySelectorAll(".words bdi").forEach((piece, index) => (piece.textContent = words[index] ?? ""));
  const unsaid = isHidden(state.photo, k) && words[2] !== " (part not visible)";
  const tags = [unsaid && "not visible", isDoubtful(state.photo, k) && "doubtful map", isCorrected(k) && "corrected"];
  row.querySelector(".tag").textContent = tags.filter(Boolean).join(", ");
  row.classList.toggle("corrected", isCorrected(k));
}

function updateRow(row, score, evidence, figure, longest) {
  const slider = row.querySelector("input");
  slider.value = score;
  slider.style.setProperty("--filled", `${100 * slider.value}%`);
  slider.setAttribute("aria-valuetext", `${score.toFixed(2)}, adds ${figure}`);
  showNumber(row.querySelector(".score data"), score, score.toFixed(2));
  updateBar(row, evidence, evidence / longest, figure);
}

function updateBar(row, value, length, text) {
  row.classList.toggle("against", value < 0);
  row.querySelector(".bar").style.setProperty("--length", Math.min(Math.abs(length), 1));
  showNumber(row.querySelector(".effect data"), value, text);
}

// Fills in the lines beneath the rows, and returns the rows' figures, rounded so that all add up.
function updateSum() {
  const { rows, answer } = state;
  const { evidence, baseline, total } = answer;
  const rest = sum(evidence.filter((_, k) => !rows.has(k)));
  const figures = roundToSum([...Array.from(rows.keys(), (k) => evidence[k]), rest, baseline], total, 2);
  const others = evidence.length - rows.size;
  byId("rest-name").textContent = counted(others, "other concept");
  byId("rest-name").parentElement.hidden = others === 0;
  showNumber(byId("rest"), rest, signed(figures.at(-2)));
  showNumber(byId("baseline"), baseline, signed(figures.at(-1)));
  showNumber(byId("total"), total);
  return figures;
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
