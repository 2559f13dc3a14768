// Keeps the page in step with the server, and so with every other tab.

const POLL_MS = 600;
const TABS = { parts: refreshParts, concepts: refreshConcepts, classes: refreshClasses, tree: refreshTree };

// What this tab looks at, which its address keeps through a reload, and what it last heard.
const kept = new URLSearchParams(location.hash.slice(1));
const view = {
  tab: Object.hasOwn(TABS, kept.get("tab")) ? kept.get("tab") : "parts",
  part: kept.get("part") ?? "",
  photo: Math.max(parseInt(kept.get("photo")) || 0, 0),
  status: {},
};
let [refreshing, stale] = [false, false];

function choose(changes) {
  const { tab, part, photo } = Object.assign(view, changes);
  history.replaceState(null, "", `#${new URLSearchParams({ tab, part, photo })}`);
  refreshPage();
}

// One refresh runs at a time. Those that are asked for meanwhile become one more.
async function refreshPage() {
  stale = true;
  if (refreshing) return;
  document.body.ariaBusy = refreshing = true;
  while (stale) {
    stale = false;
    await showTab().catch((error) => showMessage("error", error.message));
  }
  document.body.ariaBusy = refreshing = false;
}

async function showTab() {
  view.vocabulary = await request("vocabulary");
  for (const control of byId("tabs").children) {
    control.ariaPressed = control.value === view.tab;
    byId(`${control.value}-tab`).hidden = control.value !== view.tab;
  }
  const { problems } = view.vocabulary;
  byId("problems").hidden = !problems.length;
  byId("problems").lastChild.replaceChildren(...problems.map((textContent) => element("li", { textContent })));
  await TABS[view.tab]();
}

function showStatus(status) {
  const { photos, waiting, learning, saving, saved } = status;
  const shown = { parts: [view.card, ...gallery.cards], classes: sorting.cards }[view.tab] ?? [];
  const arrived = waiting !== view.status.waiting && shown.some((card) => card?.waiting);
  if (status.version !== view.status.version || arrived) refreshPage();
  view.status = status;
  Object.assign(byId("progress"), { hidden: !waiting, max: photos, value: photos - waiting });
  const doing = [
    waiting && `Features of ${(photos - waiting).toLocaleString("en")} of ${counted(photos, "photo")}.`,
    learning && "Learning…",
    saving ? "The model will be saved when that is done." : saved && `Saved ${saved}`,
  ];
  setText(byId("activity"), doing.filter(Boolean).join(" "));
  byId("undo").ariaDisabled = !status.undo;
  showMessage("problem", status.problem);
  showAccuracy(status.accuracy);
}

function showAccuracy(accuracy) {
  const { before, now, of } = accuracy ?? {};
  const figures = [before, now].filter(Number.isInteger).map((right) => percent(right / of, 0));
  setText(byId("accuracy"), accuracy ? `Right on ${counted(of, "held-out photo")}: ${figures.join(" → ")}` : "");
  byId("accuracy").className = now > (before ?? now) ? "better" : now < (before ?? now) ? "worse" : "";
}

async function poll() {
  await request("status").then(showStatus, (error) => showMessage("problem", error.message));
  setTimeout(poll, POLL_MS);
}

const undo = () => view.status.undo && act(() => post("undo"));

for (const control of byId("tabs").children) control.onclick = () => choose({ tab: control.value });
byId("undo").onclick = undo;
byId("save").onclick = () => act(() => post("save"));
document.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "z" && (ctrlKey || metaKey) && !target.matches("input:not([type])")) undo();
});
poll();
