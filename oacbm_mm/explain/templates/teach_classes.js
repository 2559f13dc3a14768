// The Classes tab: filing photos, and checking those that look misfiled.

const CLASS_GROUP = "class:"; // Starts the name of the group that holds one class.

const sorting = photoList("sorting", {
  count: 21,
  query: () => (view.group.startsWith(CLASS_GROUP) ? { list: "class", object: view.group.slice(CLASS_GROUP.length) } : { list: view.group }),
  caption: (card) => card.name,
  controls: classControls,
});

function groupsOf({ classes, unsorted, leftOut }) {
  const groups = [["unsorted", `No class yet (${unsorted})`], ["doubted", "Probably wrong"], ["left out", `Left out (${leftOut})`]];
  return [...groups, ...classes.map(({ key, name, photos }) => [CLASS_GROUP + key, `${name} (${photos})`])];
}

// The buttons offer what they `first` did, so that a new guess cannot change one as it is pressed.
function classControls(card, { list }, first) {
  const file = (object, kind = "class") => edit({ kind: object === LEFT_OUT ? "leave out" : kind, photo: card.id, object });
  const choices = [["", "No class"], ...view.vocabulary.classes.map(({ key, name }) => [key, name]), [LEFT_OUT, "Leave out"]];
  const select = element("select", { ariaLabel: `Class of ${card.name}` });
  setOptions(select, choices.map(([key, name]) => [JSON.stringify(key), name]), JSON.stringify(card.object));
  onChoice(select, (value) => file(JSON.parse(value)));
  const { guess, object } = first;
  if (!guess || guess === object || !className(guess)) return [select];
  const controls = [select, button(`It is ${className(guess)}`, () => file(guess), card.object === guess)];
  const isKept = card.object === object && Boolean(card.confirmed);
  return list === "doubted" ? [...controls, button(`Keep ${className(object)}`, () => file(object, "keep"), isKept)] : controls;
}

function refreshClasses() {
  setOptions(byId("group"), groupsOf(view.vocabulary), view.group);
  return sorting.refresh();
}

byId("group").onchange = ({ target }) => choose({ group: target.value });
onAdd("add-class", "add class");
