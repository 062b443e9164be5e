// The client's scenarios, of which the first is the base case, and what may be wrong with one.
const editable = model.inputs.slice(0, model.editable);
const firstState = () => ({
  scenarios: [{ name: "Base case", products: structuredClone(model.products), outside: Boolean(model.outside) }],
  current: 0,
  segment: 0,
  nextId: model.products.length + 1,
});
let state = firstState(), undone = null;
const scenario = () => state.scenarios[state.current];

// A browser may forbid storage, and the scenarios then last as long as the page.
function remember() {
  try { localStorage.setItem(model.key, JSON.stringify(state)); } catch { document.getElementById("unsaved").hidden = false; }
}
function recall() {
  try { state = JSON.parse(localStorage.getItem(model.key)) ?? state; } catch { /* as above */ }
}

function freeName(stem, others) {
  let number = 1;
  while (others.some((other) => other.name === `${stem} ${number}`)) number++;
  return `${stem} ${number}`;
}

function copyScenario() {
  state.scenarios.push({ ...structuredClone(scenario()), name: freeName("Scenario", state.scenarios) });
  state.current = state.scenarios.length - 1;
}

// The kinds of product with which an input was shown, of those that these values may be. As `shown_with`.
function kindsOf(input, values) {
  let kinds = input.shown;
  for (const at of new Set(kinds.flatMap((kind) => kind.when.map(([own]) => own)))) {
    const wanted = (kind) => kind.when.find(([own]) => own === at)?.[1];
    if (kinds.some((kind) => wanted(kind) === values[at])) kinds = kinds.filter((kind) => (wanted(kind) ?? values[at]) === values[at]);
  }
  return kinds;
}

// The least and the greatest value tested with such a product. Null if it has no such attribute.
function testedRange(input, values) {
  const kinds = kindsOf(input, values), ends = kinds.length ? kinds.flatMap((kind) => kind.ends ?? []) : input.tested ?? [0];
  return ends.length ? [Math.min(...ends), Math.max(...ends)] : null;
}

// That range, widened to any such product of the analyst's.
function allowedRange(at, values) {
  const input = editable[at], kinds = kindsOf(input, values);
  const alike = model.products.filter((own) => !kinds.length || kindsOf(input, own.values).some((kind) => kinds.includes(kind)));
  const given = alike.map((own) => own.values[at]).filter((value) => value !== input.absent || !kinds.length);
  const ends = [...testedRange(input, values) ?? [], ...given];
  return ends.length ? [Math.min(...ends), Math.max(...ends)] : null;
}

const lacks = (at, values) => !allowedRange(at, values) || (editable[at].knots && values[at] === editable[at].absent);
const short = (input, value) => String(Number(value.toFixed(input.decimals + 1)));

// After a change that may decide which attributes a product has, and at what values. Each moves to the nearest allowed.
function settle(values, changed) {
  editable.forEach((input, at) => {
    if (!input.shown.some((kind) => kind.when.some(([own]) => changed.includes(own)))) return;
    const range = allowedRange(at, values);
    if (!range) values[at] = input.absent;
    else if (!input.levels) values[at] = Math.min(Math.max(Number(values[at]) || 0, range[0]), range[1]);
    else if (values[at] === input.absent) values[at] = 0;
  });
  return values;
}

// An attribute as the client sees it: one input, or a group of dummies. It has `labels` to pick from, or is a number.
const attributes = editable.flatMap((input, at) => {
  const group = model.groups.find((own) => own.inputs.includes(at));
  if (!group) return [{ ...input, at, level: (values) => values[at], set: (values, level) => settle(values.with(at, level), [at]) }];
  const level = (values) => [...group.inputs.map((own) => values[own]), 1].indexOf(1);
  const set = (values, to) => settle(values.map((value, own) => (group.inputs.includes(own) ? Number(own === group.inputs[to]) : value)), group.inputs);
  return group.inputs[0] === at ? [{ ...group, at, order: [...group.labels.keys()], level, set }] : [];
});

