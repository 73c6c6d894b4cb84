// What the views share. They hear of each other's changes through `on`.

export const state = {
  /** The server's description of the run. */
  run: null,
  /** The nodes that the visitor has clicked, oldest first, as `{type, id, name}`. */
  history: [],
};

const events = new EventTarget();

/** The events are "filters", "history" and "highlight". */
export const on = (name, listener) => events.addEventListener(name, (e) => listener(e.detail));
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

export const typeNamed = (name) => state.run.types.find((type) => type.name === name);

/** A bare number would not say what it stands for, so it gets its type. */
export function nameOf({ type, id, name }) {
  return name === id && /^\d+$/.test(id) ? `${type} ${id}` : name;
}

/** The open node is in the address, so that links and the back button work. */
export const linkTo = ({ type, id }) => `#${new URLSearchParams({ type, id })}`;

export function linkedNode() {
  const given = new URLSearchParams(location.hash.slice(1));
  return given.has("id") ? { type: given.get("type"), id: given.get("id") } : null;
}

export function open(node) {
  if (location.hash === linkTo(node)) window.dispatchEvent(new Event("hashchange"));
  else location.hash = linkTo(node);
}

const isSame = (one, other) => one.type === other.type && one.id === other.id;

export const isInHistory = (node) => state.history.some((other) => isSame(node, other));
export const fitsHistory = (node) => state.run.relations.some((r) => r.at(-1) === node.type);

export function toggleInHistory(node) {
  const others = state.history.filter((other) => !isSame(node, other));
  state.history = isInHistory(node) ? others : [...others, node];
  emit("history", node);
}

export function clearHistory() {
  state.history = [];
  emit("history", null);
}
