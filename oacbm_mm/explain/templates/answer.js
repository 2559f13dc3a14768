// The prediction, the top classes, and the question that the list of concepts answers.

const TOP_CLASSES = 5;

// Asks why the photo is what it is now predicted to be.
function explainPrediction() {
  const { classes } = state.photo.vocabulary;
  const rows = range(Math.min(TOP_CLASSES, classes.length)).map(() => fromTemplate("class-row"));
  byId("classes").replaceChildren(...rows);
  ask(state.subject.now.label, null);
}

// "Why A", or "why A and not B".
function ask(label, rival) {
  Object.assign(state, { label, rival: rival === label ? null : rival });
  const { classes } = state.photo.vocabulary;
  const comparing = state.rival !== null;
  byId("effect-name").textContent = comparing ? "Difference" : "Evidence";
  byId("baseline-name").textContent = comparing
    ? "Baseline: the lead in an ordinary photo"
    : "Baseline: an ordinary photo, and what all classes share";
  byId("total-name").textContent = comparing
    ? `Lead of ${classes[label]} over ${classes[rival]}`
    : `Logit of ${classes[label]}`;
  offerClasses();
  listConcepts();
  updateClasses();
}

// Both menus list the classes from best to worst.
function offerClasses() {
  const { vocabulary } = state.photo;
  const { order } = classify(vocabulary, state.scores);
  const options = () => order.map((label) => new Option(vocabulary.classes[label], label));
  byId("explained").replaceChildren(...options());
  byId("rival").replaceChildren(new Option("another class…", ""), ...options());
  byId("explained").value = state.label;
  byId("rival").value = state.rival ?? "";
  for (const option of byId("rival").options) option.disabled = option.value === String(state.label);
}

function updateClasses() {
  const { vocabulary } = state.photo;
  const { order, probabilities } = classify(vocabulary, state.scores);
  const top = order.slice(0, TOP_CLASSES).map((label) => probabilities[label]);
  const figures = roundToSum([...top, 1 - sum(top)], 1, 3).map((share) => percent(share));
  byId("classes").querySelectorAll("button").forEach((button, rank) => {
    const label = order[rank];
    button.value = label;
    button.title = `Explain ${vocabulary.classes[label]}`;
    button.setAttribute("aria-pressed", label === state.label);
    button.querySelector(".class").textContent = vocabulary.classes[label];
    button.querySelector("i").style.width = percent(top[rank]);
    showNumber(button.querySelector("data"), top[rank], figures[rank]);
  });
  updateHeading(state.subject, figures[0]);
  updateTruth(state.subject);
}

function updateHeading({ now, verdict }, share) {
  const { threshold } = state.photo.vocabulary;
  const nearest = now.empty ? "" : `The nearest is ${now.prediction}`;
  const before = verdict.unknown ? "None of these" : `${verdict.prediction}, ${percent(verdict.confidence, 0)}`;
  byId("right").classList.toggle("unknown", now.unknown);
  byId("why").textContent = now.unknown ? "Why nearer" : "Why";
  byId("answer").classList.toggle("may-be-unknown", threshold !== null);
  byId("prediction").textContent = now.unknown ? "None of these" : now.prediction;
  byId("probability").textContent = now.unknown ? nearest : `${share} · logit ${signed(now.logit)}`;
  byId("familiarity").textContent = now.empty ? "No object was found" : threshold === null ? "" : familiarityText(now, threshold);
  byId("verdict").textContent = now.unknown ? noneOfThese(now) : `${share} · ${now.prediction}`;
  byId("before").textContent = now === verdict ? "" : `Before your corrections: ${before}`;
  byId("reset").setAttribute("aria-disabled", now === verdict);
}

function updateTruth(entry) {
  const truth = trueClass(entry);
  byId("truth").hidden = !truth;
  if (!truth) return;
  const wrong = isMistake(entry, entry.now);
  const outcome = wrong ? "Wrong" : entry.now.unknown ? "Nearest is right" : "Right";
  byId("truth").className = truth.seen ? (wrong ? "wrong" : "right") : "";
  byId("outcome").textContent = truth.seen ? outcome : "Unseen";
  byId("true-class").textContent = `True class: ${truth.class}${truth.seen ? "" : ", which the model cannot name"}`;
}

function listenForQuestions() {
  byId("classes").addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (button) ask(Number(button.value), state.rival);
  });
  byId("question").addEventListener("change", () => {
    ask(Number(byId("explained").value), byId("rival").value === "" ? null : Number(byId("rival").value));
  });
  byId("why-not").addEventListener("click", () => {
    const { now, truth } = state.subject;
    ask(now.label, truth);
  });
}
