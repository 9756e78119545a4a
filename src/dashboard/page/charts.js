// Draws a chart as SVG: curves, dots and incidents, on linear or logarithmic axes.
const SERIES_COLOURS = 8;
const axes = { logX: false, logY: false, along: "step" };

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

const seriesColour = (index) => `series-${index % SERIES_COLOURS}`;
const tickLabel = (value) => (value !== 0 && Math.abs(value) < 0.01 ? (+value.toPrecision(3)).toExponential() : compact(value));

function linearTicks(least, most, smallestGap = 0) {
  const rough = Math.max((most - least) / 5, smallestGap);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const values = [];
  for (let i = Math.ceil(least / gap); i * gap <= most && values.length < 10; i++) values.push(i * gap);
  return values;
}

function logTicks(least, most, smallestGap) {
  const decades = Math.log10(most / least);
  if (decades < 1) return linearTicks(least, most, smallestGap);
  const values = [];
  for (let power = Math.floor(Math.log10(least)); 10 ** power <= most; power += Math.ceil(decades / 6))
    values.push(...(decades < 2.5 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** power));
  return values.filter((value) => value >= least && value <= most);
}

// Maps the values onto the pixels from `first` to `last`. A logarithmic axis has only those above 0.
function axis(values, first, last, { isLog, fromZero, margin = 0, smallestGap = 0 }) {
  const has = (value) => isNumber(value) && (!isLog || value > 0);
  const [scaled, unscaled] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const all = values.filter(has).map(scaled);
  const [low, high] = [all.reduce((a, b) => Math.min(a, b), Infinity), all.reduce((a, b) => Math.max(a, b), -Infinity)];
  const room = (high - low || Math.abs(high) || 1) * margin;
  const least = fromZero && !isLog ? 0 : low - room;
  const most = high + room > least ? high + room : least + 1;
  return {
    has,
    isEmpty: all.length === 0,
    at: (value) => +(first + (last - first) * Math.min(1, Math.max(0, (scaled(value) - least) / (most - least) || 0))).toFixed(1),
    ticks: () => (isLog ? logTicks : linearTicks)(unscaled(least), unscaled(most), smallestGap),
  };
}

// Each series has a name, `xs` and `values`, and may have a `colour`, a `band` of [lows, highs], `hasDots`
// and `hasLine: false`. Incidents are marked at their `x`. The horizontal axis also covers `alsoXs`.
function drawChart(svg, { series, incidents = [], alsoXs = [], fromZero, format }) {
  const [left, right, top, bottom] = [56, svg.clientWidth - 20, 10, svg.clientHeight - 20];
  const x = axis(series.flatMap(({ xs }) => xs).concat(alsoXs), left, right, { isLog: axes.logX, fromZero: true, smallestGap: 1 });
  const y = axis(series.flatMap(({ values }) => values), bottom, top, { isLog: axes.logY, fromZero, margin: 0.08 });
  if (x.isEmpty || y.isEmpty) return svg.replaceChildren(shape("text", { x: left, y: 90 }, "No step yet"));
  const points = (xs, values) => values.flatMap((value, i) => (x.has(xs[i]) && y.has(value) ? [[x.at(xs[i]), y.at(value)]] : []));

  const shapesOf = ({ xs, values, band, hasDots, hasLine = true, colour = "curve" }) => {
    const curve = points(xs, values);
    const parts = [
      band && shape("polygon", { class: "band", points: [...points(xs, band[0]), ...points(xs, band[1]).reverse()].join(" ") }),
      hasLine && shape("polyline", { class: "curve", points: curve.join(" ") }),
      ...(hasDots || curve.length === 1 ? curve : []).map(([cx, cy]) =>
        shape("circle", { class: hasDots ? "held-out" : "curve", cx, cy, r: hasDots && curve.length < 60 ? 3 : 1.5 })),
    ].filter(Boolean);
    for (const part of parts) part.style.color = `var(--${colour})`;
    return parts;
  };
  const marked = incidents.filter((incident) => x.has(incident.x) || !axes.logX);
  svg.replaceChildren(
    ...y.ticks().flatMap((value) => [
      shape("line", { class: "grid", x1: left, x2: right, y1: y.at(value), y2: y.at(value) }),
      shape("text", { x: left - 6, y: y.at(value) + 4, "text-anchor": "end" }, tickLabel(value)),
    ]),
    ...x.ticks().map((value, i) =>
      shape("text", { x: x.at(value), y: bottom + 15, "text-anchor": "middle" }, `${i ? "" : `${axes.along} `}${compact(value)}`)),
    ...series.flatMap(shapesOf),
    ...marked.toSorted((a, b) => a.is_trouble - b.is_trouble).map((incident) =>
      shape("path", { class: incident.is_trouble ? "trouble" : "change", d: `M${x.at(incident.x)},${bottom}V${top}l-4,-7h8l-4,7` })),
  );
  explain(svg, (at) => {
    const distance = (value) => Math.abs(x.at(value) - at);
    const readings = series.filter(({ xs }) => xs.length > 0).map(({ name, xs, values }) => {
      const i = xs.reduce((best, value, index) => (distance(value) < distance(xs[best]) ? index : best), 0);
      return `${name} at ${axes.along} ${whole(xs[i])}: ${known(values[i], format)}`;
    });
    const near = marked.filter((incident) => distance(incident.x) < 5).slice(-4);
    return [...readings, ...near.map(({ kind, text }) => `${kind} ${text}`)].join("\n");
  });
}
