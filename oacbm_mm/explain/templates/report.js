// Opens a photo or one of its objects, and keeps the whole page in step with the sliders.

async function openPhoto(number, place = entries[number].place) {
  const entry = entries[number];
  byId("photo").value = album.current = number;
  entry.place = place;
  const photo = await readPhoto(number, place);
  if (number !== album.current || place !== entry.place) return;
  entry.subjects ??= photo.objects.map(({ main, verdict }) => (main ? entry : { verdict, now: verdict }));
  const subject = entry.subjects[place] ?? entry;
  const sameScene = number === state.number;
  Object.assign(state, { photo, number, subject, scores: (subject.scores ??= photo.scores.slice()) });
  if (!sameScene) drawScene(photo, (chosen) => openPhoto(number, chosen));
  markObject(photo, entry.subjects.indexOf(subject));
  showNotes("shared-notes", photo.vocabulary.notes);
  byId("name").textContent = entries[number].name;
  byId("showing").textContent = "";
  byId("peak").hidden = true;
  byId("view").classList.toggle("ground", !photo.vocabulary.classes);
  byId("view").hidden = false;
  drawPhoto(photo, entries[number].name);
  markPosition(number);
  if (photo.vocabulary.classes) explainPrediction();
  else listConcepts();
  drawParts(photo);
}

function correct(k, score) {
  const { photo, subject, scores } = state;
  const { verdict } = subject;
  // A slider has two decimals, so only this can take it back to the model's own score.
  scores[k] = score.toFixed(2) === photo.scores[k].toFixed(2) ? photo.scores[k] : score;
  holdStill(state.rows.get(k), () => {
    setVerdict(range(scores.length).some(isEdited) ? verdictOf(photo.vocabulary, scores, verdict) : verdict);
    updateConcepts();
    showConcept(k);
    drawParts(photo);
    updateClasses();
    offerClasses();
  });
}

function reset() {
  const { now, verdict } = state.subject;
  if (now === verdict) return;
  state.scores.set(state.photo.scores);
  setVerdict(verdict);
  explainPrediction();
  drawParts(state.photo);
}

function showLayers() {
  for (const layer of ["map", "outline"]) byId("frame").classList.toggle(`no-${layer}`, !byId(`show-${layer}`).checked);
  byId("view").classList.toggle("with-parts", byId("show-parts").checked);
}

function start() {
  const problems = Array.from(byId("problems").querySelectorAll("h2"), (title) => title.textContent);
  Object.assign(byId("problems-link"), { textContent: problems.join(", "), hidden: !problems.length });
  byId("layers").addEventListener("change", showLayers);
  byId("reset").addEventListener("click", reset);
  listenToRows();
  pinPhoto();
  listenToSliders(correct);
  listenForQuestions();
  offerPhotos();
  if (byId("scores")) showScorecard();
  if (byId("by-concept")) listConceptScores();
}

start();
