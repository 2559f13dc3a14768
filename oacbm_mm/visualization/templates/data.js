// Reads the blocks that page_data.py wrote, and holds the arithmetic.
"use strict";

const byId = (id) => document.getElementById(id);
const blocks = (kind) => document.querySelectorAll(`script.${kind}`);
const parse = (block) => JSON.parse(block.textContent);
const range = (count) => Array.from({ length: count }, (_, index) => index);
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

function searchKey(text) {
  return text.normalize("NFKC").toLowerCase().replace(/[\s_:-]+/g, " ");
}

// Two classes may have one name: their numbers tell them apart.
function distinct(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return names.map((name, index) => (counts.get(name) > 1 ? `${name} (class ${index})` : name));
}

async function readVocabulary(number) {
  const data = parse(blocks("vocabulary")[number]);
  return {
    ...data,
    names: data.concepts.map(([part, attribute]) => (attribute ? `${part}: ${attribute}` : part)),
    keys: data.concepts.map((concept) => searchKey(concept.join(" "))),
    classes: data.classes && distinct(data.classes),
    weight: data.weight && new Float64Array(await unpack(data.weight)),
  };
}

const vocabularies = [];

async function readPhoto(number) {
  const data = parse(blocks("photo")[number]);
  return {
    ...data,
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
  const total = odds.reduce((sum, value) => sum + value);
  return { logits, order, probabilities: odds.map((value) => value / total) };
}

// Shows a rounded number in a <data> element, which keeps the exact one.
function showNumber(element, value, text = signed(value)) {
  element.value = value;
  element.textContent = text;
}

function signed(value) {
  const digits = Math.abs(value).toFixed(2);
  return digits === "0.00" ? digits : (value < 0 ? "−" : "+") + digits;
}

function percent(probability) {
  return `${(100 * probability).toFixed(1)}%`;
}
