// Draws the whole page from a run's overview. A report has that embedded, and the live page polls
// run.json for it.
const REFRESH_MS = 2000;
const TONES = { training: "good", finished: "good", failed: "bad", interrupted: "bad", stopped: "quiet" };

function recentSpeed({ tokens_per_s }) {
  const recent = tokens_per_s.slice(-5).filter(isNumber);
  return recent.length > 0 ? recent.length / recent.reduce((sum, speed) => sum + 1 / speed, 0) : null;
}

function drawTiles({ status, last_step, last_eval, last_checkpoint, curves, event_counts, steps_lost, is_live }) {
  const tile = (name, value, detail) =>
    element("div", "tile", element("span", "quiet", name), element("b", "", value), element("small", "quiet", detail));
  const speed = recentSpeed(curves);
  const secondsLeft = speed && last_step ? ((status.steps - status.step) * last_step.tokens) / last_step.step / speed : 0;
  const mfu = isNumber(status.mfu) && speed ? (status.mfu * speed) / status.tokens_per_s : null;
  const recoveries = event_counts.recovery ?? 0;
  byId("tiles").replaceChildren(
    tile("Step", whole(status.step),
         `of ${known(status.steps, whole)}${is_live && secondsLeft > 0 ? `; ${duration(secondsLeft)} left` : ""}`),
    tile("Loss", known(status.loss, (loss) => loss.toFixed(4)),
         isNumber(last_eval?.loss) ? `held out: ${last_eval.loss.toFixed(4)}` : "not yet evaluated"),
    tile("Tokens a second", known(speed, whole), `of late; MFU: ${known(mfu, percent)}`),
    tile("Goodput", known(status.goodput, percent),
         `${recoveries} ${recoveries === 1 ? "recovery" : "recoveries"}, ${countOf(steps_lost, "step")} lost`),
    tile("Power", known(status.watts, (watts) => `${whole(watts)} W`),
         isNumber(status.power_budget_w) ? `budget: ${whole(status.power_budget_w)} W` : "no budget"),
    tile("Checkpoint", last_checkpoint ? whole(last_checkpoint.step) : "none",
         last_checkpoint ? clockTime(last_checkpoint.time) : "so far"));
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
  const { name, status, last_start } = overview;
  document.title = `${name}: ${status.state}`;
  byId("name").textContent = name;
  const model = last_start ? `${compact(last_start.parameters)} parameters in ${last_start.precision} on ${last_start.device}` : "";
  drawState(TONES[status.state] ?? "warn", status.state, status.reason || model);
  byId("freshness").textContent = `as of ${clockTime(overview.time)}`;
  for (const part of [drawTiles, drawCharts, drawMap, drawTimeline, drawIncidents]) part(overview);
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

addEventListener("resize", () => shown && [drawCharts, drawTimeline].forEach((part) => part(shown)));
shown ? draw(shown) : refresh();
