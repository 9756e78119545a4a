// Draws the tables of a report on several runs: their results, and the settings in which they differ.
const tableRow = (tag, ...cells) => element("tr", "", ...cells.map((cell) => element(tag, "", ...[cell].flat())));
const lastLoss = (pairs) => pairs?.at(-1)?.[1];

function drawResults(runs) {
  const sets = [...new Set(runs.flatMap(({ held_out_sets }) => Object.keys(held_out_sets)))];
  const columns = [
    ["step", ({ status }) => status.step, whole],
    ["tokens", ({ status }) => status.tokens, compact],
    ["time in steps", ({ curves }) => curves.seconds.at(-1), duration],
    ["tokens a second", ({ curves }) => curves.tokens.at(-1) / curves.seconds.at(-1) || null, whole],
    ["loss", ({ status }) => status.loss, fixed(4)],
    ["held out", ({ held_out }) => lastLoss(held_out), fixed(4)],
    ...sets.map((name) => [name, ({ held_out_sets }) => lastLoss(held_out_sets[name]), fixed(4)]),
  ].filter(([, valueOf]) => runs.map(valueOf).some(isNumber));
  byId("results").replaceChildren(
    tableRow("th", "run", "state", ...columns.map(([name]) => name)),
    ...runs.map((run, i) =>
      tableRow("td", [swatch(seriesColour(i)), run.name], run.status.state,
        ...columns.map(([, valueOf, format]) => (isNumber(valueOf(run)) ? format(valueOf(run)) : "")))));
}

function drawDifferences(runs) {
  const valuesOf = (key) => runs.map(({ settings }) => `${settings[key] ?? ""}`);
  const keys = [...new Set(runs.flatMap(({ settings }) => Object.keys(settings)))].sort()
    .filter((key) => key !== "run.dir" && new Set(valuesOf(key)).size > 1);
  byId("settings-title").textContent = keys.length > 0 ? "Settings that differ" : "No setting differs";
  byId("settings").replaceChildren(
    ...(keys.length > 0 ? [tableRow("th", "", ...runs.map(({ name }) => name))] : []),
    ...keys.map((key) => tableRow("td", key, ...valuesOf(key))));
}

function drawComparison({ runs, time }) {
  document.body.className = "compares";
  document.title = byId("name").textContent = countOf(runs.length, "run");
  byId("freshness").textContent = `as of ${clockTime(time)}`;
  drawResults(runs);
  drawComparedCurves(runs);
  drawDifferences(runs);
}
