// Draws the whole page from a run's overview. A report has that embedded, and the live page polls
// run.json for it.
const REFRESH_MS = 2000;
const TONES = { training: "good", finished: "good", failed: "bad", interrupted: "bad", stopped: "quiet" };

function recentSpeed({ tokens_per_s }) {
  const recent = tokens_per_s.slice(-5).filter(isNumber);
  return recent.length > 0 ? recent.length / recent.reduce((sum, speed) => sum + 1 / speed, 0) : null;
}

// A figure that is unknown has no tile.
function drawTiles({ status, last_checkpoint, curves, held_out, event_counts, steps_lost }) {
  const tile = (name, value, format, ...details) =>
    isNumber(value)
      ? [element("div", "tile", element("span", "quiet", name), element("b", "", format(value)),
          element("small", "quiet", details.filter(Boolean).join("; ")))]
      : [];
  const detail = (value, text) => isNumber(value) && text(value);
  const speed = recentSpeed(curves);
  const mfu = isNumber(status.mfu) && speed ? (status.mfu * speed) / status.tokens_per_s : null;
  const recoveries = event_counts.recovery ?? 0;
  byId("tiles").replaceChildren(
    ...tile("Step", status.step, whole, detail(status.steps, (steps) => `of ${whole(steps)}`), detail(status.phase, (phase) => `phase ${phase}`)),
    ...tile("Loss", status.loss, fixed(4), detail(status.grad_norm, (norm) => `gradient norm ${norm.toFixed(3)}`)),
    ...tile("Held-out loss", lastLoss(held_out), fixed(4), detail(held_out.at(-1)?.[0], (step) => `at step ${whole(step)}`)),
    ...tile("Time left", status.time_left_s, duration, "at the recent speed"),
    ...tile("Tokens", status.tokens, compact, detail(status.total_tokens, (all) => `of ${compact(all)}`), detail(status.epoch, (epoch) => `epoch ${epoch.toFixed(2)}`)),
    ...tile("Learning rate", status.lr, scientific),
    ...tile("Tokens/s", speed, whole, "of late", detail(mfu, (share) => `MFU ${percent(share)}`)),
    ...tile("Goodput", status.goodput, percent, `${recoveries} ${recoveries === 1 ? "recovery" : "recoveries"}, ${countOf(steps_lost, "step")} lost`),
    ...tile("Power", status.watts, (watts) => `${whole(watts)} W`, detail(status.power_budget_w, (budget) => `budget: ${whole(budget)} W`)),
    ...tile("Checkpoint", last_checkpoint?.step, whole, detail(last_checkpoint?.time, clockTime)));
}

function drawSettings({ settings }) {
  const shownText = JSON.stringify(settings);
  if (drawSettings.shownText === shownText) return;  // or a selection in it would be lost
  drawSettings.shownText = shownText;
  byId("settings").parentElement.parentElement.hidden = Object.keys(settings).length === 0;
  byId("settings").replaceChildren(...Object.entries(settings).map(([key, value]) => tableRow("td", key, `${value}`)));
}

function drawIncidents({ incidents }) {
  byId("incidents").replaceChildren(...[...incidents].reverse().map(({ time, step, kind, text, is_trouble }) =>
    element("tr", "",
      element("td", "quiet", clockTime(time)), element("td", "quiet", `step ${whole(step)}`),
      element("td", is_trouble ? "bad" : "", kind.replaceAll("_", " ")), element("td", "", text))));
}

function drawState(tone, state, reason) {
  byId("state").className = `pill ${tone}`;
  byId("state").textContent = state;
  byId("reason").textContent = reason;
}

function draw(overview) {
  if (overview.runs) return drawComparison(overview);
  const { name, status, last_start } = overview;
  document.title = `${name}: ${status.state}`;
  byId("name").textContent = name;
  const model = last_start ? `${compact(last_start.parameters)} parameters in ${last_start.precision} on ${last_start.device}` : "";
  drawState(TONES[status.state] ?? "warn", status.state, status.reason || model);
  byId("freshness").textContent = `as of ${clockTime(overview.time)}`;
  for (const part of [drawTiles, drawCurves, drawMap, drawTimeline, drawIncidents, drawSettings]) part(overview);
}

let shown = JSON.parse(byId("overview").textContent);

async function refresh() {
  setTimeout(refresh, REFRESH_MS);
  if (refresh.isUnderWay || (document.hidden && shown)) return;
  refresh.isUnderWay = true;
  const reply = await fetch("run.json", { signal: AbortSignal.timeout(20000) }).then((r) => r.json()).catch(() => null);
  refresh.isUnderWay = false;
  if (reply) return draw((shown = reply));
  drawState("bad", "no answer", "This machine has left the run, or the run has ended. `grappe report` writes its page.");
}

function redraw() {
  Object.assign(axes, { along: byId("along").value, logX: byId("log-x").checked, logY: byId("log-y").checked });
  if (shown) draw(shown);
}

addEventListener("resize", redraw);
byId("axes").addEventListener("change", redraw);
redraw();
if (!shown) refresh();
