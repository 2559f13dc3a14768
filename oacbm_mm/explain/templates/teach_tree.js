// The Tree tab. A chip's text renames it, and only its × removes it.

const rowName = ({ part, attribute }) => (attribute ? `${part}: ${attribute}` : part);
const conceptOf = (row) => view.vocabulary.concepts.find(({ name }) => name === rowName(row));
const inWords = new Intl.ListFormat("en-GB");

// Words [count, noun] pairs, less those that count nothing.
function amounts(pairs) {
  return inWords.format(pairs.filter(([count]) => count).map(([count, noun]) => counted(count, noun)));
}

// `renaming` and `removing` each hold an edit as `change`, and what `ask` needs to ask for it.
function chip(text, renaming, removing) {
  const asking = ({ change, ...question }) => () => ask({ ...question, run: (given) => post("edit", { ...change, ...given }) });
  const made = element("span", { className: "chip" });
  const title = `Rename “${text}”`;
  made.append(Object.assign(button(text, asking({ title, verb: "Rename", ...renaming })), { title, ariaLabel: `Rename ${text}` }));
  if (!removing) return made;
  const loss = removing.loss ? `With it you lose ${removing.loss}.` : "Nothing else goes with it.";
  const question = { title: `Remove “${text}”${removing.from ?? ""}?`, text: loss, verb: "Remove", change: removing.change };
  made.append(Object.assign(button("×", asking(question)), { title: `Remove. ${loss}`, ariaLabel: `Remove ${text}` }));
  return made;
}

function partChip({ name, photos }) {
  const { rows, concepts } = view.vocabulary;
  const own = (items) => items.filter(({ part }) => part === name);
  const loss = amounts([[photos, "mark"], [own(rows).length, "row"], [sum(own(concepts).map(({ answers }) => answers)), "answer"]]);
  const text = "Its marks, rows and answers follow. Another part's name joins the two.";
  return chip(name, { name, text, change: { kind: "rename part", part: name } }, { loss, change: { kind: "remove part", part: name } });
}

function classChip({ key, name, stays }) {
  const loss = amounts([[view.vocabulary.rows.filter(({ object }) => object === key).length, "row"]]);
  const renaming = { name, text: "Its photos and rows follow. No folder is renamed.", change: { kind: "rename class", object: key } };
  return chip(name, renaming, !stays && { loss, change: { kind: "remove class", object: key } });
}

function rowChip(row, sharers) {
  const { answers = 0, unreadable } = conceptOf(row) ?? {};
  const [others, said] = [sharers - 1, amounts([[answers, "answer"]])];
  const renaming = {
    name: row.attribute,
    text: `How does the ${row.part} look?${said && !others ? ` The new words keep your ${said}.` : ""}`,
    also: others ? `Also in ${counted(others, "other row")}${said && `, and for your ${said}`}` : "",
    everywhere: Boolean(row.attribute),
    change: { kind: "reword row", ...row },
  };
  const from = row.object && ` from “${className(row.object)}”`;
  const made = chip(rowName(row), renaming, { from, loss: others ? "" : said, change: { kind: "remove row", ...row } });
  made.classList.toggle("unreadable", Boolean(unreadable));
  return made;
}

function treeLines() {
  const { classes, parts, rows } = view.vocabulary;
  const sharers = new Map();
  for (const name of rows.map(rowName)) sharers.set(name, (sharers.get(name) ?? 0) + 1);
  const chipsOf = (key) => rows.filter(({ object }) => object === key).map((row) => rowChip(row, sharers.get(rowName(row))));
  const unowned = chipsOf("");
  const lines = [...classes.map((one) => [classChip(one), chipsOf(one.key)]), ...(unowned.length ? [["No class", unowned]] : [])];
  return [["All parts", parts.map(partChip)], ...lines].flatMap(([title, chips]) => {
    const [term, cell] = [element("dt"), element("dd", { className: chips.length ? "choices" : "hint" })];
    term.append(title);
    cell.append(...(chips.length ? chips : ["None yet"]));
    return [term, cell];
  });
}

function refreshTree() {
  const { classes, parts, rows, concepts } = view.vocabulary;
  const [menu, owners] = [byId("add-row").elements.object, [...classes.map(({ key, name }) => [key, name]), ["", "No class"]]];
  const [owner] = owners.find(([key]) => key === view.owner) ?? owners[menu.selectedIndex] ?? owners[0];
  setOptions(menu, owners, owner);
  replaceControls(byId("part-names"), parts, () => parts.map(({ name }) => new Option(name)));
  replaceControls(byId("rows"), [classes, parts, rows, concepts.map((one) => [one.answers, one.unreadable])], treeLines);
}

byId("add-row").elements.object.onchange = ({ target }) => (view.owner = target.value);
onAdd("add-row", "add row");
