// The scores by concept. Each of a concept's worst photos is a button that opens it at that concept.

const ICON_SIDE = 36;

function openWorst({ concept, name, worst }, number) {
  const answers = new Map(worst.map(({ entry, answer }) => [entries[entry], answer]));
  byId("search").value = "";
  openCell(`Worst for ${name}`, (entry) => answers.has(entry), { concept, answers });
  openPhoto(number, null);
}

// The page may be too full to hold the photo.
function worstButton(scored, { entry, photo, score, answer }) {
  const held = entries[entry];
  const title = `${photo}: ${labelled(answer)}, scored ${score.toFixed(2)}${held ? "" : ", not in this page"}`;
  const button = element("button", { title, ariaLabel: title, disabled: !held, onclick: () => openWorst(scored, entry) });
  button.append(held ? element("img", { src: held.icon, alt: "", width: ICON_SIDE, height: ICON_SIDE }) : "–");
  return button;
}

function listConceptScores() {
  for (const scored of scorecard.concept_scores) {
    const row = byId("concept-scores").tBodies[0].insertRow();
    addCell(row, "th", scored.name).scope = "row";
    for (const key of ["AUC", "F1", "withinAUC"]) addCell(row, "td", scored[key]?.toFixed(1) ?? "–");
    addCell(row, "td", `${scored.yes} / ${scored.no}`);
    addCell(row, "td", ...scored.worst.map((photo) => worstButton(scored, photo)));
  }
}
