// The list of concepts, and the sum beneath it.

const FIRST_ROWS = 10;
const MORE_ROWS = 500;

// photo: as read. scores: with the user's edits. label, rival: the question that is asked.
// answer: what `evidenceFor` makes of those. subject: the chosen object's `verdict` and `now`.
// states, located: as an `Explanation` has them, for the edited scores.
const state = { photo: null, subject: null, scores: null, label: 0, rival: null, answer: null, limit: FIRST_ROWS, rows: new Map() };

const conceptOf = (target) => Number(target.closest(".row").dataset.concept);
const isReadable = (k) => state.photo.vocabulary.readable[k];
const isEdited = (k) => state.scores[k] !== state.photo.scores[k];
const isInFocus = (k) => cellFocus()?.concept === k;
const labelled = (answer) => `labelled ${answer ? "yes" : "no"}`;
const isCorrected = (k) => isEdited(k) || state.photo.corrected.includes(k);

// Counts the score before an edit too, so that an edit neither loses nor rescales its row.
function strength(k) {
  const { classes, ordinary } = state.photo.vocabulary;
  if (!classes) return isReadable(k) ? state.scores[k] : -1;
  const excess = Math.max(Math.abs(state.scores[k] - ordinary[k]), Math.abs(state.photo.scores[k] - ordinary[k]));
  return Math.abs(state.answer.weights[k]) * excess;
}

function rowWords(k) {
  const { classes, concepts, wording } = state.photo.vocabulary;
  return conceptWords(wording, concepts[k], state.states[k], classes ? "" : wording.where);
}

const fitsEvidence = (k) => canBeReason(state.states[k], state.scores[k], state.photo.vocabulary.ordinary[k]);
const isReason = (k) => state.answer?.evidence[k] > 0 && fitsEvidence(k);

function updateAnswer() {
  const { photo, scores } = state;
  const { classes, concepts, partOf, readable, wording } = photo.vocabulary;
  const [visible, mapped] = [visibleConcepts(photo, scores), new Set(photo.mappedParts)];
  state.states = visible.map((found, k) => conceptState(wording, scores[k], found, readable[k]));
  state.located = visible.map((found, k) => found && mapped.has(partOf[k]) && (readable[k] || concepts[k][1] !== ""));
  state.answer = classes && evidenceFor(photo.vocabulary, scores, state.label, state.rival);
}

function conceptRow(k) {
  const { names, classes } = state.photo.vocabulary;
  const row = fromTemplate("concept-row");
  row.dataset.concept = k;
  row.classList.toggle("unreadable", !isReadable(k));
  if (classes && isReadable(k)) {
    row.querySelector("input").setAttribute("aria-label", names[k]);
    row.querySelector(".undo").setAttribute("aria-label", `Undo ${names[k]}`);
  } else {
    if (!classes) row.querySelector(".score").remove();
    row.tabIndex = 0;
  }
  return row;
}

// Chooses the strongest rows, for or against, and lists them by falling evidence, the reasons first.
// A search puts its closest matches before all. An edit does not call this, so a slider stays under the hand.
function listConcepts() {
  updateAnswer();
  const { keys } = state.photo.vocabulary;
  const distances = searchDistances(byId("search").value, keys, (k) => rowWords(k).join(""));
  const values = state.answer?.evidence ?? range(keys.length).map(strength);
  const matches = range(keys.length)
    .filter((k) => distances[k] < Infinity)
    .sort((a, b) => distances[a] - distances[b] || strength(b) - strength(a));
  const listed = matches
    .filter((k, rank) => rank < state.limit || isCorrected(k) || isInFocus(k))
    .sort((a, b) => distances[a] - distances[b] || isInFocus(b) - isInFocus(a) || isReason(b) - isReason(a) || values[b] - values[a]);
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
  const { vocabulary, notes } = state.photo;
  showNotes("notes", [...notes, ...notFoundNotes(vocabulary, state.states)]);
  byId("no-reason").textContent = answer ? noReason() : "";
}

function noReason() {
  const { readable, wording } = state.photo.vocabulary;
  if (state.subject.now.unknown) return wording.noReason.unknown;
  if (!readable.includes(true)) return wording.noReason.unreadable;
  return range(readable.length).some(isReason) ? "" : wording.noReason.none;
}

function showNotes(id, notes) {
  byId(id).replaceChildren(...notes.map((textContent) => element("li", { textContent })));
}

function updateWords(row, k) {
  const words = rowWords(k);
  row.querySelectorAll(".words bdi").forEach((piece, index) => (piece.textContent = words[index] ?? ""));
  // Without this, the words would seem to go against the sign of the evidence.
  const contrary = state.answer && isReadable(k) && Math.abs(state.answer.evidence[k]) >= 0.005 && !fitsEvidence(k);
  const side = state.states[k] === "present" ? "below" : "above";
  const truth = isInFocus(k) && labelled(cellFocus().answers.get(entries[state.number]));
  const tags = [truth, contrary && `score ${side} usual`, isDoubtful(state.photo, k) && "doubtful map", isCorrected(k) && "corrected"];
  row.querySelector(".tag").textContent = tags.filter(Boolean).join(", ");
  row.classList.toggle("corrected", isCorrected(k));
  row.classList.toggle("edited", isEdited(k));
}

function updateRow(row, score, evidence, figure, longest) {
  const slider = row.querySelector("input");
  slider.value = score.toFixed(2);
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
  const { photo } = state;
  const doubt = state.subject.now?.unknown ? "Not to be trusted: " : "";
  byId("showing").textContent = doubt + rowWords(k).join("");
  byId("peak").hidden = !state.located[k];
  if (row.classList.contains("shown")) return;
  byId("concepts").querySelector(".shown")?.classList.remove("shown");
  row.classList.add("shown");
  drawMap(photo, k);
}

byId("search").addEventListener("input", listConcepts);
byId("more").addEventListener("click", () => {
  state.limit = Number(byId("more").value);
  listConcepts();
});
