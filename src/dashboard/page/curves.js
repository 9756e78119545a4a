// Chooses the charts of one run, or of several that are compared.
const fixed = (digits) => (value) => value.toFixed(digits);
const CURVES = {
  loss: { column: "loss", format: fixed(4) },
  lr: { column: "lr", fromZero: true, format: scientific },
  norm: { column: "grad_norm", fromZero: true, format: fixed(3) },
  speed: { column: "tokens_per_s", fromZero: true, format: whole },
  load: { column: "expert_load_max", fromZero: true, format: fixed(2) },
};

// A step's place on the horizontal axis. Between two points of the curves it is interpolated.
function placeOf(curves, step) {
  if (axes.along === "step") return step;
  const later = curves.step.findIndex((each) => each >= step);
  const places = curves[axes.along];
  if (later < 0) return places.at(-1) ?? 0;
  const [stepBefore, placeBefore] = later > 0 ? [curves.step[later - 1], places[later - 1]] : [0, 0];
  return placeBefore + ((places[later] - placeBefore) * (step - stepBefore)) / (curves.step[later] - stepBefore);
}

// One for all held-out data, and one for each named set.
function heldOutSeries({ curves, held_out, held_out_sets }) {
  return [["held out", held_out], ...Object.entries(held_out_sets)]
    .filter(([, pairs]) => pairs.length > 0 && curves.step.length > 0)
    .map(([name, pairs]) => ({
      name,
      xs: pairs.map(([step]) => placeOf(curves, step)),
      values: pairs.map(([, loss]) => loss),
      hasDots: true,
    }));
}

function drawSection(id, chart) {
  const section = byId(id).parentElement;
  section.hidden = id !== "loss" && !chart.series.some(({ values }) => values.some(isNumber));
  if (!section.hidden) drawChart(byId(id), chart);
}

function drawLegend(id, series) {
  byId(id).replaceChildren(...series.flatMap(({ name, colour }) => [swatch(colour), name]));
}

function drawCurves(run) {
  const { curves } = run;
  const incidents = run.incidents.map((incident) => ({ ...incident, x: placeOf(curves, incident.step) }));
  const heldOut = heldOutSeries(run).map((series, i) => ({ ...series, colour: i ? seriesColour(i + 1) : "held-out" }));
  for (const [id, { column, ...chart }] of Object.entries(CURVES)) {
    const series = [{ name: column, xs: curves[axes.along], values: curves[column] }];
    if (id === "loss") {
      series[0].band = [curves.least_loss, curves.most_loss];
      series.push(...heldOut.slice(0, 1).map((dots) => ({ ...dots, hasLine: false })));
    }
    drawSection(id, { ...chart, series, incidents });
  }
  drawSection("sets", { series: heldOut, incidents, alsoXs: curves[axes.along], format: fixed(4) });
  drawLegend("sets-legend", heldOut);
}

function drawComparedCurves(runs) {
  const styleOf = (run, i) => ({ name: run.name, colour: seriesColour(i) });
  const incidents = runs.flatMap(({ name, curves, incidents }) => incidents.filter(({ kind }) => kind === "phase")
    .map((phase) => ({ ...phase, x: placeOf(curves, phase.step), kind: `${name}: phase` })));
  for (const [id, { column, ...chart }] of Object.entries(CURVES)) {
    const series = runs.map((run, i) => ({ ...styleOf(run, i), xs: run.curves[axes.along], values: run.curves[column] }));
    drawSection(id, { ...chart, series, incidents });
  }
  const heldOut = runs.flatMap((run, i) => heldOutSeries(run).slice(0, 1).map((series) => ({ ...series, ...styleOf(run, i) })));
  drawSection("sets", { series: heldOut, incidents, alsoXs: runs.flatMap((run) => run.curves[axes.along]), format: fixed(4) });
  drawLegend("sets-legend", heldOut);
  drawLegend("loss-legend", runs.map(styleOf));
}
