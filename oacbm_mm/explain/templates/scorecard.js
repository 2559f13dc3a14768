// The scores by class and the confusion matrix. Each count is a button that opens its photos.

const WHOLE_MATRIX = 20; // With more classes, the matrix starts with only those that are confused.
const CONFUSIONS_A_CLASS = 3;

const className = (number) => scorecard.classes[number].class + (scorecard.classes[number].seen ? "" : " (unseen)");
const isConfusion = (cell) => cell.true !== cell.predicted && scorecard.classes[cell.true].seen;

// The page may be too full to hold all `count` photos.
function photosButton(text, name, count, holds) {
  const held = entries.filter(holds).length;
  const title = `${name}: ${counted(count, "photo")}${held < count ? `, ${held || "none"} in this page` : ""}`;
  const onclick = () => openCell(held < count ? `${name}, of ${count}` : name, holds);
  return element("button", { textContent: text, title, ariaLabel: title, disabled: !held, onclick });
}

function cellButton(cell, text) {
  const right = cell.true === cell.predicted;
  const name = `${className(cell.true)} ${right ? "rightly named" : `taken for ${className(cell.predicted)}`}`;
  const holds = ({ truth, verdict }) => truth === cell.true && verdict.label === cell.predicted;
  const button = photosButton(text, name, cell.photos, holds);
  button.className = right ? "right" : isConfusion(cell) ? "wrong" : "";
  button.style.setProperty("--share", cell.photos / scorecard.classes[cell.true].photos);
  return button;
}

function addCell(row, tag, ...contents) {
  const cell = row.appendChild(element(tag));
  cell.append(...contents);
  return cell;
}

function withInterval(estimate) {
  if (!estimate) return ["–"];
  const { value, low, high } = estimate;
  return [`${value.toFixed(1)}% `, element("small", { textContent: `${low.toFixed(1)}–${high.toFixed(1)}` })];
}

function listClassScores(cellsOf) {
  const { classes } = scorecard;
  const recall = ({ seen, right, photos }) => (seen ? (photos ? right / photos : 2) : 3);
  const listed = range(classes.length).filter((number) => classes[number].seen || classes[number].photos);
  for (const number of listed.sort((a, b) => recall(classes[a]) - recall(classes[b]))) {
    const { seen, photos, right, predicted, unknown } = classes[number];
    const [row, name] = [byId("class-scores").tBodies[0].insertRow(), className(number)];
    const isOwn = ({ truth }) => truth === number;
    addCell(row, "th", photosButton(name, name, photos, isOwn)).scope = "row";
    addCell(row, "td", seen ? `${right} of ${photos}` : `– of ${photos}`);
    for (const key of ["sensitivity", "specificity", "balanced"]) addCell(row, "td", ...withInterval(classes[number][key]));
    addCell(row, "td", predicted ? percent(right / predicted, 0) : "–");
    const isUnknown = (entry) => isOwn(entry) && entry.verdict.unknown;
    addCell(row, "td", unknown ? photosButton(unknown, `${name} called none of these`, unknown, isUnknown) : "0");
    const others = cellsOf[number].filter((cell) => cell.predicted !== number);
    const first = others.slice(0, CONFUSIONS_A_CLASS);
    const more = sum(others.slice(CONFUSIONS_A_CLASS).map((cell) => cell.photos));
    const buttons = first.map((cell) => cellButton(cell, `${className(cell.predicted)} ×${cell.photos}`));
    addCell(row, "td", ...buttons, more ? `and ${more} more` : "");
  }
  byId("class-scores").classList.toggle("none-unknown", !classes.some(({ unknown }) => unknown));
}

// A run of empty cells is one element, or 200 classes would take 40,000.
function drawMatrix(cellsOf) {
  const { classes, confusion } = scorecard;
  const confused = new Set(confusion.filter(isConfusion).flatMap((cell) => [cell.true, cell.predicted]));
  const drawn = range(classes.length).filter((number) => !byId("only-confused").checked || confused.has(number));
  const columns = drawn.filter((number) => classes[number].seen);
  const matrix = byId("matrix");
  matrix.replaceChildren();
  matrix.style.setProperty("--columns", columns.length);
  const head = matrix.createTHead().insertRow();
  const heading = (row, number, scope) => {
    const name = element("span", { textContent: className(number) });
    Object.assign(addCell(row, "th", name), { scope, title: className(number) });
  };
  addCell(head, "td", "True ↓ Predicted →");
  for (const number of columns) heading(head, number, "col");
  const body = matrix.createTBody();
  for (const number of drawn.filter((one) => classes[one].photos)) {
    const row = body.insertRow();
    heading(row, number, "row");
    let next = 0;
    for (const cell of [...cellsOf[number]].sort((a, b) => a.predicted - b.predicted)) {
      const column = columns.indexOf(cell.predicted);
      if (column > next) addCell(row, "td").colSpan = column - next;
      addCell(row, "td", cellButton(cell, cell.photos));
      next = column + 1;
    }
    if (next < columns.length) addCell(row, "td").colSpan = columns.length - next;
  }
}

function showScorecard() {
  const { classes, confusion } = scorecard;
  const cellsOf = classes.map(() => []);
  for (const cell of confusion) cellsOf[cell.true].push(cell);
  const mistaken = confusion.some(isConfusion);
  byId("only-confused").checked = mistaken && classes.length > WHOLE_MATRIX;
  byId("only-confused").parentElement.hidden = !mistaken;
  byId("only-confused").addEventListener("change", () => drawMatrix(cellsOf));
  listClassScores(cellsOf);
  drawMatrix(cellsOf);
}
