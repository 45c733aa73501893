"use strict";

const filters = document.getElementById("filters");
const rows = [...document.getElementById("rows").children];

function filter() {
  const wanted = [...filters.querySelectorAll("select")].map((x) => x.value).filter(Boolean);
  let shown = 0;
  for (const row of rows) {
    const keys = row.dataset.keys.split(" ");
    row.hidden = !wanted.every((key) => keys.includes(key));
    shown += !row.hidden;
  }
  const count = (number) => number.toLocaleString("en");
  document.getElementById("shown").value = `${count(shown)} of ${count(rows.length)} rows`;
}

filters.addEventListener("change", filter);
for (const link of document.querySelectorAll("[data-finding]")) {
  link.addEventListener("click", () => {
    filters.reset();
    filters.elements.finding.value = `f${link.dataset.finding}`;
    filter();
  });
}
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
// Going back to the page restores the selects after this script has run.
addEventListener("pageshow", filter);
document.body.classList.add("scripted");
