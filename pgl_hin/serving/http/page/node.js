// The view of one node: what the graph holds about it, and what the model says.

import {
  historyButton,
  nodeLink,
  ofType,
  probabilityList,
  rankedList,
  recommendations,
  relationText,
  section,
} from "./answers.js";
import { get, post } from "./api.js";
import { byId, chooser, count, element, load, quiet, span } from "./dom.js";
import { filtersFor } from "./filters.js";
import { emit, nameOf, on, state, typeNamed } from "./state.js";

/** What the map is to mark for the open node. */
let marks = { asked: [], recommended: [], similar: [] };
/** Each asks again for one of the open node's lists. */
let refreshers = [];

on("filters", () => refreshers.forEach((refresh) => refresh()));

export function markNode() {
  if (!byId("node").hidden) emit("highlight", marks);
}

/** A section whose list depends on the filters, and on a choice among `options`. */
function listSection(title, label, options, fetchInto) {
  const list = element("div");
  let chosen = options[0][0];
  const refresh = () => fetchInto(list, chosen);
  const choose = (value) => {
    chosen = value;
    refresh();
  };
  refreshers.push(refresh);
  refresh();
  return section(title, options.length > 1 && chooser(label, options, chosen, choose), list);
}

function recommendedSection(node, own) {
  const relations = state.run.relations.filter((relation) => relation[0] === node.type);
  if (!relations.length) return null;
  const options = relations.map((relation) => [relation, relationText(relation)]);
  return listSection("Recommended", "Relation", options, (list, relation) => {
    const [asker, type] = [{ for: node.id, relation }, relation.at(-1)];
    load(list, post("recommend", { ...asker, ...filtersFor(type) }), (answer) => {
      own.recommended = ofType(answer.items, type);
      markNode();
      return recommendations(answer, own.recommended, asker);
    });
  });
}

function similarSection(node, own) {
  const options = typeNamed(node.type).similar_among.map((type) => [type, type]);
  if (!options.length) return null;
  return listSection("Similar", "Among", options, (list, among) => {
    const request = { for: node.id, type: node.type, among, ...filtersFor(among) };
    load(list, post("similar", request), ({ items }) => {
      own.similar = ofType(items, among);
      markNode();
      return rankedList(own.similar);
    });
  });
}

function labelSection(node) {
  if (!typeNamed(node.type).is_labelled) return null;
  const list = element("div");
  load(list, post("labels", { for: node.id, type: node.type }), probabilityList);
  return section(state.run.makes_clusters ? "Clusters" : "Labels", null, list);
}

function neighbourSection({ neighbours }) {
  const groups = neighbours.map(({ relation, total, nodes }) => [
    quiet(`${relation} · ${count(total)}`),
    element(
      "div",
      { className: "chips" },
      nodes.map((node) => nodeLink(node, "chip name")),
      total > nodes.length && span("quiet", `and ${count(total - nodes.length)} more`),
    ),
  ]);
  return section("Neighbours", null, groups.length ? groups : quiet("It has no edges."));
}

function heading(node) {
  const title = element("h2", { tabIndex: -1 }, nameOf(node));
  const facts = [{ name: "id", value: node.id }, ...node.facts].map(({ name, value }) =>
    span("fact", span("quiet", name), value),
  );
  return [
    element("div", { className: "head" }, title, historyButton(node)),
    element("div", { className: "chips" }, span("fact type", node.type), facts),
    node.text && node.text !== node.name ? element("p", { className: "text" }, node.text) : null,
  ];
}

export async function showNode({ type, id }) {
  await load(byId("node"), get("node", { type, id }), (node) => {
    refreshers = [];
    marks = { asked: [node], recommended: [], similar: [] };
    markNode();
    document.title = `${nameOf(node)} · pgl_hin`;
    return [
      heading(node),
      labelSection(node),
      recommendedSection(node, marks),
      similarSection(node, marks),
      neighbourSection(node),
    ];
  });
}
