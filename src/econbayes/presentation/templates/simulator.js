"use strict";
// Shares are computed within each posterior draw, and summarised last. simulator.py describes the data.
(() => {
  const model = JSON.parse(document.getElementById("model").textContent);
  const unpack = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  const draws = unpack(model.draws, Int16Array);
  const [nDraws, nStored, nTerms] = model.shape;
  const nUnits = model.weights[0].length;
  const traits = model.inputs.filter((input) => input.values);
  for (const table of model.tables) table.values = unpack(table.values, Float64Array);

  // The design's row for some values of the inputs, by multilinear interpolation in each table.
  function designRow(values) {
    const row = new Float64Array(nTerms);
    for (const table of model.tables) {
      let corners = [[0, 1]];
      table.inputs.forEach((input, axis) => {
        const grid = table.grids[axis], value = values[input];
        let low = 0;
        while (low < grid.length - 2 && grid[low + 1] <= value) low++;
        const part = grid.length > 1 ? (value - grid[low]) / (grid[low + 1] - grid[low]) : 0;
        corners = corners
          .flatMap(([at, weight]) => [[at * grid.length + low, weight * (1 - part)], [at * grid.length + low + 1, weight * part]])
          .filter(([, weight]) => weight !== 0);
      });
      for (const [at, weight] of corners) {
        table.columns.forEach((column, k) => { row[column] += weight * table.values[at * table.columns.length + k]; });
      }
    }
    return row;
  }

  // A row's utility is the last entry of this, plus the others times a draw's whole numbers.
  const dot = (first, second) => first.reduce((sum, value, k) => sum + value * second[k], 0);
  const onAxes = (row) => Float64Array.from([...model.axes.map((axis) => dot(axis, row)), dot(model.mean, row)]);

  function rowsFor(products, hasOutside, unit) {
    const own = traits.map((input) => input.values[unit]);
    return (model.hasState ? [0, 1] : [0]).flatMap((state) => [
      ...products.map((product) => onAxes(designRow([...product.values, ...own, state]))),
      ...(hasOutside ? [onAxes(model.outside)] : []),
    ]);
  }

  // Replaces the first `size` odds by probabilities. With loyalty, the others are each alternative's odds as the state.
  function toProbabilities(odds, size, nInside, scratch) {
    let total = 0;
    for (let j = 0; j < size; j++) total += odds[j];
    if (!model.hasState) {
      for (let j = 0; j < size; j++) odds[j] /= total;
      return;
    }
    // In the steady state, state k has a chance proportional to its odds times the sum of the odds in that state.
    let whole = 0, inside = 0;
    for (let k = 0; k < nInside; k++) {
      let sum = odds[size + k];
      for (let j = 0; j < size; j++) if (j !== k) sum += odds[j];
      whole += odds[k] * sum;
      inside += odds[k];
    }
    for (let j = 0; j < size; j++) {
      let from = j < nInside ? odds[size + j] : inside;
      if (j < nInside) for (let k = 0; k < nInside; k++) if (k !== j) from += odds[k];
      scratch[j] = odds[j] * from / whole;
    }
    odds.set(scratch);
  }

  function shares(products, hasOutside, weights) {
    const size = products.length + hasOutside;
    const sums = Array.from({ length: size }, () => new Float64Array(nDraws));
    let rows = rowsFor(products, hasOutside, 0);
    const odds = new Float64Array(rows.length), scratch = new Float64Array(size);
    for (let unit = 0; unit < nUnits; unit++) {
      if (!weights[unit]) continue;
      if (traits.length) rows = rowsFor(products, hasOutside, unit);
      for (let draw = 0; draw < nDraws; draw++) {
        const start = (draw * nStored + unit % nStored) * nTerms;
        let largest = -Infinity;
        for (let j = 0; j < rows.length; j++) {
          const row = rows[j];
          let utility = row[nTerms];
          for (let k = 0; k < nTerms; k++) utility += row[k] * draws[start + k];
          odds[j] = utility;
          largest = Math.max(largest, utility);
        }
        for (let j = 0; j < rows.length; j++) odds[j] = Math.exp(Math.max(odds[j] - largest, -340));
        toProbabilities(odds, size, products.length, scratch);
        for (let j = 0; j < size; j++) sums[j][draw] += weights[unit] * odds[j];
      }
    }
    return sums.map((own) => {
      own.sort();
      const quantile = (level) => {
        const at = level * (nDraws - 1), low = Math.floor(at);
        return own[low] + (at - low) * (own[Math.ceil(at)] - own[low]);
      };
      const mean = own.reduce((a, b) => a + b) / nDraws;
      const reach = model.reach * Math.sqrt(own.reduce((sum, x) => sum + (x - mean) ** 2, 0) / (nDraws - 1));
      if (model.reach) return { mean, lower: Math.max(mean - reach, 0), upper: Math.min(mean + reach, 1) };
      return { mean, lower: quantile((1 - model.prob) / 2), upper: quantile((1 + model.prob) / 2) };
    });
  }

  // Labels reach the page only as text nodes and as values, never as markup.
  function element(tag, properties, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  }
  const byId = (id) => document.getElementById(id);
  const percent = (share) => `${(100 * share).toFixed(1)}%`;
  let products;

  function showShares() {
    const faulty = byId("products").querySelector("input:invalid");
    if (faulty) {
      byId("shares").replaceChildren(element("p", { className: "verdict bad" }, faulty.title));
      return;
    }
    const hasOutside = Boolean(model.outside) && byId("outside").checked;
    const results = shares(products, hasOutside, model.weights[byId("segment").selectedIndex]);
    const scale = 100 / Math.min(1, Math.ceil(4 * Math.max(...results.map((own) => own.upper))) / 4);
    byId("shares").replaceChildren(...results.map(({ mean, lower, upper }, j) => {
      const bar = element("div", { className: "bar" },
        element("span", { className: "label" }, j < products.length ? products[j].name : "None"),
        element("span", { className: "track" },
          element("i", { className: j < products.length ? "fill" : "fill none", style: `width:${scale * mean}%` }),
          element("i", { className: "span", style: `left:${scale * lower}%;width:${scale * (upper - lower)}%` })),
        element("span", { className: "value" },
          element("b", {}, percent(mean)), element("small", {}, `${percent(lower)} to ${percent(upper)}`)));
      Object.assign(bar.dataset, { mean, lower, upper });
      return bar;
    }));
  }

  function control(product, input, at) {
    if (input.levels) {
      const select = element("select", { name: input.name }, ...input.labels.map((label) => element("option", {}, label)));
      select.selectedIndex = product.values[at];
      select.onchange = () => { product.values[at] = select.selectedIndex; showShares(); };
      return select;
    }
    const [low, high] = input.range;
    const decimals = Math.min(Math.max(4 - Math.floor(Math.log10(high - low)), 0), 100);
    const short = (number) => Number(number.toFixed(decimals));
    const box = element("input", {
      type: "number", step: "any", required: true, name: input.name, value: short(product.values[at]),
      min: Math.min(low, short(low)), max: Math.max(high, short(high)),
      title: `Enter a value of ${input.name} from ${short(low)} to ${short(high)}. Nothing beyond that was tested.`,
    });
    box.oninput = () => { if (box.validity.valid) product.values[at] = box.valueAsNumber; showShares(); };
    return box;
  }

  function card(product) {
    const name = element("input", { value: product.name, ariaLabel: "The product's name" });
    name.oninput = () => { product.name = name.value; showShares(); };
    const remove = element("button", { type: "button", ariaLabel: "Remove this product", hidden: products.length === 1 }, "×");
    remove.onclick = () => show(products.filter((other) => other !== product));
    const fields = model.inputs.slice(0, model.editable).map((input, at) =>
      element("label", {}, element("span", {}, input.name), control(product, input, at)));
    return element("div", { className: "product" }, element("div", {}, name, remove), ...fields);
  }

  function show(list) {
    products = list;
    byId("products").replaceChildren(...products.map(card));
    showShares();
  }

  byId("segment").append(...model.segments.map((label) => element("option", {}, label)));
  byId("segment").onchange = byId("outside").onchange = showShares;
  byId("add").onclick = () => show([...products, { name: `Product ${products.length + 1}`, values: [...products.at(-1).values] }]);
  byId("reset").onclick = () => show(structuredClone(model.products));
  show(structuredClone(model.products));
})();
