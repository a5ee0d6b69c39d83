// The contents are buttons: in a sandboxed frame, a link to an anchor reloads or blanks the page.
const contents = document.querySelector("nav");
for (const heading of document.querySelectorAll("main h2, main h3")) {
  const button = document.createElement("button");
  button.textContent = heading.firstChild.textContent;
  button.className = heading.localName;
  button.onclick = () => {
    heading.tabIndex = -1;
    heading.focus({ preventScroll: true });
    scrollTo(0, scrollY + heading.getBoundingClientRect().top - 16);
  };
  contents.append(button);
}
contents.hidden = contents.children.length < 3;

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
});
