// The view of someone who is not in the graph: a history built by clicking, and a typed query.

import { ofType, probabilityList, recommendations, relationText, section } from "./answers.js";
import { post } from "./api.js";
import {
  announce,
  byId,
  chooser,
  element,
  fill,
  load,
  quiet,
  removableChip,
  showCount,
} from "./dom.js";
import { filtersFor } from "./filters.js";
import { clearHistory, emit, nameOf, on, state, toggleInHistory } from "./state.js";

const TYPING_PAUSE_MS = 250;

const view = byId("visitor");
const history = element("div", { className: "chips" });
const relationChoice = element("div");
const results = element("div");
const query = element("input", {
  type: "search",
  maxLength: 2000,
  "aria-label": "Query",
  placeholder: "Type some words",
});
let relation = null;

function showHistory(nodes) {
  const clear = element("button", { className: "why", onclick: clearHistory }, "Clear");
  const chips = nodes.map((node) => removableChip(nameOf(node), () => toggleInHistory(node)));
  fill(history, nodes.length ? [chips, clear] : quiet("Press + beside any node to add it."));
  const options = state.run.relations.map((each) => [each, relationText(each)]);
  const choose = (chosen) => {
    relation = chosen;
    showVisitor();
  };
  if (options.length > 1 && !relationChoice.contains(document.activeElement)) {
    fill(relationChoice, chooser("Relation", options, relation, choose));
  }
}

async function showRecommendations(text) {
  const type = relation.at(-1);
  const asked = state.history.filter((node) => node.type === type);
  const asker = { history: asked.map((node) => node.id), text: text || undefined, relation };
  showHistory(asked);
  await load(results, post("recommend", { ...asker, ...filtersFor(type) }), (answer) => {
    const recommended = ofType(answer.items, type);
    if (!view.hidden) emit("highlight", { asked, recommended, similar: [] });
    return recommendations(answer, recommended, asker);
  });
}

export async function showVisitor() {
  if (view.hidden) return;
  const text = query.value.trim();
  const hadFocus = view.contains(document.activeElement);
  if (relation) await showRecommendations(text);
  else if (text) await load(results, post("labels", { text }), probabilityList);
  else await load(results, Promise.resolve(), () => quiet("Type a text to see its labels."));
  // The button that was pressed may be gone, and the keyboard must not lose its place.
  if (hadFocus && document.activeElement === document.body) {
    (results.querySelector("button.add") ?? byId("visitor-tab")).focus({ preventScroll: true });
  }
}

function onHistory(node) {
  if (node && node.type !== relation.at(-1)) {
    relation = state.run.relations.find((each) => each.at(-1) === node.type);
  }
  showCount(byId("history-count"), state.history.length);
  announce(`The history has ${state.history.length} nodes.`);
  showVisitor();
}

export function startVisitor() {
  const { relations, reads_text: readsText } = state.run;
  relation = relations[0] ?? null;
  byId("visitor-tab").hidden = !relation && !readsText;
  let pause;
  query.oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(showVisitor, TYPING_PAUSE_MS);
  };
  const noText = quiet("This model does not read text, so it takes no typed queries.");
  fill(
    view,
    section("Query", null, readsText ? query : noText),
    relation && section("History", relationChoice, history),
    section(relation ? "Recommended" : "Labels", null, results),
  );
  on("history", onHistory);
  on("filters", showVisitor);
}
