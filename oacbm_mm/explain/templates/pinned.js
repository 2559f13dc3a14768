// Scrolls so that the row in hand stays put, and the photo stays in view.

// Makes a change that may wrap the words above a row, without moving its slider.
function holdStill(row, change) {
  const place = () => row.querySelector(".effect").getBoundingClientRect().top;
  const before = place();
  change();
  if (place() !== before) scrollBy(0, place() - before);
}

function pinPhoto() {
  const figure = byId("left").querySelector("figure");
  const measure = () => document.documentElement.style.setProperty("--figure-height", `${figure.offsetHeight}px`);
  new ResizeObserver(measure).observe(figure);
  // A browser would centre the row, and near the list's end that takes the photo off the top.
  byId("concepts").addEventListener("focusin", ({ target }) => {
    if (!target.matches(":focus-visible")) return;
    for (const box of [target.closest(".row"), byId("left")]) box.scrollIntoView({ block: "nearest" });
  });
}
