// The menu and the strip of photos: what they say of each, their order, and their filters.

// verdict: the model's own, or null with no classes. now: the same after the user's corrections.
// Both are the main object's. Once a photo is opened, `subjects` has the same for each of its objects.
const entries = Array.from(blocks("entry"), parse);
const scorecard = Array.from(blocks("scorecard"), parse)[0];
// listed: the numbers of the photos on offer. cell: the cell of the confusion matrix that was opened.
const album = { listed: [], current: null, cell: null };

const cellFocus = () => (byId("filter").value === "cell" ? album.cell.focus : null);
const trueClass = ({ truth }) => scorecard?.classes[truth];
const isMistake = (entry, verdict) => Boolean(trueClass(entry)?.seen) && entry.truth !== verdict.label;
const wasCorrected = (entry) => [entry, ...(entry.subjects ?? [])].some(({ now, verdict }) => now !== verdict);

// Mistakes and cells stay the model's own, so that they list the photos that the scores count.
const FILTERS = {
  all: () => true,
  mistakes: (entry) => isMistake(entry, entry.verdict),
  unknown: ({ now }) => now?.unknown,
  known: ({ now }) => now && !now.unknown,
  corrected: wasCorrected,
  cell: (entry) => Boolean(album.cell?.holds(entry)),
};

const ORDERS = {
  given: () => 0,
  unsure: ({ now }) => now?.confidence ?? 2,
  sure: ({ now }) => -(now?.confidence ?? -1),
  unfamiliar: ({ now }) => now?.familiarity ?? Number.MAX_VALUE,
};

// Each file's name, with as many of its folders as tell it from the others. Equal paths get their numbers.
function shortNames(paths) {
  const endings = (path) => path.split(/[\\/]/).map((_, place, pieces) => pieces.slice(-place - 1).join("/"));
  const owners = tally([...new Set(paths)].flatMap(endings));
  const names = paths.map((path) => endings(path).find((ending) => owners.get(ending) === 1) ?? path);
  const counts = tally(names);
  return names.map((name, number) => (counts.get(name) > 1 ? `${name} (photo ${number + 1})` : name));
}

function photoTitle(entry) {
  const { shortName, now, objectCount } = entry;
  const file = shortName + (objectCount > 1 ? ` (${counted(objectCount, "object")})` : "");
  if (!now) return file;
  const answer = now.unknown ? noneOfThese(now) : `${now.prediction} ${percent(now.confidence, 0)}`;
  const truth = trueClass(entry) && entry.truth !== now.label ? `, truly ${trueClass(entry).class}` : "";
  return `${isMistake(entry, now) ? "✗ " : ""}${file} — ${answer}${truth}${wasCorrected(entry) ? " (corrected)" : ""}`;
}

function labelPhoto(entry) {
  entry.option.text = entry.image.title = photoTitle(entry);
  entry.image.classList.toggle("mistake", isMistake(entry, entry.now));
  entry.image.classList.toggle("unknown", Boolean(entry.now?.unknown));
}

function hasChosenConfidence({ now }) {
  const { value } = byId("confidence");
  const [low, high] = value.split(" ").map(Number);
  return !value || (now && low <= now.confidence && now.confidence < high);
}

// Each count is what choosing that filter would list.
function countFilters() {
  const candidates = entries.filter(hasChosenConfidence);
  for (const option of byId("filter").options) {
    const passes = FILTERS[option.value];
    option.text = `${option.dataset.name} (${candidates.filter(passes).length.toLocaleString("en")})`;
    option.hidden = option.disabled = !entries.some(passes) && !option.selected;
  }
}

// A correction renames its photo at once, but moves none until the next sort or filter.
function setVerdict(verdict) {
  state.subject.now = verdict;
  labelPhoto(entries[state.number]);
  labelObjects();
  countFilters();
}

function listPhotos() {
  const [passes, key] = [FILTERS[byId("filter").value], ORDERS[byId("order").value]];
  album.listed = range(entries.length)
    .filter((number) => passes(entries[number]) && hasChosenConfidence(entries[number]))
    .sort((a, b) => key(entries[a]) - key(entries[b]));
  byId("photo").replaceChildren(...album.listed.map((number) => entries[number].option));
  byId("strip").replaceChildren(...album.listed.map((number) => entries[number].image));
  countFilters();
  const none = album.listed.length === 0;
  byId("no-photo").hidden = !none;
  for (const id of ["previous", "photo", "next"]) byId(id).disabled = none;
  if (!none) return openPhoto(album.listed[0]);
  album.current = null;
  byId("view").hidden = true;
  byId("position").textContent = "0 of 0";
}

// Lists the photos that `holds` accepts, under a filter of this name. `focus` may give a `concept` to
// open them at, with its `answers` by entry.
function openCell(name, holds, focus = null) {
  album.cell = { holds, focus };
  byId("filter").querySelector("[value=cell]").dataset.name = name;
  byId("filter").value = "cell";
  byId("confidence").value = "";
  listPhotos();
  byId("filter").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function markPosition(number) {
  byId("position").textContent = `${album.listed.indexOf(number) + 1} of ${album.listed.length}`;
  const [strip, { image }] = [byId("strip"), entries[number]];
  for (const other of entries) other.image.classList.toggle("current", other.image === image);
  strip.scrollLeft = image.offsetLeft - (strip.clientWidth - image.clientWidth) / 2;
}

function offerPhotos() {
  const names = shortNames(entries.map(({ name }) => name));
  for (const [number, entry] of entries.entries()) {
    entry.shortName = names[number];
    entry.now = entry.verdict;
    entry.option = new Option("", number);
    entry.image = element("img", { src: entry.icon, alt: "", onclick: () => openPhoto(number) });
    labelPhoto(entry);
  }
  const step = (by) => openPhoto(album.listed.at((byId("photo").selectedIndex + by) % album.listed.length));
  byId("photo").addEventListener("change", () => step(0));
  byId("previous").addEventListener("click", () => step(-1));
  byId("next").addEventListener("click", () => step(1));
  byId("choices").addEventListener("change", listPhotos);
  byId("photos").hidden = byId("strip").hidden = entries.length < 2;
  byId("choices").hidden = entries.length < 2 || !entries.some(({ verdict }) => verdict);
  if (entries.length) listPhotos();
}
