// Starts the page: the token, the tabs, and the node that the address names.

import { get, hasToken, setToken } from "./api.js";
import { byId, count, element, fill } from "./dom.js";
import { startFilters } from "./filters.js";
import { startMap } from "./map.js";
import { markNode, showNode } from "./node.js";
import { startScores } from "./scores.js";
import { startSearch } from "./search.js";
import { linkedNode, state } from "./state.js";
import { showVisitor, startVisitor } from "./visitor.js";

const HEALTH_INTERVAL_MS = 5000;
const tabs = [...document.querySelectorAll("[role=tab]")];

function selectTab(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    byId(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  byId("filters").hidden = !state.run.ranks || chosen === byId("scores-tab");
  markNode();
  showVisitor();
}

function startTabs() {
  const offered = tabs.filter((tab) => !tab.hidden);
  offered.forEach((tab, position) => {
    tab.onclick = () => selectTab(tab);
    tab.onkeydown = ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (!step) return;
      const next = offered.at((position + step) % offered.length);
      selectTab(next);
      next.focus();
    };
  });
  selectTab(offered[0]);
}

async function followAddress() {
  selectTab(byId("node-tab"));
  await showNode(linkedNode() ?? state.run.first_node);
  byId("views").scrollTop = 0;
}

function showNotice(...contents) {
  fill(byId("notice"), contents);
  byId("notice").hidden = !contents.length;
}

/** The page describes the model that it was opened with, so it says when that is outdated. */
async function checkHealth() {
  const health = await get("health").catch((error) => ({ problem: error.message }));
  const reload = element("button", { onclick: () => location.reload() }, "Reload");
  if (health.problem) showNotice(health.problem);
  else if (health.version !== state.run.version) showNotice("A newer model is live. ", reload);
  else showNotice();
}

function askForToken() {
  byId("sign-in").hidden = false;
  byId("sign-in-error").textContent = hasToken() ? "That token was refused." : "";
  byId("token").focus();
  byId("sign-in").onsubmit = (event) => {
    event.preventDefault();
    // A header cannot hold other characters, and no token has them.
    setToken(byId("token").value.trim().replace(/[^!-~]/g, "?"));
    start();
  };
}

async function start() {
  try {
    state.run = await get("run");
  } catch (error) {
    if (error.status === 401) askForToken();
    else showNotice(error.message);
    return;
  }
  const { model, types, edges } = state.run;
  const sizes = types.map((type) => `${count(type.count)} ${type.name}`);
  byId("title").textContent = model;
  byId("summary").textContent = [...sizes, `${count(edges)} edges`].join(" · ");
  byId("sign-in").hidden = true;
  document.querySelector("main").hidden = false;

  startSearch();
  startFilters();
  startVisitor();
  startScores();
  startMap();
  startTabs();
  followAddress();
  window.onhashchange = async () => {
    await followAddress();
    document.querySelector("#node h2")?.focus();
  };
  checkHealth();
  setInterval(() => document.hidden || checkHealth(), HEALTH_INTERVAL_MS);
}

start();
