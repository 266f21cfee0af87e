const listings = [...document.querySelectorAll(".listing")];
const partners = (listing) => listing.closest(".aligned")?.querySelectorAll(".listing") ?? [];
let chosen = null;

// `from` is the listing that was clicked, which must not move under the pointer.
function choose(line, from) {
  chosen?.setAttribute("aria-pressed", "false");
  document.querySelectorAll(".lit").forEach((one) => one.classList.remove("lit"));
  chosen = line === chosen && !from ? null : line;
  chosen?.setAttribute("aria-pressed", "true");
  const showing = [];
  for (const listing of listings) {
    const lit = chosen ? listing.querySelectorAll(`[data-at~="${chosen.id}"]`) : [];
    lit.forEach((one) => one.classList.add("lit"));
    listing.parentElement.querySelector("output").value = chosen ? `${lit.length} lit` : "";
    if (!lit.length) continue;
    const isLed = [...partners(listing)].some((other) => other === from || showing.includes(other));
    if (listing !== from && !isLed) listing.scrollTop = lit[0].offsetTop - listing.clientHeight / 4;
    showing.push(listing);
  }
  if (from && !isInView(line)) document.getElementById("source").scrollTop = line.offsetTop - innerHeight / 3;
  if (!from && !showing.some(isInView)) showing[0]?.parentElement.scrollIntoView({ block: "nearest" });
}

function isInView(element) {
  const { top, height } = element.getBoundingClientRect();
  return top >= 0 && top + height / 2 <= innerHeight;
}

document.addEventListener("click", ({ target }) => {
  if (!getSelection().isCollapsed) return;
  if (target.matches("#source li[id]")) choose(target);
  const own = target.dataset.at?.split(" ").map((id) => document.getElementById(id)).find(Boolean);
  if (own) choose(own, target.parentElement);
});

document.addEventListener("keydown", (event) => {
  if (!event.target.matches("#source li[id]") || !["Enter", " "].includes(event.key)) return;
  event.preventDefault();
  choose(event.target);
});

for (const listing of listings) {
  listing.addEventListener("scroll", () => {
    for (const other of partners(listing)) {
      if (other.scrollTop !== listing.scrollTop) other.scrollTop = listing.scrollTop;
    }
  });
}
