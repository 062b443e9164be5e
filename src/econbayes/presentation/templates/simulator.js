"use strict";
// Shares are computed within each posterior draw, and summarised last. simulator.py describes the data.
(() => {
  const model = JSON.parse(document.getElementById("model").textContent);
  const unpack = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  const draws = unpack(model.draws, Int16Array);
  const factors = model.factors && unpack(model.factors, Uint16Array);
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
    const totals = new Float64Array(nDraws);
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
        const weight = weights[unit] * (factors ? factors[unit * nDraws + draw] ** 2 : 1);
        totals[draw] += weight;
        for (let j = 0; j < size; j++) sums[j][draw] += weight * odds[j];
      }
    }
    return sums.map((sum) => {
      const own = sum.map((value, draw) => value / totals[draw]).sort();
      const quantile = (level) => {
        const at = level * (nDraws - 1), low = Math.floor(at);
        return own[low] + (at - low) * (own[Math.ceil(at)] - own[low]);
      };
      const mean = own.reduce((a, b) => a + b) / nDraws;
      const reach = model.reach * Math.sqrt(own.reduce((squares, x) => squares + (x - mean) ** 2, 0) / (nDraws - 1));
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

  // The kinds of product with which an input was shown, of those that these values may be. As `shown_with`.
  function kindsOf(input, values) {
    let kinds = input.shown;
    for (const at of new Set(kinds.flatMap((kind) => kind.when.map(([own]) => own)))) {
      const wanted = (kind) => kind.when.find(([own]) => own === at)?.[1];
      if (kinds.some((kind) => wanted(kind) === values[at])) kinds = kinds.filter((kind) => (wanted(kind) ?? values[at]) === values[at]);
    }
    return kinds;
  }

  // What was tested with such a product, widened to any such product at the start. Null if it has no such attribute.
  function rangeOf(input, at, values) {
    const kinds = kindsOf(input, values);
    if (!kinds.length) return input.range ?? [];
    const given = model.products.filter((own) => kindsOf(input, own.values).some((kind) => kinds.includes(kind)));
    const ends = [
      ...kinds.flatMap((kind) => kind.ends ?? []),
      ...given.map((own) => own.values[at]).filter((value) => value !== input.absent),
    ];
    return ends.length ? [Math.min(...ends), Math.max(...ends)] : null;
  }

  // After a change that may decide which attributes a product has, and at what values. Each moves to the nearest tested.
  function settle(product, fields, changed) {
    model.inputs.slice(0, model.editable).forEach((input, at) => {
      if (!input.shown.some((kind) => kind.when.some(([own]) => changed.includes(own)))) return;
      const range = rangeOf(input, at, product.values), value = product.values[at];
      if (!range) product.values[at] = input.absent;
      else if (!input.levels) product.values[at] = Math.min(Math.max(value, range[0]), range[1]);
      else if (value === input.absent) product.values[at] = 0;
      fields.get(at)?.lastChild.replaceWith(control(product, fields, at));
    });
    showShares();
  }

  function menu(name, labels, selected, pick) {
    const select = element("select", { name }, ...labels.map((label) => element("option", {}, label)));
    select.selectedIndex = selected;
    select.onchange = () => pick(select.selectedIndex);
    return select;
  }

  function control(product, fields, at) {
    const input = model.inputs[at], group = model.groups.find((own) => own.inputs.includes(at));
    if (group) {
      const selected = group.inputs.findIndex((own) => product.values[own]);
      return menu(group.name, group.labels, selected < 0 ? group.inputs.length : selected, (level) => {
        group.inputs.forEach((own, k) => { product.values[own] = Number(k === level); });
        settle(product, fields, group.inputs);
      });
    }
    const range = rangeOf(input, at, product.values);
    if (!range || (input.knots && product.values[at] === input.absent)) {
      return element("input", { name: input.name, value: "none", disabled: true });
    }
    if (input.levels) {
      return menu(input.name, input.labels, product.values[at], (level) => { product.values[at] = level; settle(product, fields, [at]); });
    }
    const [low, high] = range;
    const decimals = Math.min(Math.max(4 - Math.floor(Math.log10(input.range[1] - input.range[0])), 0), 100);
    const short = (number) => Number(number.toFixed(decimals));
    const box = element("input", {
      type: "number", step: "any", required: true, name: input.name, value: short(product.values[at]),
      min: Math.min(low, short(low)), max: Math.max(high, short(high)),
      title: `Enter a value of ${input.name} from ${short(low)} to ${short(high)}. Nothing beyond that was tested with such a product.`,
    });
    box.oninput = () => { if (box.validity.valid) product.values[at] = box.valueAsNumber; settle(product, fields, [at]); };
    return box;
  }

  function card(product) {
    const name = element("input", { value: product.name, ariaLabel: "The product's name" });
    name.oninput = () => { product.name = name.value; showShares(); };
    const remove = element("button", { type: "button", ariaLabel: "Remove this product", hidden: products.length === 1 }, "×");
    remove.onclick = () => show(products.filter((other) => other !== product));
    const fields = new Map();
    for (let at = 0; at < model.editable; at++) {
      if (model.groups.some((group) => group.inputs.indexOf(at) > 0)) continue;
      const own = control(product, fields, at);
      fields.set(at, element("label", {}, element("span", {}, own.name), own));
    }
    return element("div", { className: "product" }, element("div", {}, name, remove), ...fields.values());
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
