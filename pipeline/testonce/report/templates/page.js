const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// The contents.
const contents = document.querySelector("nav");
const [toggle, list] = contents.children;
for (const [at, heading] of all("main h2, main h3").entries()) {
  const target = heading.closest("section[id]") ?? heading;
  target.id ||= `part-${at + 1}`;
  const link = document.createElement("a");
  link.textContent = heading.firstChild.textContent;
  link.className = heading.localName;
  link.href = `#${target.id}`;
  list.append(link);
}
contents.hidden = all("a", list).length < 4;
addEventListener("click", ({ target }) => {
  toggle.ariaExpanded = target === toggle && toggle.ariaExpanded !== "true";
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape") toggle.ariaExpanded = false;
});

// In a sandboxed frame such as MLflow's, following an anchor reloads or blanks the page.
if (self !== top) {
  addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (!link) return;
    event.preventDefault();
    const target = document.getElementById(link.getAttribute("href").slice(1));
    const y = scrollY + target.getBoundingClientRect().top - 16;
    history.replaceState({ y: scrollY }, "");
    history.pushState({ y }, "");
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
    scrollTo(0, y);
  });
  addEventListener("popstate", ({ state }) => state && scrollTo(0, state.y));
}

// On a phone, the columns that matter most move up beside those that name the row.
const phone = matchMedia("screen and (max-width: 42rem)");
const tables = all("table[data-phone-order]").map((table) => ({
  order: JSON.parse(table.dataset.phoneOrder),
  rows: [...table.rows].map((row) => [row, [...row.cells]]),
}));
function arrange(isNarrow) {
  for (const { order, rows } of tables) {
    for (const [row, cells] of rows) row.append(...(isNarrow ? order.map((at) => cells[at]) : cells));
  }
}
if (phone.matches) arrange(true);
phone.addEventListener("change", () => arrange(phone.matches));

// The threshold explorers.
for (const explorer of all(".explorer")) {
  const find = (selector) => explorer.querySelector(selector);
  const slider = find("input");
  const rows = all("tbody tr", explorer);
  const show = () => {
    const row = rows[slider.value];
    for (const [at, output] of all("output", explorer).entries()) output.value = row.cells[at].textContent;
    slider.ariaValueText = row.cells[0].textContent;
    find(".cursor").setAttribute("transform", `translate(${(100 * slider.value) / slider.max})`);
    find("code").textContent = row.dataset.setting;
    explorer.classList.toggle("moved", slider.value !== slider.defaultValue);
  };
  slider.oninput = show;
  find("button").onclick = () => {
    slider.value = slider.defaultValue;
    slider.focus();
    show();
  };
  show();
  find(".controls").hidden = false;
}

let folded = [];
addEventListener("beforeprint", () => {
  folded = all("details:not([open])");
  for (const details of folded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
});
