// Controls that forgive a slip: a double click, a held key, a wrong key, and typing ahead.

const SECOND_PRESS_MS = 1000; // Enter again within this time, with nothing typed, adds no bare row.

// The second click of two may land on whatever the first brought there, so it does nothing.
for (const type of ["mousedown", "click"]) {
  const ignoreSecond = (event) => {
    const isControl = event.target.closest("button, #frame, dialog");
    if (event.detail < 2 || !isControl || event.target.closest(".repeats, input, label")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  document.addEventListener(type, ignoreSecond, true);
}
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && !event.target.closest(".repeats")) event.preventDefault();
});

// Keys step through a closed menu one option at a time. The choice waits for Enter, or for the
// focus to leave, and Escape drops it.
function onChoice(select, take) {
  let [taken, byKey] = [select.value, false];
  const settle = () => select.value !== taken && take((taken = select.value));
  select.onkeypress = select.onkeydown = (event) => {
    byKey = true;
    setTimeout(() => (byKey = false));
    if (event.key === "Escape") select.value = taken;
    if (event.key !== "Enter" || select.value === taken) return;
    event.preventDefault();
    settle();
  };
  select.onchange = () => byKey || settle();
  select.onblur = () => document.hasFocus() && settle();
}

// Sends a form's fields as an edit. The last field is emptied at once, so that typing can go on,
// and a text that is refused comes back before what has been typed since.
function onAdd(id, kind, then = () => {}) {
  const last = [...byId(id).querySelectorAll("input")].at(-1);
  byId(id).onsubmit = async (event) => {
    event.preventDefault();
    const [fields, text] = [Object.fromEntries(new FormData(byId(id))), last.value];
    if (!text && event.timeStamp - last.dataset.sent < SECOND_PRESS_MS) return;
    [last.value, last.dataset.sent] = ["", event.timeStamp];
    if (!(await act(() => post("edit", { kind, ...fields }).then(then)))) last.value = `${text} ${last.value}`.trim();
  };
}

// Asks before `run`, which gets the form's fields. `name` is a text to change, and `also` the label
// of a box to tick. If `run` is refused, the question comes back as it was left, with the cause.
function ask({ title, text, verb, name = null, also = "", everywhere = true, run }, cause = "") {
  const form = byId("dialog").firstElementChild;
  const fields = form.elements;
  byId("dialog-title").textContent = title;
  byId("dialog-text").textContent = text;
  byId("agree").textContent = verb;
  Object.assign(fields.name, { hidden: name === null, required: name !== null, value: name ?? "" });
  fields.everywhere.checked = everywhere;
  byId("dialog-also").hidden = !also;
  byId("dialog-also").lastChild.textContent = also;
  showMessage("dialog-error", cause);
  form.onsubmit = (event) => {
    event.preventDefault();
    const given = { name: name === null ? null : fields.name.value, everywhere: fields.everywhere.checked };
    byId("dialog").close();
    act(() => run(given).catch((error) => ask({ title, text, verb, also, run, ...given }, error.message)));
  };
  byId("dialog").showModal();
  if (name === null) byId("cancel").focus();
  else fields.name.select();
}

byId("cancel").onclick = () => byId("dialog").close();
