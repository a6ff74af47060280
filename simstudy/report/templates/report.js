// The controls of a study's plots. Python has written each plot and its first views.
const { dimensions, measures, plots, terms } = data;
const MODEL = dimensions.length - 2;
const NOTHING = dimensions.length - 1;
const ROLES = { x: "Across", y: "Up", color: "Colour", column: "Columns", row: "Rows" };

const columns = Object.entries(data.columns).map(([name, { type, width, bytes }]) => {
  const text = atob(bytes);
  const raw = new Uint8Array(text.length);
  for (let i = 0; i < raw.length; i++) raw[i] = text.charCodeAt(i);
  return { name, width, values: new window[type](raw.buffer) };
});
const column = (name) => columns.find((each) => each.name === name);

const state = { term: data.first, choice: null, rows: [], views: {} };
// The roles and measures that the reader has set, which outlast a change of term.
const chosen = Object.fromEntries(Object.keys(plots).map((name) => [name, {}]));

function rowAt(index) {
  const row = {};
  for (const { name, width, values } of columns) {
    if (width) row[name] = Array.from(values.subarray(index * width, (index + 1) * width));
    else row[name] = Number.isFinite(values[index]) ? values[index] : null;
  }
  return row;
}

function menu(label, name, options, value, change) {
  const items = options.map(([each, text]) => element("option", { selected: each === value }, text));
  const select = element("select", { name }, ...items);
  select.onchange = () => change(options[select.selectedIndex][0]);
  return element("label", {}, element("span", {}, label), select);
}

function choose(term, model) {
  const { choices } = terms[term];
  state.term = term;
  state.choice = choices.find((each) => each.model === model) ?? choices[0];
  const shown = state.choice.model;
  state.rows = [];
  column("term").values.forEach((each, index) => each === term && state.rows.push(rowAt(index)));
  state.rows = state.rows.filter((row) => shown === null || row.at[MODEL] === shown);
  const models = choices.map((each) => [each.model, dimensions[MODEL].labels[each.model] ?? "All models"]);
  refill(document.getElementById("choice"), [
    menu("Term", "term", terms.map((each, index) => [index, each.name]), term, (to) => choose(to, model)),
    menu("Model", "model", models, shown, (to) => choose(term, to)),
  ]);
  for (const name in plots) {
    const view = structuredClone(state.choice.views[name]);
    state.views[name] = view;
    for (const [key, value] of Object.entries(view ? chosen[name] : {})) {
      if (key !== "measure") assign(view, key, value);
      else if (hasValues(value)) view.measure = value;
    }
    show(name);
  }
}

function refill(box, menus) {
  const focused = box.contains(document.activeElement) && document.activeElement.name;
  box.replaceChildren(...menus);
  [...box.querySelectorAll("select")].find((select) => select.name === focused)?.focus();
}

const hasValues = (measure) => state.rows.some((row) => row[measure] != null);

// A dimension has one role at most, so the role that had it gets this one's.
function assign(view, role, dimension) {
  const other = Object.keys(ROLES).find((each) => view[each] === dimension);
  if (other && dimension !== NOTHING) view[other] = view[role];
  view[role] = dimension;
}

function heldDimensions(name) {
  const spread = Object.keys(ROLES).map((role) => state.views[name][role]);
  return plots[name].roles.length ? [...dimensions.keys()].filter((d) => d !== NOTHING && !spread.includes(d)) : [];
}

function controls(name) {
  const [plot, view] = [plots[name], state.views[name]];
  const then = (change) => (value) => (change(value), show(name));
  const offered = [...new Set(plot.measures)].filter(hasValues).map((each) => [each, measures[each].title]);
  const setMeasure = then((value) => (view.measure = chosen[name].measure = value));
  const menus = offered.length > 1 ? [menu("Measure", "measure", offered, view.measure, setMeasure)] : [];
  const varied = [...dimensions.keys()].filter((d) => d < MODEL || (d === MODEL && state.choice.model === null));
  plot.roles.forEach((role, place) => {
    const needed = place < plot.factors;
    const suited = varied.filter((d) => !(needed && plot.numeric) || dimensions[d].numeric);
    const options = [...suited, ...(needed ? [] : [NOTHING])].map((d) => [d, dimensions[d].name || "none"]);
    const setRole = then((value) => assign(view, role, (chosen[name][role] = value)));
    if (place < varied.length) menus.push(menu(ROLES[role], role, options, view[role], setRole));
  });
  for (const d of heldDimensions(name).filter((each) => varied.includes(each))) {
    const levels = [...dimensions[d].labels.entries()];
    menus.push(menu(`${dimensions[d].name} =`, `held-${d}`, levels, view.held[d], then((level) => (view.held[d] = level))));
  }
  return menus;
}

// One plot at a time, so that the page answers in between; a plot asked for twice is drawn once.
const waiting = new Set();
let drawing = false;

async function show(name) {
  const figure = document.getElementById(name);
  figure.hidden = !state.views[name];
  if (!figure.hidden) refill(figure.querySelector(".controls"), controls(name));
  waiting.add(name);
  if (drawing) return;
  drawing = true;
  document.body.ariaBusy = "true";
  try {
    for (const next of waiting) {
      await new Promise((resume) => setTimeout(resume));
      waiting.delete(next);
      if (state.views[next]) await drawPlot(next);
    }
  } finally {
    drawing = false;
    document.body.ariaBusy = "false";
  }
}

async function drawPlot(name) {
  const [figure, view, held] = [document.getElementById(name), state.views[name], heldDimensions(name)];
  const filled = state.rows.filter((row) => row[view.measure] != null && row[plots[name].needs] != null);
  const rows = filled.filter((row) => held.every((d) => row.at[d] === view.held[d]));
  if (figure.classList.toggle("empty", !rows.length)) return;
  const spec = structuredClone(plots[name].spec);
  const captions = held.map((d) => dimensions[d].captions[view.held[d]]);
  spec.title = { text: terms[state.term].name, subtitle: captions.join(", ") };
  spec.data = { values: rows.map((row) => ({ ...row })) };
  spec.params = Object.entries({ view, dimensions, measures }).map(([name, value]) => ({ name, value }));
  if (spec.facet) {
    const size = (role) => data.sizes[role].slice(0, new Set(rows.map((row) => row.at[view[role]])).size).at(-1);
    Object.assign(spec.spec, { width: size("column"), height: size("row") });
  }
  await draw(figure, spec, `${document.title}-${name}`);
}

if (terms.length) choose(data.first, null);
