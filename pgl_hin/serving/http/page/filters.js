// The filters. Each node type has its own, which apply to every list of answers of that type.

import { byId, chooser, element, fill, removableChip, showCount, span } from "./dom.js";
import { emit, state } from "./state.js";

/** For each type, `where` and `caps` by column. They are Maps because users name the columns. */
const chosen = new Map();
let answersPerList = 8;

/** The fields that a request for answers of this type needs. */
export function filtersFor(type) {
  const { where, caps } = chosen.get(type);
  return { k: answersPerList, where: Object.fromEntries(where), at_most: Object.fromEntries(caps) };
}

function changed() {
  const sizes = [...chosen.values()].map(({ where, caps }) => where.size + caps.size);
  showCount(byId("filter-count"), sizes.reduce((sum, size) => sum + size, 0));
  emit("filters");
}

function update(conditions, column, value) {
  if (value) conditions.set(column.name, value);
  else conditions.delete(column.name);
  changed();
}

function categoryField({ where, caps }, column) {
  const chips = element("div", { className: "chips" });
  const select = element("select", { "aria-label": column.name });
  const cap = element("input", {
    type: "number",
    min: 1,
    placeholder: "cap",
    title: "At most this many answers for each value",
    "aria-label": `At most this many for each ${column.name}`,
    oninput: () => update(caps, column, cap.valueAsNumber >= 1 && Math.floor(cap.valueAsNumber)),
  });
  const current = () => where.get(column.name) ?? [];

  function setValues(values) {
    const remove = (value) => {
      setValues(values.filter((other) => other !== value));
      select.focus();
    };
    fill(chips, values.map((value) => removableChip(value, () => remove(value))));
    fill(
      select,
      element("option", { value: "" }, values.length ? "Add a value" : "Any"),
      column.values.map((v) => element("option", { value: v, disabled: values.includes(v) }, v)),
    );
    if (values.length || current().length) update(where, column, values.length && values);
  }

  select.onchange = () => setValues([...current(), select.value]);
  setValues([]);
  return [span("name", column.name), select, cap, chips];
}

function numberField({ where }, column) {
  const inputs = ["min", "max"].map((end) =>
    element("input", {
      type: "number",
      step: "any",
      name: end,
      placeholder: column[end] == null ? end : `${end} ${+column[end].toPrecision(6)}`,
      "aria-label": `${column.name} ${end}`,
      oninput: () => {
        const ends = inputs.filter((i) => i.value).map((i) => [i.name, i.valueAsNumber]);
        update(where, column, ends.length && Object.fromEntries(ends));
      },
    }),
  );
  return [span("name", column.name), element("div", { className: "range" }, inputs)];
}

function fieldsOf(type) {
  const own = chosen.get(type.name);
  const fields = type.columns.map((column) => {
    const field = column.values ? categoryField(own, column) : numberField(own, column);
    return element("div", { className: "field" }, field);
  });
  return element("fieldset", {}, element("legend", {}, type.name), fields);
}

export function startFilters() {
  for (const type of state.run.types) chosen.set(type.name, { where: new Map(), caps: new Map() });
  const lengths = [5, 8, 20, 50].map((k) => [k, String(k)]);
  const setLength = (k) => {
    answersPerList = k;
    changed();
  };
  byId("filters").append(
    ...state.run.types.filter((type) => type.columns.length).map(fieldsOf),
    chooser("Answers in a list", lengths, answersPerList, setLength),
  );
}
