// The search box: a combobox that opens the chosen node.

import { get } from "./api.js";
import { byId, count, element, load, span } from "./dom.js";
import { nameOf, open } from "./state.js";

const input = byId("search");
const list = byId("matches");
let matches = [];
let active = 0;
let searching = Promise.resolve();

function setOpen(isOpen) {
  list.hidden = !isOpen;
  input.setAttribute("aria-expanded", isOpen);
  if (!isOpen) input.removeAttribute("aria-activedescendant");
}

function activate(position) {
  if (!matches.length || list.hidden) return;
  active = (position + matches.length) % matches.length;
  [...list.children].forEach((item, at) => item.setAttribute("aria-selected", at === active));
  input.setAttribute("aria-activedescendant", `match-${active}`);
  list.children[active]?.scrollIntoView({ block: "nearest" });
}

function choose(node) {
  input.value = "";
  setOpen(false);
  open(node);
}

function option(node, position) {
  return element(
    "li",
    { role: "option", id: `match-${position}`, onclick: () => choose(node) },
    span("name", nameOf(node)),
    span("quiet", `${node.type} · ${count(node.edges)} edges`),
  );
}

async function search() {
  matches = [];
  await load(list, get("nodes", { q: input.value.trim() }), ({ nodes }) => {
    matches = nodes;
    return nodes.length ? nodes.map(option) : element("li", { className: "quiet" }, "No match");
  });
  setOpen(document.activeElement === input);
  activate(0);
}

async function onKey(event) {
  // While Chinese or Japanese is being typed, Enter and the arrows belong to the input method.
  if (event.isComposing) return;
  if (event.key === "Escape") {
    // The browser would clear the box, and that would open the list again.
    event.preventDefault();
    setOpen(false);
  }
  if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    event.preventDefault();
    if (list.hidden) searching = search();
    else activate(active + (event.key === "ArrowDown" ? 1 : -1));
  }
  if (event.key === "Enter") {
    await searching;
    if (!list.hidden && matches.length) choose(matches[active]);
  }
}

export function startSearch() {
  byId("finder").hidden = false;
  input.oninput = input.onclick = () => (searching = search());
  input.onkeydown = onKey;
  input.onblur = () => setOpen(false);
  // The input would otherwise lose the focus, and close the list before the click arrives.
  list.onmousedown = (event) => event.preventDefault();
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
    event.preventDefault();
    input.focus();
  });
}
