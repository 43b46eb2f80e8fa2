// Sorts a `.sortable` table by the column whose heading is pressed. The order is stored in the URL,
// as in ?sort=Smoothness&order=descending, so that it survives Back and a reload.

const MISSING = "–";

// Returns a number, the lower end of a range, or NaN for other text.
const parseSortKey = (text) => parseFloat(text.replace(/^[[({]/, "").replace("−", "-").replace("∞", "Infinity"));

function compareCells(a, b, sign) {
  if (a === MISSING || b === MISSING) return (a === MISSING) - (b === MISSING);
  return sign * (parseSortKey(a) - parseSortKey(b) || a.localeCompare(b));
}

function sortRows(heading, order) {
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = order;
  const getSortText = (row) => {
    const cell = row.cells[heading.cellIndex];
    return cell.querySelector("[data-order]")?.dataset.order ?? cell.textContent;
  };
  const sign = order === "ascending" ? 1 : -1;
  // Sorting from the original order makes ties, and so the result, depend on the URL alone.
  body.append(...originalRows.toSorted((a, b) => compareCells(getSortText(a), getSortText(b), sign)));
}

const body = document.querySelector(".sortable tbody");
const originalRows = [...(body?.rows ?? [])];
const url = new URL(location);

for (const heading of document.querySelectorAll(".sortable th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.addEventListener("click", () => {
    const order = heading.ariaSort === "ascending" ? "descending" : "ascending";
    sortRows(heading, order);
    url.search = new URLSearchParams({ sort: heading.textContent, order });
    history.replaceState(history.state, "", url);
  });
  if (url.searchParams.get("sort") === heading.textContent) {
    sortRows(heading, url.searchParams.get("order") === "descending" ? "descending" : "ascending");
  }
}
