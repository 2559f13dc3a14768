// Opens a photo, and keeps the whole page in step with the sliders.

const editedScores = new Map();

async function openPhoto(number) {
  byId("photo").value = album.current = number;
  const photo = await readPhoto(number);
  if (number !== album.current) return;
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
  if (photo.vocabulary.classes) explainPrediction();
  else listConcepts();
}

function correct(k, score) {
  const { photo, number, scores } = state;
  const { verdict } = entries[number];
  scores[k] = score;
  editedScores.set(number, scores);
  setVerdict(number, range(scores.length).some(isEdited) ? verdictOf(photo.vocabulary, scores, verdict) : verdict);
  showConcept(k);
  updateConcepts();
  updateClasses();
  offerClasses();
}

function reset() {
  const entry = entries[state.number];
  if (entry.now === entry.verdict) return;
  state.scores.set(state.photo.scores);
  setVerdict(state.number, entry.verdict);
  explainPrediction();
}

async function start() {
  const problems = Array.from(byId("problems").querySelectorAll("h2"), (title) => title.textContent);
  Object.assign(byId("problems-link"), { textContent: problems.join(", "), hidden: !problems.length });
  for (const layer of ["map", "outline"]) {
    byId(`show-${layer}`).addEventListener("change", ({ target }) => {
      byId("frame").classList.toggle(`no-${layer}`, !target.checked);
    });
  }
  byId("reset").addEventListener("click", reset);
  listenToSliders(correct);
  listenForQuestions();
  await offerPhotos();
  if (byId("scores")) showScorecard();
}

start();
