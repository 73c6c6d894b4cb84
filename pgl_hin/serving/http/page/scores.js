// The run's scores beside their baselines, from its metrics.json.

import { relationText, section } from "./answers.js";
import { bar, byId, count, element, figure, fill, quiet } from "./dom.js";
import { state } from "./state.js";

const LABEL_TITLES = {
  micro_f1: "Micro-F1",
  macro_f1: "Macro-F1",
  auc: "AUC",
  nmi: "NMI",
  purity: "Purity",
  accuracy: "Accuracy",
};

/** `methods` are pairs of a name and its scores. The best of each column is marked. */
function table(titles, methods, own) {
  const keys = Object.keys(titles).filter((key) => methods.some(([, s]) => s[key] != null));
  const best = (key) => Math.max(...methods.map(([, scores]) => scores[key] ?? -Infinity));
  const cell = (score, key) =>
    element(
      "td",
      { className: score === best(key) ? "best" : "" },
      figure(score),
      score != null && bar(score / best(key)),
    );
  const rows = methods.map(([name, scores]) =>
    element(
      "tr",
      { className: name === own ? "own" : "" },
      element("th", { scope: "row" }, name === "model" ? state.run.model : name),
      keys.map((key) => cell(scores[key], key)),
    ),
  );
  const titleCells = keys.map((key) => element("th", { scope: "col" }, titles[key]));
  const head = element("thead", {}, element("tr", {}, element("td"), titleCells));
  const whole = element("table", {}, head, element("tbody", {}, rows));
  return element("div", { className: "table", tabIndex: 0 }, whole);
}

function linkSection({ relation, k, scores, test_edges: edges, queries }) {
  const titles = { recall: `Recall@${k}`, ndcg: `NDCG@${k}`, mrr: `MRR@${k}`, auc: "AUC" };
  return section(
    `Links: ${relationText(relation)}`,
    null,
    quiet(`${count(edges)} held-out edges of ${count(queries)} queries`),
    table(titles, Object.entries(scores), "model"),
  );
}

function labelSection([type, scores]) {
  if (scores.skipped) return section(`Labels: ${type}`, null, quiet(scores.skipped));
  const basis = scores.part
    ? `${count(scores.nodes)} ${scores.part} nodes`
    : `${count(scores.nodes)} labelled nodes, ${Math.round(100 * scores.ratio)}% for training`;
  const methods = [["model", scores], ...Object.entries(scores.baselines ?? {})];
  return section(`Labels: ${type}`, null, quiet(basis), table(LABEL_TITLES, methods, "model"));
}

function leaderboardSection(rows, verdict) {
  const methods = rows.map((row) => [row.name, row]);
  const chosen = rows.find((row) => row.chosen)?.name;
  const scores = table({ score: "Validation score" }, methods, chosen);
  return section("Models that were tried", null, quiet(verdict), scores);
}

export function startScores() {
  const { at_training: earlier, ...present } = state.run.scores;
  const { links, labels, leaderboard, verdict } = { ...earlier, ...present };
  const sections = [
    links && linkSection(links),
    ...Object.entries(labels ?? {}).map(labelSection),
    leaderboard && leaderboardSection(leaderboard, verdict),
  ].filter(Boolean);
  const none = quiet("This run has no scores. Train it with labels, or with eval.links.");
  if (earlier && sections.length) {
    const note = quiet("The run has been updated since these scores were measured.");
    sections.unshift(element("section", {}, note));
  }
  fill(byId("scores"), sections.length ? sections : section("Scores", null, none));
}
