// What the simulator shows of a scenario. Labels reach the page only as text nodes and as values, never as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
const byId = (id) => document.getElementById(id);
const plain = (value, decimals, sign = "negative") => value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay: sign }).replace("-", "−");
const percent = (share) => `${plain(100 * share, 1)}%`;
const points = (share) => plain(100 * share, 1, "exceptZero");
const priceDecimals = model.price < 0 ? 0 : Math.max(editable[model.price].decimals - 1, 0);

function figure(values, format, className = "value") {
  const { mean, lower, upper } = values, tone = className === "change" && (lower > 0 ? " up" : upper < 0 ? " down" : "");
  const node = element("span", { className: className + (tone || "") }, element("b", {}, format(mean)), element("small", {}, `${format(lower)} to ${format(upper)}`));
  Object.assign(node.dataset, { mean, lower, upper });
  return node;
}

function bar(label, { mean, lower, upper }, [low, high], className, ...figures) {
  const at = (value) => 100 * (value - low) / (high - low || 1);
  const between = (name, one, other) => element("i", { className: name, style: `left:${at(Math.min(one, other))}%;width:${Math.abs(at(one) - at(other))}%` });
  const track = element("span", { className: "track", ariaHidden: "true" }, between("zero", 0, 0), between(`fill ${className}`, 0, mean), between("span", lower, upper));
  return element("div", { className: "bar" }, element("span", { className: "label" }, label), track, ...figures);
}

function showShares(rows) {
  const top = Math.min(1, Math.ceil(4 * Math.max(...rows.map((row) => row.share.upper))) / 4), isCompared = Boolean(rows[0].share.change);
  const titles = ["", "", "Share", ...(isCompared ? ["Change, in points"] : [])].map((text) => element("span", {}, text));
  byId("shares").classList.toggle("compared", isCompared);
  byId("shares").replaceChildren(element("div", { className: "bar heads" }, ...titles), ...rows.map(({ name, product, share }) => (
    bar(name, share, [0, top], product ? "" : "none", figure(share, percent), ...(isCompared ? [figure(share.change, points, "change")] : []))
  )));
}

function showMoney(rows) {
  const isCompared = Boolean(rows[0].share.change);
  const hasCost = (id) => [state.scenarios[0], scenario()].some((one) => one.products.some((product) => product.id === id && product.cost));
  const measures = rows.some((row) => hasCost(row.id)) ? ["revenue", "profit"] : ["revenue"];
  const heads = measures.flatMap((name) => [name[0].toUpperCase() + name.slice(1), ...(isCompared ? ["Change"] : [])]);
  const cells = (values) => [figure(values, (x) => plain(x, priceDecimals)), ...(isCompared ? [figure(values.change, (x) => plain(x, priceDecimals, "exceptZero"), "change")] : [])];
  byId("money").replaceChildren(
    element("thead", {}, element("tr", {}, element("td"), ...heads.map((text) => element("th", { scope: "col" }, text)))),
    element("tbody", {}, ...rows.filter((row) => row.id !== "none").map((row) => element("tr", {},
      element("th", { scope: "row" }, row.name), ...measures.flatMap((name) => cells(row[name]).map((cell) => (name === "profit" && !hasCost(row.id) ? "" : cell))).map((cell) => element("td", {}, cell))))));
}

function curve(title, prices, values, format, now) {
  const shape = (tag, settings, text = "") => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(settings)) node.setAttribute(name, value);
    return Object.assign(node, { textContent: text });
  };
  const [low, high] = [Math.min(0, ...values.map((one) => one.lower)), Math.max(0, ...values.map((one) => one.upper))];
  const x = (price) => 62 + 280 * (price - prices[0]) / (prices.at(-1) - prices[0]), y = (value) => 160 - 150 * (value - low) / (high - low || 1);
  const line = (name) => values.map((one, at) => `${x(prices[at])},${y(one[name])}`), input = editable[model.price];
  const best = values.findIndex((one) => one.mean === Math.max(...values.map((own) => own.mean)));
  const text = `${title}. It is highest at a ${input.label} of ${short(input, prices[best])}.`;
  const picture = shape("svg", { viewBox: "0 0 360 185", role: "img", "aria-label": text });
  for (const value of [low, (low + high) / 2, high]) {
    picture.append(shape("path", { d: `M62 ${y(value)}H342`, class: "rule" }), shape("text", { x: 56, y: y(value) + 4, "text-anchor": "end" }, format(value)));
  }
  for (const price of [prices[0], prices[prices.length >> 1], prices.at(-1)]) picture.append(shape("text", { x: x(price), y: 178, "text-anchor": "middle" }, short(input, price)));
  picture.append(shape("polygon", { points: [...line("upper"), ...line("lower").reverse()].join(" ") }), shape("polyline", { points: line("mean").join(" ") }));
  if (now >= prices[0] && now <= prices.at(-1)) picture.append(shape("path", { d: `M${x(now)} 10V160`, class: "now" }));
  return element("figure", {}, element("figcaption", {}, text), picture);
}

