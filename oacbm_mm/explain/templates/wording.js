// Puts scores and numbers into words and figures.

// The words of `reason_text` in reasons.py, as the plain start, the stressed middle and the plain end.
function reasonWords([part, attribute], score, ordinary, visible, presentFrom) {
  const name = nameWords([part, attribute]);
  if (score >= presentFrom) return score >= ordinary ? name : [...name, " (weaker than usual)"];
  if (score > ordinary) return [...name, " (faint)"];
  if (!visible && attribute) return [...name, " (part not visible)"];
  if (attribute.includes(" ")) return [`${part}: `, `not ${attribute}`];
  return attribute ? ["", `no ${attribute}`, ` ${part}`] : ["", `no ${part}`];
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
