// The cards and the buttons. They only change `state`, from which all else is drawn.
function showScenarios() {
  byId("scenario").replaceChildren(...state.scenarios.map((one, at) => element("option", { selected: at === state.current }, one.name)));
  if (document.activeElement !== byId("rename")) byId("rename").value = scenario().name;
  for (const id of ["renaming", "adopt", "delete"]) byId(id).hidden = !state.current;
  byId("segment").selectedIndex = state.segment;
  byId("outside").checked = scenario().outside;
  byId("undo").hidden = !undone;
}

function show() {
  const { id, field } = { ...document.activeElement.closest(".product")?.dataset, ...document.activeElement.dataset };
  byId("products").replaceChildren(...scenario().products.map(card));
  byId("products").querySelector(`[data-id="${Number(id)}"] [data-field="${field}"]`)?.focus();
  update();
}

function update() {
  showScenarios();
  showResults();
  remember();
}

// The base case stays as it is, so a change to it starts a scenario.
function editing(id) {
  undone = null;
  if (!state.current) copyScenario();
  return id === undefined ? scenario() : scenario().products.find((product) => product.id === id);
}

function undoable(change) {
  const before = structuredClone(state);
  change();
  undone = before;
  show();
  byId("undo").focus({ preventScroll: true });
}

// A box for a number, whose arrow keys move it by a round step within its range.
function numberBox(field, text, step, range, set) {
  const box = element("input", { value: text, inputMode: "decimal", autocomplete: "off" });
  box.dataset.field = field;
  box.oninput = () => set(box.value.trim() && Number.isFinite(Number(box.value)) ? Number(box.value) : box.value);
  box.onkeydown = (event) => {
    const direction = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!direction || Number.isNaN(Number(box.value))) return;
    event.preventDefault();
    box.value = Number(Math.min(Math.max(Number(box.value) + direction * step, range[0]), range[1]).toPrecision(12));
    box.oninput();
  };
  return box;
}

function control(product, attribute) {
  const { at } = attribute, text = levelText(attribute, product.values);
  const set = (level) => Object.assign(editing(product.id), { values: attribute.set(editing(product.id).values, level) });
  if (!attribute.inputs && lacks(at, product.values)) return [element("input", { value: text, disabled: true })];
  if (!attribute.labels) {
    const box = numberBox(at, typeof product.values[at] === "number" ? short(attribute, product.values[at]) : text, 10 ** (1 - attribute.decimals) / (attribute.decimals ? 10 : 1), allowedRange(at, product.values), (value) => { set(value); update(); });
    if (editable.some((input) => input.shown.some((kind) => kind.when.some(([own]) => own === at)))) box.onchange = show;
    return [box];
  }
  const options = attribute.order.map((level) => element("option", { selected: level === attribute.level(product.values) }, attribute.labels[level]));
  const select = element("select", { autocomplete: "off", onchange: () => { set(attribute.order[select.selectedIndex]); show(); } }, ...options);
  select.dataset.field = at;
  return [select, element("small", { className: text.length > 26 ? "whole long" : "whole" }, text)];
}

function card(product) {
  const title = element("input", { value: product.name, ariaLabel: "The product's name", autocomplete: "off" });
  title.dataset.field = "title";
  title.oninput = () => { editing(product.id).name = title.value; update(); };
  const remove = element("button", { type: "button", className: "remove", ariaLabel: `Remove ${product.name}`, hidden: scenario().products.length === 1 }, "×");
  remove.onclick = () => undoable(() => { editing().products = scenario().products.filter((other) => other.id !== product.id); });
  const field = (name, label, [first, ...rest]) => element("label", {}, element("span", {}, label), Object.assign(first, { name }), ...rest);
  const extra = (name, label, step, range) => field(name, label, [numberBox(name, product[name], step, range, (value) => { editing(product.id)[name] = value; update(); })]);
  const node = element("div", { className: "product" }, element("div", {}, title, remove),
    ...attributes.map((attribute) => field(attribute.name, attribute.label, control(product, attribute))),
    ...(model.hasAvailability ? [extra("available", "Available to, in %", 5, [0, 100])] : []),
    ...(model.price < 0 ? [] : [extra("cost", "Cost of a sale", 10 ** -editable[model.price].decimals, [0, Infinity])]));
  node.dataset.id = product.id;
  return node;
}

const actions = {
  add() {
    const { products } = editing(), last = products.at(-1), id = state.nextId++;
    products.push({ ...structuredClone(last), id, name: freeName("New product", products), available: 100 });
    show();
  },
  copy() { copyScenario(); show(); byId("rename").select(); },
  adopt: () => undoable(() => {
    const [one] = state.scenarios.splice(state.current, 1);
    Object.assign(state, { current: 0, scenarios: state.scenarios.with(0, { ...one, name: "Base case" }) });
  }),
  delete: () => undoable(() => { state.scenarios.splice(state.current--, 1); }),
  reset: () => undoable(() => { state = firstState(); }),
  undo() { [state, undone] = [undone, null]; show(); byId("scenario").focus({ preventScroll: true }); },
  async clip() {
    const copied = await navigator.clipboard?.writeText(asText(scenarioTable(), "\t")).then(() => true, () => false);
    byId("clipped").textContent = copied ? "Copied. Paste it into a spreadsheet." : "This browser does not allow copying. Save the table instead.";
  },
  save() {
    const file = new Blob(["\ufeff", asText(scenarioTable(), ",")], { type: "text/csv" });
    element("a", { href: URL.createObjectURL(file), download: "scenarios.csv" }).click();
  },
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
byId("segment").append(...model.segments.map((label) => element("option", {}, label)));
byId("segment").onchange = () => { state.segment = byId("segment").selectedIndex; update(); };
byId("scenario").onchange = () => { state.current = byId("scenario").selectedIndex; show(); };
byId("outside").onchange = () => { const { checked } = byId("outside"); editing().outside = checked; update(); };
byId("rename").oninput = () => {
  const name = byId("rename").value.trim(), isTaken = state.scenarios.some((one) => one !== scenario() && one.name === name);
  byId("rename").setCustomValidity(name && !isTaken ? "" : "Give the scenario a name of its own.");
  if (name && !isTaken) scenario().name = name;
  update();
};
byId("rename").onblur = () => { byId("rename").setCustomValidity(""); byId("rename").value = scenario().name; };
byId("focus").onchange = showResults;
for (const node of document.querySelectorAll(".live")) node.hidden = false;
// After Back, a browser may put old values into the controls, so all are drawn anew whenever the page shows.
addEventListener("pageshow", () => { recall(); show(); });
recall();
show();
