// Draws the curves of loss, throughput and expert load as SVG, with the run's incidents marked on them.
function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function ticks(least, most, smallestGap = 0) {
  const rough = Math.max((most - least) / 5, smallestGap);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const values = [];
  for (let i = Math.ceil(least / gap); i * gap <= most && values.length < 10; i++) values.push(i * gap);
  return values;
}

// Plots `values` against `steps`. `band` is [lows, highs], and `dots` are [step, value] pairs.
function drawChart(svg, { steps, values, band = [[], []], dots = [], incidents, fromZero, format }) {
  const width = svg.clientWidth;
  const [left, right, top, bottom] = [52, width - 16, 10, svg.clientHeight - 20];
  const shown = [...values, ...dots.map(([, value]) => value)].filter(isNumber);
  if (shown.length === 0) return svg.replaceChildren(shape("text", { x: left, y: 90 }, "No step yet"));
  const margin = (Math.max(...shown) - Math.min(...shown) || Math.abs(shown[0]) || 1) * 0.08;
  const least = fromZero ? 0 : Math.min(...shown) - margin;
  const most = Math.max(...shown) + margin;
  const lastStep = steps.at(-1);
  const x = (step) => +(left + ((right - left) * Math.min(step, lastStep)) / lastStep).toFixed(1);
  const y = (value) => +(bottom - (bottom - top) * Math.min(1, Math.max(0, (value - least) / (most - least)))).toFixed(1);
  const points = (column) => column.flatMap((value, i) => (isNumber(value) ? `${x(steps[i])},${y(value)}` : []));

  const curve = points(values);
  svg.replaceChildren(
    ...ticks(least, most).flatMap((value) => [
      shape("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, compact(value)),
    ]),
    ...ticks(0, lastStep, 1).map((step) =>
      shape("text", { x: x(step), y: bottom + 15, "text-anchor": "middle" }, step ? compact(step) : "step 0")),
    shape("polygon", { class: "band", points: [...points(band[0]), ...points(band[1]).reverse()].join(" ") }),
    shape("polyline", { class: "curve", points: [curve[0], ...curve].join(" ") }),
    ...(curve.length === 1 ? [shape("circle", { class: "curve", cx: x(lastStep), cy: y(shown[0]), r: 2 })] : []),
    ...dots.map(([step, value]) => shape("circle", { class: "held-out", cx: x(step), cy: y(value), r: 3 })),
    ...[...incidents].sort((a, b) => a.is_trouble - b.is_trouble).map((incident) =>
      shape("path", {
        class: incident.is_trouble ? "trouble" : "change",
        d: `M${x(incident.step)},${bottom}V${top}l-4,-7h8l-4,7`,
      })),
  );
  explain(svg, (at) => {
    const index = steps.findIndex((step) => x(step) >= at);
    const i = index < 0 ? steps.length - 1 : index;
    const near = (step) => Math.abs(x(step) - at) < 5;
    return [
      `step ${whole(steps[i])}: ${known(values[i], format)}`,
      ...dots.filter(([step]) => near(step)).slice(-1).map(([, value]) => `held out: ${format(value)}`),
      ...incidents.filter(({ step }) => near(step)).slice(-4).map(({ kind, text }) => `${kind} ${text}`),
    ].join("\n");
  });
}

function drawCharts({ curves, held_out, incidents }) {
  const common = { steps: curves.step, incidents };
  drawChart(byId("loss"), {
    ...common,
    values: curves.loss,
    band: [curves.least_loss, curves.most_loss],
    dots: curves.step.length > 0 ? held_out : [],
    format: (loss) => loss.toFixed(4),
  });
  drawChart(byId("speed"), { ...common, values: curves.tokens_per_s, fromZero: true, format: whole });
  byId("experts").hidden = !curves.expert_load_max.some(isNumber);
  if (byId("experts").hidden) return;
  drawChart(byId("load"), { ...common, values: curves.expert_load_max, fromZero: true, format: (load) => load.toFixed(2) });
}