function levelText(attribute, values) {
  const level = attribute.level(values);
  if (!attribute.inputs && lacks(attribute.at, values)) return "none";
  return attribute.labels ? attribute.labels[level] : typeof level === "number" ? attribute.names?.[attribute.tested.indexOf(level)] ?? short(attribute, level) : level;
}

// Each fault has its product, the field at fault, and a message. What was typed stays as text if it is no number.
function faultsOf({ products, outside }) {
  const faults = [], isWithin = (value, low, high) => typeof value === "number" && value >= low - 1e-9 && value <= high + 1e-9;
  products.forEach((product, j) => {
    const add = (field, text) => faults.push({ id: product.id, field, text: `${product.name || "A product"}: ${text}` });
    const earlier = products.slice(0, j), name = product.name.trim().toLowerCase();
    if (!name || (outside && name === "none") || earlier.some((other) => other.name.trim().toLowerCase() === name)) add("title", "give it a name of its own.");
    if (model.hasState && model.alternative >= 0 && earlier.some((other) => other.values[model.alternative] === product.values[model.alternative])) {
      add(model.alternative, `people are loyal to a ${editable[model.alternative].label}, so each product needs its own.`);
    }
    editable.forEach((input, at) => {
      const range = !input.levels && !lacks(at, product.values) && allowedRange(at, product.values);
      if (!range || isWithin(product.values[at], ...range)) return;
      const [low, high] = (testedRange(input, product.values) ?? range).map((end) => short(input, end));
      add(at, `enter a ${input.label} from ${short(input, range[0])} to ${short(input, range[1])}. It was tested only from ${low} to ${high} with such a product.`);
    });
    if (!isWithin(product.available, 0, 100)) add("available", "enter an availability from 0 to 100.");
    if (typeof product.cost !== "number") add("cost", "enter its cost as a number.");
  });
  if (!faults.length && products.every((product) => !product.available)) faults.push({ text: "No product is available." });
  return faults;
}

// Where the analyst's own products go beyond what was tested.
function extrapolations({ products }) {
  return products.flatMap((product) => editable.flatMap((input, at) => {
    if (input.levels || lacks(at, product.values)) return [];
    const [low, high] = testedRange(input, product.values) ?? [0, 0], value = product.values[at], leeway = 0.05 * (high - low) * Boolean(input.shown.length);
    if (value >= low - leeway - 1e-9 && value <= high + leeway + 1e-9) return [];
    return [`${product.name} has a ${input.label} of ${short(input, value)}, which was not tested: the study showed ${short(input, low)} to ${short(input, high)}. Its share is an extrapolation.`];
  }));
}

// A row for each product of the scenario or of the base case. They are matched by their ids, so a name may change.
function resultsOf(one) {
  const rowsOf = (own) => {
    const shares = shareDraws(own, state.segment);
    return shares.map((share, j) => {
      const product = own.products[j], hasPrice = product && model.price >= 0 && !lacks(model.price, product.values);
      const price = hasPrice ? product.values[model.price] : 0, margin = product ? price - product.cost : 0;
      return { id: product?.id ?? "none", name: product?.name ?? "None", product, share, revenue: share.map((x) => 100 * x * price), profit: share.map((x) => 100 * x * margin) };
    });
  };
  const base = state.scenarios[0], zeros = new Float64Array(nDraws), rows = rowsOf(one);
  const before = one === base || faultsOf(base).length ? null : rowsOf(base);
  const gone = (before ?? []).filter((old) => !rows.some((row) => row.id === old.id));
  return [...rows, ...gone.map(({ id, name }) => ({ id, name: `${name} (removed)`, share: zeros, revenue: zeros, profit: zeros }))].map((row) => {
    const old = before?.find((own) => own.id === row.id), result = { id: row.id, name: row.name, product: row.product };
    for (const measure of ["share", "revenue", "profit"]) {
      result[measure] = { ...summary(row[measure]), change: before && summary(row[measure].map((x, draw) => x - (old?.[measure][draw] ?? 0))) };
    }
    return result;
  });
}