// The price curves and the sensitivity of one product. They take many markets, so a later change cuts them short.
let latest = 0;
async function showWhatIf() {
  const turn = ++latest, one = scenario(), j = byId("focus").selectedIndex, product = one.products[j], holder = byId("what-if");
  const shareAt = async (values) => {
    await new Promise((resolve) => { setTimeout(resolve); });
    const trial = { ...one, products: one.products.with(j, { ...product, values }) };
    return turn !== latest || faultsOf(trial).length ? null : shareDraws(trial, state.segment)[j];
  };
  holder.ariaBusy = "true";
  await new Promise((resolve) => { setTimeout(resolve, 150); });
  const now = await shareAt(product.values), curves = [], changes = [];
  const range = now && model.price >= 0 && !editable[model.price].levels && !lacks(model.price, product.values) && testedRange(editable[model.price], product.values);
  if (range && range[0] < range[1]) {
    const prices = Array.from({ length: 13 }, (_, at) => range[0] + at / 12 * (range[1] - range[0])), shares = [];
    for (const price of prices) shares.push(await shareAt(product.values.with(model.price, price)));
    if (turn !== latest) return;
    const title = product.cost ? "Profit" : "Revenue", money = shares.map((share, at) => summary(share.map((x) => 100 * x * (prices[at] - product.cost))));
    curves.push(curve("Share at each price", prices, shares.map(summary), percent, product.values[model.price]));
    curves.push(curve(`${title} per 100 people`, prices, money, (x) => plain(x, priceDecimals), product.values[model.price]));
  }
  for (const attribute of now ? attributes.filter((own) => own.inputs || !lacks(own.at, product.values)) : []) {
    const ends = attribute.labels ? null : testedRange(attribute, product.values) ?? [];
    const levels = attribute.order?.filter((level) => attribute.inputs || !attribute.shown.length || level !== attribute.absent)
      ?? [...new Set([ends[0], ...attribute.tested.filter((value) => value > ends[0] && value < ends[1]), ends[1]])].filter(Number.isFinite);
    for (const values of levels.map((level) => attribute.set(product.values, level))) {
      const share = await shareAt(values);
      if (share) changes.push({ attribute, label: levelText(attribute, values), ...summary(share.map((x, draw) => x - now[draw])) });
    }
  }
  if (turn !== latest) return;
  const span = [Math.min(0, ...changes.map((own) => own.lower)), Math.max(0, ...changes.map((own) => own.upper))];
  byId("curves").replaceChildren(...curves);
  byId("sensitivity").replaceChildren(...changes.flatMap((change, at) => [
    ...(change.attribute === changes[at - 1]?.attribute ? [] : [element("h4", {}, change.attribute.label)]),
    bar(change.label, change, span, change.mean < 0 ? "below" : "", figure(change, points)),
  ]));
  holder.ariaBusy = "false";
}

function showResults() {
  const one = scenario(), faults = faultsOf(one), notes = faults.length ? [] : extrapolations(one);
  const none = !model.outside ? "" : one.outside ? " People may choose none." : " Everybody must choose a product.";
  byId("showing").textContent = `${one.name}, among ${state.segment ? model.segments[state.segment] : "everyone"}.${none}`;
  byId("notes").replaceChildren(...notes.map((text) => element("p", { className: "verdict wary" }, text)));
  for (const field of byId("products").querySelectorAll("[data-field]")) {
    const id = Number(field.closest(".product").dataset.id);
    field.setCustomValidity(faults.find((fault) => fault.id === id && String(fault.field) === field.dataset.field)?.text ?? "");
  }
  const focus = Math.max(Math.min(byId("focus").selectedIndex, one.products.length - 1), 0);
  byId("focus").replaceChildren(...one.products.map((product, j) => element("option", { selected: j === focus }, product.name)));
  byId("focused").textContent = one.products[focus].name;
  byId("what-if").hidden = faults.length > 0;
  byId("earnings").hidden = faults.length > 0 || model.price < 0;
  if (faults.length) {
    byId("shares").replaceChildren(...faults.map(({ text }) => element("p", { className: "verdict bad" }, text)));
  } else {
    const rows = resultsOf(one);
    showShares(rows);
    showMoney(rows);
  }
  byId("board").classList.toggle("pinned", byId("board").offsetHeight < 0.4 * innerHeight);
  showWhatIf();
}

// Every scenario that has no fault, as rows of text and numbers.
function scenarioTable() {
  const measures = model.price < 0 ? ["share"] : ["share", "revenue", "profit"];
  const heads = measures.flatMap((name) => [name, `${name} change`].flatMap((text) => [text, `${text} lower`, `${text} upper`]));
  const ends = (values) => (values ? [values.mean, values.lower, values.upper].map((x) => Number(x.toPrecision(6))) : ["", "", ""]);
  const extras = [...(model.hasAvailability ? ["available"] : []), ...(model.price < 0 ? [] : ["cost"])];
  const rows = state.scenarios.filter((one) => !faultsOf(one).length).flatMap((one) => resultsOf(one).map((row) => [
    one.name, model.segments[state.segment], row.name,
    ...attributes.map((attribute) => (row.product ? levelText(attribute, row.product.values) : "")),
    ...extras.map((name) => row.product?.[name] ?? ""),
    ...measures.flatMap((name) => [...ends(row[name]), ...ends(row[name].change)]),
  ]));
  return [["scenario", "segment", "product", ...attributes.map((attribute) => attribute.label), ...extras, ...heads], ...rows];
}

// A spreadsheet shows what follows an apostrophe, and does not run it.
function asText(rows, separator) {
  const safe = (cell) => (/^\s*[=+@\t\r-]/.test(cell) && Number.isNaN(Number(cell)) ? `'${cell}` : String(cell));
  const quoted = (text) => (/[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return rows.map((row) => `${row.map((cell) => quoted(safe(cell))).join(separator)}\n`).join("");
}
