// How answers look: ranked lists, their reasons, and label probabilities.

import { post } from "./api.js";
import { bar, element, figure, load, quiet, span } from "./dom.js";
import { fitsHistory, isInHistory, linkTo, nameOf, on, toggleInHistory } from "./state.js";

const MOST_CLASSES = 10;
const nodeOfButton = new WeakMap();

export function nodeLink(node, className = "name") {
  return element("a", { className, href: linkTo(node), title: nameOf(node) }, nameOf(node));
}

function showMembership(button) {
  const isIn = isInHistory(nodeOfButton.get(button));
  button.setAttribute("aria-pressed", isIn);
  button.textContent = isIn ? "✓" : "+";
}

on("history", () => document.querySelectorAll("button.add").forEach(showMembership));

export function historyButton(node) {
  if (!fitsHistory(node)) return null;
  const button = element("button", {
    className: "add",
    title: "Add to the visitor's history",
    "aria-label": `Add ${nameOf(node)} to the history`,
    onclick: () => toggleInHistory(node),
  });
  nodeOfButton.set(button, node);
  showMembership(button);
  return button;
}

function reasonRow(what, score, largest) {
  return element(
    "li",
    {},
    element("div", { className: "what" }, what),
    largest != null && bar(Math.abs(score) / largest, score < 0),
    span("figure", figure(score)),
  );
}

function reasonList({ reasons, rest, additive, score }) {
  if (!reasons.length) return quiet("The model names no reason for this answer.");
  const largest = Math.max(...reasons.map((reason) => Math.abs(reason.score)));
  const rows = reasons.map((reason) => {
    const path = span("quiet", [reason.path, ...reason.in_common].join(" · "));
    const start = reason.id != null && nodeLink({ ...reason, type: reason.node_type });
    return reasonRow([start, path], reason.score, largest);
  });
  if (additive && rest) rows.push(reasonRow(span("quiet", "all else"), rest, null));
  const note = additive
    ? `These parts add up to the score, ${figure(score)}.`
    : "This is evidence. It does not add up to the score.";
  return [element("ul", {}, rows), quiet(note)];
}

/** A button, and the box of reasons that it opens. They are fetched when first shown. */
function why(node, asker, startsOpen) {
  const box = element("div", { className: "reasons", hidden: true });
  const button = element("button", {
    className: "why",
    textContent: "Why",
    "aria-label": `Why ${nameOf(node)}`,
    "aria-expanded": false,
    onclick: () => {
      box.hidden = !box.hidden;
      button.setAttribute("aria-expanded", !box.hidden);
      if (box.hasChildNodes()) return;
      load(box, post("explain", { ...asker, item: node.id, k: 4 }), reasonList);
    },
  });
  if (startsOpen) button.onclick();
  return [button, box];
}

/** With `asker`, the fields that say who asked, each answer can be explained. */
export function rankedList(nodes, asker = null) {
  if (!nodes.length) return quiet("No answers. Loosen the filters, if any are set.");
  const scores = nodes.map((node) => node.score);
  // Scores such as log probabilities are negative, and only their differences mean anything.
  const [least, most] = [Math.min(...scores), Math.max(...scores)];
  const floor = least < 0 ? least - (most - least || 1) / 2 : 0;
  const rows = nodes.map((node, rank) => {
    const [button, reasons] = asker ? why(node, asker, rank === 0) : [];
    const score = [bar((node.score - floor) / (most - floor)), span("figure", figure(node.score))];
    const cells = [span("rank", rank + 1), nodeLink(node), score, button, historyButton(node)];
    return element("li", {}, element("div", { className: "row" }, cells), reasons);
  });
  return element("ol", { className: "answers" }, rows);
}

/** The ranked list, after any notes on how it came about. */
export function recommendations({ fallback, skipped }, nodes, asker) {
  return [
    fallback && quiet("With nothing to go by, these are the popular ones."),
    skipped.length > 0 && quiet(`Unknown to the model, and skipped: ${skipped.join(", ")}`),
    rankedList(nodes, fallback ? null : asker),
  ];
}

export function probabilityList({ labels, probabilities }) {
  const classes = Object.entries(probabilities).sort((a, b) => b[1] - a[1]);
  if (!classes.length) return quiet("The model can say nothing about this.");
  const rows = classes.slice(0, MOST_CLASSES).map(([label, probability]) =>
    element(
      "li",
      { className: labels.includes(label) ? "row given" : "row" },
      span("name", label),
      bar(probability),
      span("figure", `${(100 * probability).toFixed(1)}%`),
    ),
  );
  return element("ul", { className: "probabilities" }, rows);
}

export function section(title, control, ...contents) {
  const head = element("div", { className: "head" }, element("h3", {}, title), control);
  return element("section", { "aria-label": title }, head, contents);
}

export const ofType = (items, type) => items.map((item) => ({ ...item, type }));
export const relationText = (relation) => relation.join(" → ");
