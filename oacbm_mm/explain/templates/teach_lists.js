// The Concepts, Classes and Tree tabs.

const className = (key) => view.vocabulary.classes.find((one) => one.key === key)?.name ?? "";

// Takes [value, text] pairs, and keeps the choice. Unchanged options stay, so that an open menu does too.
function setOptions(select, pairs) {
  if (select.dataset.shown === JSON.stringify(pairs)) return select;
  const chosen = select.length ? select.value : null;
  select.replaceChildren(...pairs.map(([value, text]) => new Option(text, value, false, value === chosen)));
  select.dataset.shown = JSON.stringify(pairs);
  return select;
}

function chosenConcept() {
  const [part, attribute] = JSON.parse(byId("concept").value);
  return { part, attribute };
}

const rankings = ["highest", "lowest"].map((list) =>
  photoList(list, {
    count: 7,
    query: () => ({ list, ...chosenConcept() }),
    caption: (card) => [card.score?.toFixed(2), className(card.object)].join(" "),
    controls: (card) =>
      [["Yes", true], ["No", false]].map(([text, present]) => {
        const change = { kind: "answer", photo: card.id, ...chosenConcept(), present: card.answer === present ? null : present };
        return button(text, () => edit(change), card.answer === present);
      }),
    empty: () => "The model has not learned this concept yet.",
  }),
);

async function refreshConcepts() {
  const { concepts } = view.vocabulary;
  setOptions(byId("concept"), concepts.map((key) => [JSON.stringify(key), key.join(": ")]));
  byId("no-concept").hidden = concepts.length > 0;
  byId("concept-choice").hidden = byId("rankings").hidden = !concepts.length;
  for (const list of concepts.length ? rankings : []) await list.refresh();
}

const sorting = photoList("sorting", {
  count: 21,
  query: () => JSON.parse(byId("group").value),
  caption: (card) => card.name,
  controls: classControls,
  empty: () => "No photo is here.",
});

function classControls(card) {
  const give = (object) => edit({ kind: "class", photo: card.id, object });
  const pairs = view.vocabulary.classes.map(({ key, name }) => [key, name]);
  const select = element("select", { ariaLabel: `Class of ${card.name}`, onchange: () => select.value && give(select.value) });
  setOptions(select, card.object ? pairs : [["", "No class"], ...pairs]).value = card.object;
  const { guess } = card;
  if (!guess || guess === card.object) return [select];
  const keep = card.object ? [button(`Keep ${className(card.object)}`, () => give(card.object))] : [];
  return [select, button(`It is ${className(guess)}`, () => give(guess)), ...keep];
}

function refreshClasses() {
  const { classes, unsorted } = view.vocabulary;
  const groups = [[{ list: "unsorted" }, `No class yet (${unsorted})`], [{ list: "doubted" }, "Probably wrong"]];
  if (!unsorted) groups.reverse();
  groups.push(...classes.map(({ key, name, photos }) => [{ list: "class", object: key }, `${name} (${photos})`]));
  setOptions(byId("group"), groups.map(([query, text]) => [JSON.stringify(query), text]));
  return sorting.refresh();
}

function remover(text, change) {
  return Object.assign(button(text, () => edit(change)), { ariaLabel: `Remove ${text}` });
}

function refreshTree() {
  const { classes, parts, rows } = view.vocabulary;
  const owners = [...classes.map(({ key, name }) => [key, name]), ["", "No class"]];
  setOptions(byId("add-row").elements.object, owners);
  byId("part-names").replaceChildren(...parts.map(({ name }) => new Option(name)));
  const concepts = (key) =>
    rows
      .filter(({ object }) => object === key)
      .map((row) => remover(nameWords([row.part, row.attribute]).join(""), { kind: "remove row", ...row }));
  const empty = classes.filter(({ photos }) => !photos);
  const lines = [
    ...owners.filter(([key]) => key || concepts(key).length).map(([key, name]) => [name, concepts(key)]),
    ["All parts", parts.map(({ name }) => remover(name, { kind: "remove part", part: name }))],
    ...(empty.length ? [["Classes with no photo", empty.map(({ key, name }) => remover(name, { kind: "remove class", object: key }))]] : []),
  ];
  const cells = lines.flatMap(([title, buttons]) => {
    const cell = element("dd", { className: buttons.length ? "choices" : "hint" });
    cell.append(...(buttons.length ? buttons : ["None yet"]));
    return [element("dt", { textContent: title }), cell];
  });
  replaceControls(byId("rows"), cells);
}

// Sends a form's fields as an edit. Once that is taken, it empties the field that is typed last.
function onSubmit(id, kind, then = () => {}) {
  byId(id).onsubmit = async (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(byId(id)));
    if (!(await edit({ kind, ...fields }))) return;
    [...byId(id).querySelectorAll("input")].at(-1).value = "";
    then();
  };
}

onSubmit("add-class", "add class");
onSubmit("add-row", "add row");
onSubmit("add-part", "add part", async () => choose({ part: (await request("vocabulary")).parts.at(-1).name }));
byId("concept").onchange = byId("group").onchange = () => refreshPage();
