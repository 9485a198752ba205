// The theme, the navigation's mark, and saving.

const root = document.documentElement;
const button = document.getElementById("theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function setTheme(dark) {
  root.dataset.theme = dark ? "dark" : "light";
  button.setAttribute("aria-pressed", dark);
}
setTheme(systemIsDark.matches);
systemIsDark.addEventListener("change", () => setTheme(systemIsDark.matches));
button.addEventListener("click", () => setTheme(root.dataset.theme !== "dark"));

const links = [...document.querySelectorAll("nav a")];
addEventListener("scroll", () => {
  const top = (link) => document.getElementById(link.hash.slice(1))?.getBoundingClientRect().top;
  const current = links.findLast((link) => top(link) < innerHeight / 3);
  for (const link of links) link.ariaCurrent = link === current ? "location" : null;
}, { passive: true });

// In a notebook's frame, a link to "#name" would lead to the notebook's own address.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link) return;
  const target = document.getElementById(link.getAttribute("href").slice(1));
  target?.closest("details")?.setAttribute("open", "");
  if (location.href.startsWith("about:")) {
    event.preventDefault();
    target?.scrollIntoView();
  }
});

document.addEventListener("save", ({ target, detail: { text, type, ending } }) => {
  const link = document.createElement("a");
  const title = target.querySelector("h3").textContent;
  link.download = `${title.toLowerCase().replace(/[^a-z0-9]+/g, "-").slice(0, 60)}.${ending}`;
  link.href = URL.createObjectURL(new Blob([text], { type }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
});
