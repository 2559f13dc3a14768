// Puts scores and numbers into words and figures.

// The next four are the functions of reasons.py, whose tables are the vocabulary's `wording`.

function visibleConcepts({ vocabulary, mappedParts }, scores) {
  const { concepts, partOf, readable, wording } = vocabulary;
  const found = new Set(mappedParts);
  const likely = (k) => scores[k] >= wording.presentFrom;
  partOf.forEach((part, k) => !concepts[k][1] && readable[k] && !likely(k) && found.delete(part));
  partOf.forEach((part, k) => likely(k) && found.add(part));
  return partOf.map((part) => found.has(part));
}

function conceptState({ unsure }, score, visible, readable) {
  if (!readable) return "unreadable";
  if (!visible) return "not found";
  return score < unsure[0] ? "absent" : score < unsure[1] ? "unsure" : "present";
}

// As the plain start, the stressed middle and the plain end.
function conceptWords({ words }, [part, attribute], name, where) {
  const pieces = words[name][Boolean(attribute) + attribute.includes(" ")].split("*");
  return pieces.map((piece) => piece.replace(/{(\w+)}/g, (_, key) => ({ part, attribute, where })[key]));
}

function canBeReason(name, score, ordinary) {
  if (name === "unreadable" || name === "unsure") return name === "unsure";
  return score > ordinary === (name === "present");
}

// The note of `Explanation.photo_notes`, in a list of one or none.
function notFoundNotes({ parts, partOf, wording }, states) {
  const missing = new Set(partOf.filter((_, k) => states[k] === "not found"));
  const names = parts.filter((_, part) => missing.has(part));
  const rest = names.length > wording.maxNamed ? ` and ${names.length - wording.maxNamed} more` : "";
  return names.length ? [`Not found${wording.where}: ${names.slice(0, wording.maxNamed).join(", ")}${rest}.`] : [];
}

function nameWords([part, attribute]) {
  return attribute ? [`${part}: `, attribute] : ["", part];
}

// Rounds terms so that they sum to their rounded total. None moves by more than one in the last place.
function roundToSum(terms, total, decimals) {
  const scale = 10 ** decimals;
  const rounded = terms.map((term) => Math.round(term * scale));
  const missing = Math.round(total.toFixed(decimals) * scale) - sum(rounded);
  const step = Math.sign(missing);
  const excess = (index) => step * (rounded[index] - terms[index] * scale);
  const order = range(terms.length).sort((a, b) => excess(a) - excess(b));
  for (const index of order.slice(0, Math.abs(missing))) rounded[index] += step;
  return rounded.map((value) => value / scale);
}

// Shows a rounded number in a <data> element, which keeps the exact one.
function showNumber(target, value, text = signed(value)) {
  target.value = value;
  target.textContent = text;
}

function signed(value) {
  const digits = Math.abs(value).toFixed(2);
  return digits === "0.00" ? digits : (value < 0 ? "−" : "+") + digits;
}

function percent(probability, decimals = 1) {
  return `${(100 * probability).toFixed(decimals)}%`;
}

// No probability is given: it compares only the known classes, so it may be high.
function noneOfThese({ empty, prediction }) {
  return empty ? "None of these" : `None of these; nearest ${prediction}`;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// With as many decimals as it takes to tell the two apart.
function familiarityText({ familiarity, unknown }, threshold) {
  let decimals = 2;
  while (decimals < 8 && familiarity.toFixed(decimals) === threshold.toFixed(decimals)) decimals++;
  const figure = (value) => value.toFixed(decimals).replace("-", "−");
  return `Familiarity ${figure(familiarity)} ${unknown ? "is below" : "reaches"} the threshold of ${figure(threshold)}`;
}
