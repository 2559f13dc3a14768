// Reads the blocks that page_data.py wrote, and holds the arithmetic.
"use strict";

const byId = (id) => document.getElementById(id);
const blocks = (kind) => document.querySelectorAll(`script.${kind}`);
const parse = (block) => JSON.parse(block.textContent);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

async function unpackGrids({ steps, ...shape }) {
  const cells = new Uint8Array(await unpack(steps));
  for (let index = 1; index < cells.length; index++) cells[index] += cells[index - 1];
  return { ...shape, cells };
}

function tally(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return counts;
}

// Two classes may have one name: their numbers tell them apart.
function distinct(names) {
  const counts = tally(names);
  return names.map((name, index) => (counts.get(name) > 1 ? `${name} (class ${index})` : name));
}

async function readVocabulary(number) {
  const data = parse(blocks("vocabulary")[number]);
  return {
    ...data,
    names: data.concepts.map(([part, attribute]) => (attribute ? `${part}: ${attribute}` : part)),
    keys: data.concepts.map((concept) => searchKeys(concept)),
    classes: data.classes && distinct(data.classes),
    weight: data.weight && new Float64Array(await unpack(data.weight)),
  };
}

const vocabularies = [];

// One object of a photo: the main one, unless another's place in `objects` is given.
async function readPhoto(number, place = null) {
  const photo = parse(blocks("photo")[number]);
  const data = { ...photo, ...photo.objects[place] };
  return {
    ...data,
    // The main object is stored once, at the top level.
    objects: data.objects.map((object) => object ?? { ...photo, main: true }),
    vocabulary: await (vocabularies[data.vocabulary] ??= readVocabulary(data.vocabulary)),
    scores: new Float64Array(await unpack(data.scores)),
    maps: await unpackGrids(data.maps),
    mask: await unpackGrids(data.mask),
  };
}

function weightsOf({ weight, concepts }, label) {
  return weight.subarray(label * concepts.length, (label + 1) * concepts.length);
}

// Logits, probabilities, and the classes from best to worst.
function classify(vocabulary, scores) {
  const logits = vocabulary.bias.map(
    (bias, label) => weightsOf(vocabulary, label).reduce((sum, w, k) => sum + w * scores[k], 0) + bias,
  );
  const order = range(logits.length).sort((a, b) => logits[b] - logits[a]);
  const odds = logits.map((logit) => Math.exp(logit - logits[order[0]]));
  const total = sum(odds);
  return { logits, order, probabilities: odds.map((value) => value / total) };
}

// What page_data.py calls a verdict, for these scores. A model that has a threshold measures
// familiarity on the photo, so no correction moves it.
function verdictOf(vocabulary, scores, original) {
  const { logits, order, probabilities } = classify(vocabulary, scores);
  const [label] = order;
  const familiarity = original && vocabulary.threshold !== null ? original.familiarity : logits[label];
  const unknown = Boolean(original?.empty) || (vocabulary.threshold !== null && familiarity < vocabulary.threshold);
  return {
    label,
    prediction: vocabulary.classes[label],
    confidence: unknown ? 0 : probabilities[label],
    logit: logits[label],
    familiarity,
    empty: original?.empty,
    unknown,
  };
}

// Each concept's evidence for a class, or for it over a rival. With the baseline it sums to the total.
function evidenceFor(vocabulary, scores, label, rival) {
  const { bias, ordinary, shared } = vocabulary;
  const own = weightsOf(vocabulary, label);
  const other = rival === null ? shared : weightsOf(vocabulary, rival);
  const weights = Array.from(own, (w, k) => w - other[k]);
  const evidence = weights.map((w, k) => w * (scores[k] - ordinary[k]));
  const { logits } = classify(vocabulary, scores);
  const usual = sum(weights.map((w, k) => w * ordinary[k])) + bias[label];
  if (rival !== null) return { weights, evidence, baseline: usual - bias[rival], total: logits[label] - logits[rival] };
  return { weights, evidence, baseline: usual + sum(shared.map((w, k) => w * scores[k])), total: logits[label] };
}
