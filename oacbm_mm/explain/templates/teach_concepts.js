// The Concepts tab: yes or no for one concept, on the photos where it scores highest and lowest.

const OUTLINE = { side: 256, level: 0.4, width: 2 };

const chosenConcept = () => view.vocabulary.concepts.find(({ name }) => name === view.concept) ?? {};

// A tint would change the very colour that is asked about.
async function outlinePart(canvas, card) {
  const { side, level, width } = OUTLINE;
  const maps = card.map && (await unpackGrids(card.map));
  canvas.width = canvas.height = side;
  if (!maps) return;
  const values = enlarge(maps, 0, canvas);
  const isInside = (x, y) => x >= 0 && x < side && values[y * side + x] > level;
  paint(canvas, (pixels) => {
    for (let at = 0; at < values.length; at++) {
      const [x, y] = [at % side, Math.floor(at / side)];
      const isNear = isInside(x - width, y) || isInside(x + width, y) || isInside(x, y - width) || isInside(x, y + width);
      if (isNear && !isInside(x, y)) pixels.fill(255, 4 * at, 4 * at + 4);
    }
  });
}

function answerControls(card, { part, attribute }) {
  return [["Yes", true], ["No", false]].map(([text, said]) => {
    const present = card.answer === said ? null : said;
    return button(text, () => edit({ kind: "answer", photo: card.id, part, attribute, present }), card.answer === said);
  });
}

const rankings = ["highest", "lowest", "answered"].map((list) =>
  photoList(list, {
    count: list === "answered" ? 14 : 7,
    query: () => ({ list, part: chosenConcept().part, attribute: chosenConcept().attribute }),
    caption: (card) => [card.score?.toFixed(2), className(card.object)].join(" "),
    draw: outlinePart,
    controls: answerControls,
  }),
);

function gainText({ answers, gain }) {
  if (!answers) return "Answer where the score is wrong, and for a few photos where it is right.";
  if (!gain) return "The model has not learned from these answers yet.";
  return `The model predicts ${gain.now} of your ${counted(gain.of, "answer")}, each from the others. With no answers it predicted ${gain.before}.`;
}

async function refreshConcepts() {
  const { concepts } = view.vocabulary;
  byId("no-concept").hidden = concepts.length > 0;
  byId("rankings").hidden = !concepts.length;
  if (!concepts.length) return;
  setOptions(byId("concept"), concepts.map(({ name, unreadable }) => [name, unreadable ? `${name} (unreadable)` : name]), view.concept);
  const concept = chosenConcept();
  setText(byId("unreadable"), concept.unreadable ? "Unreadable: no better than chance, so it has no weight. Answer, or reword it." : "");
  setText(byId("gain"), gainText(concept));
  for (const list of rankings) await list.refresh();
}

byId("concept").onchange = ({ target }) => choose({ concept: target.value });
byId("show-outline").onchange = ({ target }) => byId("rankings").classList.toggle("no-outlines", !target.checked);
