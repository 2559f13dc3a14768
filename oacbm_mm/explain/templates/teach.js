// Keeps the page in step with the server, and so with every other tab.

const [POLL_MS, NOTICE_MS] = [600, 8000];
const TABS = { parts: refreshParts, concepts: refreshConcepts, classes: refreshClasses, tree: refreshTree };
const SAVED = { missing: "No model is saved yet.", current: "model.pth has all your answers.", older: "model.pth is older than your answers." };
// What can be chosen in a vocabulary.
const CHOICES = {
  part: ({ parts }) => parts.map(({ name }) => name),
  concept: ({ concepts }) => concepts.map(({ name }) => name),
  group: (vocabulary) => groupsOf(vocabulary).map(([value]) => value),
};

// What this tab looks at, and what it last heard.
const view = { status: {} };
let [refreshing, stale, noticeTimer] = [false, false, 0];

// The address keeps the view through a reload, and Back goes to the tab before.
function writeAddress(method) {
  const { tab, part, photo, concept, group } = view;
  const hash = `#${new URLSearchParams({ tab, part, photo, concept, group })}`;
  if (hash !== location.hash) history[method](null, "", hash);
}

function readAddress() {
  const { tab, part = "", photo, concept = "", group = "" } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  Object.assign(view, { tab: Object.hasOwn(TABS, tab) ? tab : "parts", part, concept, group, photo: Math.max(parseInt(photo) || 0, 0) });
  refreshPage();
}

function choose(changes) {
  const isNewTab = (changes.tab ?? view.tab) !== view.tab;
  Object.assign(view, changes);
  writeAddress(isNewTab ? "pushState" : "replaceState");
  refreshPage();
  if (isNewTab) scrollTo(0, 0);
}

function goTo(place) {
  for (const list of photoLists) list.loose = true;
  choose(place);
}

// One refresh runs at a time. Those that are asked for meanwhile become one more.
async function refreshPage() {
  for (const control of byId("tabs").children) {
    control.ariaPressed = control.value === view.tab;
    byId(`${control.value}-tab`).hidden = control.value !== view.tab;
  }
  stale = true;
  if (refreshing) return;
  document.body.ariaBusy = refreshing = true;
  while (stale) {
    stale = false;
    await showTab().catch((error) => showMessage("error", error.message));
  }
  document.body.ariaBusy = refreshing = false;
}

// A choice that is gone passes to the one in its place, which is the same thing if it was renamed.
function takeVocabulary(vocabulary) {
  view.group ||= vocabulary.unsorted ? "unsorted" : "doubted";
  for (const [key, listed] of Object.entries(CHOICES)) {
    const [before, now] = [view.vocabulary ?? vocabulary, vocabulary].map(listed);
    if (!now.includes(view[key])) view[key] = now[before.indexOf(view[key])] ?? now[0] ?? "";
  }
  view.vocabulary = vocabulary;
  writeAddress("replaceState");
}

async function showTab() {
  const vocabulary = await request("vocabulary");
  if (stale && view.vocabulary) return; // It may not have what was chosen meanwhile.
  takeVocabulary(vocabulary);
  const { problems, advice } = vocabulary;
  byId("problems").hidden = !problems.length;
  byId("problems").lastChild.replaceChildren(...problems.map((textContent) => element("li", { textContent })));
  setText(byId("advice"), advice.text);
  byId("go").hidden = Object.entries(advice.place).every(([key, value]) => view[key] === value);
  await TABS[view.tab]();
}

function showStatus(status) {
  const { photos, waiting, learning, saving, model, file } = status;
  const shown = { parts: [view.card, ...gallery.cards], classes: sorting.cards }[view.tab] ?? [];
  const arrived = waiting !== view.status.waiting && shown.some((card) => card?.waiting);
  if (status.version !== view.status.version || learning !== view.status.learning || arrived) refreshPage();
  view.status = status;
  Object.assign(byId("progress"), { hidden: !waiting, max: photos, value: photos - waiting });
  const doing = [waiting && `Features of ${(photos - waiting).toLocaleString("en")} of ${counted(photos, "photo")}.`, learning && "Learning…"];
  setText(byId("activity"), doing.filter(Boolean).join(" "));
  setText(byId("saved"), saving ? "The model will be saved when that is done." : SAVED[model]);
  Object.assign(byId("saved"), { className: saving ? "" : model, title: file });
  for (const [id, verb] of [["undo", "Undo"], ["redo", "Redo"]]) {
    Object.assign(byId(id), { ariaDisabled: !status[id], title: status[id] ? `${verb} ${status[id]}` : "" });
  }
  showMessage("problem", status.problem);
  showAccuracy(status.accuracy);
}

// A photo that the model rejects as none of the classes is not right.
function showAccuracy(accuracy) {
  const { before, now, of, rejected } = accuracy ?? {};
  const figures = [before, now].filter(Number.isInteger).map((right) => percent(right / of, 0));
  const text = `Right on ${counted(of ?? 0, "held-out photo")}: ${figures.join(" → ")}${rejected ? ` (${rejected} rejected)` : ""}`;
  setText(byId("accuracy"), accuracy ? text : "");
  byId("accuracy").className = now > (before ?? now) ? "better" : now < (before ?? now) ? "worse" : "";
}

async function poll() {
  await request("status").then(showStatus, (error) => showMessage("problem", error.message));
  setTimeout(poll, POLL_MS);
}

function travel(way) {
  act(async () => {
    if (!view.status[way]) return;
    showMessage("notice", `${way === "undo" ? "Undid" : "Redid"} ${await post(way)}.`);
    clearTimeout(noticeTimer);
    noticeTimer = setTimeout(showMessage, NOTICE_MS, "notice");
  });
}

async function save() {
  const { warning } = await request("vocabulary");
  if (!warning) return post("save");
  ask({ title: "Save the model as it is?", text: `${warning} ${byId("accuracy").textContent}`, verb: "Save anyway", run: () => post("save") });
}

for (const control of byId("tabs").children) control.onclick = () => goTo({ tab: control.value });
byId("go").onclick = () => goTo(view.vocabulary.advice.place);
byId("undo").onclick = () => travel("undo");
byId("redo").onclick = () => travel("redo");
byId("save").onclick = () => act(save);
document.addEventListener("keydown", ({ key, ctrlKey, metaKey, shiftKey, target }) => {
  if (key?.toLowerCase() !== "z" || !(ctrlKey || metaKey) || target.closest("input:not([type]), dialog")) return;
  travel(shiftKey ? "redo" : "undo");
});
addEventListener("popstate", readAddress);
readAddress();
poll();
