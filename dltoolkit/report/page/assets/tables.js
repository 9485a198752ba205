// Sorting, searching and saving tables.

function valueOf(cell) {
  if (cell.classList.contains("null")) return null;
  return "value" in cell.dataset ? Number(cell.dataset.value) : cell.title || cell.textContent;
}

function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value; // Or a spreadsheet would run it.
  return `"${text.replaceAll('"', '""')}"`;
}

for (const card of document.querySelectorAll(".table")) {
  const body = card.querySelector("tbody");
  const headers = [...card.querySelectorAll("th")];
  const count = card.querySelector(".count");
  const all = count.textContent;
  const shown = () => [...body.rows].filter((row) => !row.hidden);

  headers.forEach((header, index) => header.addEventListener("click", () => {
    const isNumber = header.classList.contains("n");
    const down = header.ariaSort ? header.ariaSort === "ascending" : isNumber;
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = down ? "descending" : "ascending";
    const order = isNumber ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const keyed = [...body.rows].map((row) => [valueOf(row.cells[index]), row]);
    keyed.sort(([a], [b]) =>
      a === null || b === null ? (a === null) - (b === null) : order(a, b) * (down ? -1 : 1));
    body.append(...keyed.map(([, row]) => row));
  }));

  card.querySelector("input").addEventListener("input", ({ target }) => {
    const words = target.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of body.rows) {
      const text = [...row.cells].map((cell) => `${cell.textContent} ${cell.title}`).join(" ");
      row.hidden = !words.every((word) => text.toLowerCase().includes(word));
    }
    count.textContent = words.length ? `${shown().length} of ${all}` : all;
  });

  card.querySelector("[data-save]").addEventListener("click", () => {
    const rows = shown().map((row) => [...row.cells].map(valueOf));
    const lines = [headers.map((header) => header.dataset.key), ...rows];
    const text = lines.map((line) => `${line.map(csvField).join(",")}\n`).join("");
    const detail = { text, type: "text/csv", ending: "csv" };
    card.dispatchEvent(new CustomEvent("save", { bubbles: true, detail }));
  });
}
