// Shares are computed within each posterior draw, and summarised last. simulator.py describes the data.
const model = JSON.parse(document.getElementById("model").textContent);
const unpack = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const draws = unpack(model.draws, Int16Array);
const factors = model.factors && unpack(model.factors, Uint16Array);
const [nDraws, nStored, nTerms] = model.shape;
const nUnits = model.weights[0].length;
const traits = model.inputs.filter((input) => input.values);
for (const table of model.tables) table.values = unpack(table.values, Float64Array);
const [noisePoints, shockPoints, levelPoints] = model.points.map((text) => {
  const values = unpack(text, Float32Array), width = values.length / model.nSituations;
  return width ? Array.from({ length: model.nSituations }, (_, at) => values.subarray(at * width, (at + 1) * width)) : null;
});
const sum = (values) => values.reduce((total, value) => total + value, 0);
const dot = (first, second) => first.reduce((total, value, k) => total + value * second[k], 0);

// The design's row for some values of the inputs, by multilinear interpolation in each table.
function designRow(values) {
  const row = new Float64Array(nTerms);
  for (const table of model.tables) {
    let corners = [[0, 1]];
    table.inputs.forEach((input, axis) => {
      const grid = table.grids[axis], value = values[input], { knots, absent } = model.inputs[input];
      let low = knots && grid[0] === absent && value !== absent ? 1 : 0;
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

// An alternative's utility for each unit and draw. Those of the latest are kept, since one product changes at a time.
const known = new Map();
function utilities({ id, values, row }, state) {
  const key = JSON.stringify([values, state, model.constants && id]);
  if (known.has(key)) return known.get(key);
  const result = new Float64Array(nUnits * nDraws), constants = model.constants?.[id];
  let onAxes, level;
  for (let unit = 0; unit < nUnits; unit++) {
    if (!unit || traits.length) {
      const own = row ?? designRow([...values, ...traits.map((input) => input.values[unit]), state]);
      [onAxes, level] = [Float64Array.from(model.axes, (axis) => dot(axis, own)), dot(model.mean, own)];
    }
    for (let draw = 0; draw < nDraws; draw++) {
      const start = (draw * nStored + unit % nStored) * nTerms;
      let utility = level;
      for (let k = 0; k < nTerms; k++) utility += onAxes[k] * draws[start + k];
      result[unit * nDraws + draw] = model.exponent * utility + (constants ? constants[draw] : 0);
    }
  }
  if (known.size * result.length > 1.5e7) known.clear();
  return known.set(key, result).get(key);
}

// What shares noise under randomized first choice, as in `ProductSet.features_of`.
function featuresOf({ values }) {
  const { features } = model.noise;
  if (!values) return noisePoints[0].map((_, k, all) => Number(k === all.length - 1));
  const own = features.flatMap(({ dummies, input, ends, count }) => {
    if (dummies) return [...dummies.map((at) => values[at]), 1 - sum(dummies.map((at) => values[at]))];
    if (count) return Array.from({ length: count }, (_, level) => Number(level === values[input]));
    const isAbsent = model.inputs[input].knots && values[input] === model.inputs[input].absent;
    const angle = isAbsent ? 0 : Math.PI / 2 * (values[input] - ends[0]) / (ends[1] - ends[0]);
    return [Math.cos(angle), Math.sin(angle)];
  });
  return own.map((value) => value / Math.sqrt(features.length));
}

// Each has a chance, and a factor on every alternative's odds, which is zero where it is not on offer. As in rules.py.
function situationsOf(alternatives) {
  const shares = alternatives.map((one) => (one.available ?? 100) / 100);
  const partial = shares.flatMap((share, j) => (share > 0 && share < 1 ? [j] : []));
  const isExact = !noisePoints && !shockPoints && 2 ** partial.length <= model.nSituations;
  const count = isExact ? 2 ** partial.length : model.nSituations;
  const list = Array.from({ length: count }, () => ({ chance: 1, factors: Float64Array.from(shares, Math.ceil) }));
  // Past the last column, the columns serve again with their rows in another order.
  const column = (points, j) => list.map((_, at) => points[at * 37 ** Math.floor(j / points[0].length) % count][j % points[0].length]);
  partial.forEach((j, place) => {
    const levels = isExact ? list.map((_, at) => (at >> place) & 1) : column(levelPoints, place);
    const [lowest, highest] = [Math.min(...levels), Math.max(...levels)];
    list.forEach((one, at) => { one.factors[j] = Number((levels[at] < shares[j] || levels[at] === lowest) && levels[at] < highest); });
  });
  for (let turn = 0; turn < (isExact ? 1 : 30); turn++) {
    for (const j of partial) {
      const [lacks, has] = [0, 1].map((flag) => sum(list.map((one) => (one.factors[j] === flag ? one.chance : 0))));
      for (const one of list) one.chance *= one.factors[j] ? shares[j] / has : (1 - shares[j]) / lacks;
    }
  }
  const features = model.noise && alternatives.map(featuresOf);
  const shocks = alternatives.map(({ values }, j) => values && shockPoints && column(shockPoints, j));
  list.forEach((one, at) => {
    one.shifts = alternatives.map((_, j) => (shocks[j] ? shocks[j][at] : 0) + (features ? dot(features[j], noisePoints[at]) : 0));
    one.shifts.forEach((shift, j) => { one.factors[j] *= Math.exp((shift - Math.max(...one.shifts)) / (model.noise?.own ?? 1)); });
  });
  return list.filter((one) => sum(one.factors) > 0);
}

// Each of these gives a function that adds a unit's probabilities, times a weight, to `out`.
function byLogit(situations, size) {
  const odds = new Float64Array(size), parts = new Float64Array(size), sharpness = model.noise ? 1 / model.noise.own : 1;
  return (utility, weight, out) => {
    let largest = -Infinity;
    for (let j = 0; j < size; j++) largest = Math.max(largest, utility[j]);
    for (let j = 0; j < size; j++) [odds[j], parts[j]] = [Math.exp(Math.max(sharpness * (utility[j] - largest), -500)), 0];
    for (const { chance, factors: own } of situations) {
      let total = 0;
      for (let j = 0; j < size; j++) total += own[j] * odds[j];
      for (let j = 0, share = chance / total; j < size; j++) parts[j] += share * own[j];
    }
    for (let j = 0; j < size; j++) out[j] += weight * odds[j] * parts[j];
  };
}

// First choices are those of one nest without noise.
function byNests(situations, size, nests) {
  const odds = new Float64Array(size), count = Math.max(...nests) + 1;
  const [tops, sums] = [new Float64Array(count), new Float64Array(count)];
  return (plain, weight, out, draw) => {
    const scale = (nest) => (model.rule === "first_choice" ? 1e-7 : model.nests.dissimilarity[draw][nest] ?? 1);
    for (const { chance, factors: own, shifts } of situations) {
      const utility = shockPoints ? plain.map((value, j) => value + shifts[j]) : plain;
      tops.fill(-Infinity);
      sums.fill(0);
      for (let j = 0; j < size; j++) if (own[j]) tops[nests[j]] = Math.max(tops[nests[j]], utility[j]);
      for (let j = 0; j < size; j++) sums[nests[j]] += odds[j] = own[j] && Math.exp((utility[j] - tops[nests[j]]) / scale(nests[j]));
      const largest = Math.max(...tops), whole = tops.map((top, nest) => Math.exp(top - largest) * sums[nest] ** scale(nest));
      for (let j = 0, total = sum(whole); j < size; j++) {
        if (own[j]) out[j] += weight * chance * odds[j] / sums[nests[j]] * whole[nests[j]] / total;
      }
    }
  };
}

// After the utilities come those of each product as the last choice. In the steady state, a product is the last choice
// with a chance in proportion to its odds times the sum of all odds in that state.
function byLoyalty(size, nInside) {
  const odds = new Float64Array(size + nInside);
  return (utility, weight, out) => {
    const largest = Math.max(...utility);
    for (let j = 0; j < odds.length; j++) odds[j] = Math.exp(Math.max(utility[j] - largest, -340));
    let whole = 0;
    for (let k = 0; k < nInside; k++) for (let j = 0; j < size; j++) whole += odds[k] * odds[j === k ? size + k : j];
    for (let j = 0; j < size; j++) {
      for (let k = 0; k < nInside; k++) out[j] += weight * odds[j] * odds[j === k ? size + k : k] / whole;
    }
  };
}

// For each product, and then for choosing nothing, its share in every draw.
function shareDraws({ products, outside }, segment) {
  const alternatives = outside ? [...products, model.outside] : products, size = alternatives.length;
  const columns = [...alternatives.map((one) => utilities(one, 0)), ...(model.hasState ? products.map((one) => utilities(one, 1)) : [])];
  const nestOf = (one) => (model.rule === "first_choice" ? 0 : one.values && model.nests.ofLevel ? model.nests.ofLevel[one.values[model.alternative]] : one.nest);
  const add = model.hasState ? byLoyalty(size, products.length)
    : model.nests || model.rule === "first_choice" ? byNests(situationsOf(alternatives), size, alternatives.map(nestOf))
    : byLogit(situationsOf(alternatives), size);
  const weights = model.weights[segment], utility = new Float64Array(columns.length);
  const byDraw = Array.from({ length: nDraws }, () => new Float64Array(size));
  for (let unit = 0; unit < nUnits; unit++) {
    for (let draw = 0, at = unit * nDraws; weights[unit] && draw < nDraws; draw++, at++) {
      for (let j = 0; j < columns.length; j++) utility[j] = columns[j][at];
      add(utility, weights[unit] * (factors ? factors[at] ** 2 : 1), byDraw[draw], draw);
    }
  }
  const totals = byDraw.map(sum);
  return alternatives.map((_, j) => Float64Array.from(byDraw, (own, draw) => own[j] / totals[draw]));
}

function summary(values) {
  const sorted = values.slice().sort(), mean = sum(sorted) / nDraws;
  const quantile = (level) => {
    const at = level * (nDraws - 1), low = Math.floor(at);
    return sorted[low] + (at - low) * (sorted[Math.ceil(at)] - sorted[low]);
  };
  const reach = model.reach * Math.sqrt(sum(sorted.map((x) => (x - mean) ** 2)) / (nDraws - 1));
  if (model.reach) return { mean, lower: mean - reach, upper: mean + reach };
  return { mean, lower: quantile((1 - model.prob) / 2), upper: quantile((1 + model.prob) / 2) };
}
