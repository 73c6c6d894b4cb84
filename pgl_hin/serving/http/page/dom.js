// Builds elements. Strings always become text nodes, so no name is ever read as markup.

export const byId = (id) => document.getElementById(id);

/** Keys such as `aria-label` and `role` are attributes. All others are properties. */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  fill(made, ...children);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "role") made.setAttribute(key, value);
    else made[key] = value;
  }
  return made;
}

/** Replaces the children. Lists are flattened, and `false`, `null` and `undefined` left out. */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((c) => c !== false && c != null));
}

export const span = (className, ...children) => element("span", { className }, children);
export const quiet = (...children) => element("p", { className: "quiet" }, children);

/** A labelled drop-down list. `options` are pairs of a value and its text. */
export function chooser(label, options, chosen, onChoose) {
  const select = element(
    "select",
    { "aria-label": label, onchange: () => onChoose(options[select.selectedIndex][0]) },
    options.map(([value, text]) => element("option", { selected: value === chosen }, text)),
  );
  return element("label", { className: "chooser" }, span("quiet", label), select);
}

export function removableChip(text, onRemove) {
  const properties = { className: "chip", "aria-label": `Remove ${text}`, onclick: onRemove };
  return element("button", properties, span("name", text), span("quiet", "×"));
}

/** `share` is between 0 and 1. */
export function bar(share, isNegative = false) {
  const filled = span(isNegative ? "filled negative" : "filled");
  filled.style.width = `${100 * Math.max(0, Math.min(1, share || 0))}%`;
  return span("bar", filled);
}

export const count = (number) => number.toLocaleString("en");

export function figure(number) {
  if (number == null) return "–";
  const size = Math.abs(number);
  return size && (size < 0.001 || size >= 1e6) ? number.toExponential(1) : number.toFixed(3);
}

export function showCount(badge, number) {
  badge.textContent = number;
  badge.hidden = !number;
}

/** Tells a screen reader what has changed. */
export function announce(text) {
  byId("spoken").textContent = text;
}

const newestLoad = new WeakMap();

/**
 * Fills `parent` with what `render` makes of the answer, or with the error's message.
 * An answer is dropped if a newer one has been asked for in the meantime.
 */
export async function load(parent, answer, render) {
  newestLoad.set(parent, answer);
  parent.setAttribute("aria-busy", "true");
  const outcome = await answer.catch((error) => error);
  if (newestLoad.get(parent) !== answer) return;
  parent.removeAttribute("aria-busy");
  const failed = outcome instanceof Error;
  fill(parent, failed ? element("p", { className: "error" }, outcome.message) : render(outcome));
}
