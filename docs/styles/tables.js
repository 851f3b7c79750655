// Mark the tables that a phone cannot show side by side, and give each cell its column's name.
addEventListener("load", () => {
  for (const table of document.querySelectorAll(".md-typeset table:not([class])")) {
    const names = [...table.querySelectorAll("th")].map((heading) => heading.textContent);
    for (const cell of table.querySelectorAll("td")) cell.dataset.name = names[cell.cellIndex];
    const overflows = table.offsetWidth > table.closest("article").offsetWidth;
    table.toggleAttribute("data-wide", overflows || names.length > 2);
  }
});
