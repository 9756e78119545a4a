// Draws the map of the cluster: each machine, with the health and time breakdown of its workers.
const MOST_WORKERS_IN_FULL = 48;
const TIME_PARTS = [
  ["compute_s", "forward", "computing"],
  ["peer_wait_s", "wait", "waiting for peers"],
  ["data_wait_s", "data", "waiting for data"],
  ["rest_s", "warn", "resting"],
];

function layoutInWords({ data, stage, tensor, context, expert }) {
  const parts = [
    data > 1 && `each batch is divided into ${whole(data)} parts (data)`,
    stage > 1 && `the layers into ${stage} parts that work as a pipeline (stage)`,
    tensor > 1 && `each matrix into ${tensor} slices (tensor)`,
    context > 1 && `each sequence into ${context} parts (context)`,
    expert > 1 && `the experts into ${expert} sets (expert)`,
  ].filter(Boolean);
  if (parts.length === 0) return "One worker does all the work.";
  const text = parts.join(", ").replace(/^the \w+/, "$& are cut").replace(/^each (matrix|sequence)/, "$& is cut");
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}

// The median compute time of one micro-batch, for each pipeline stage. Stages differ in their work,
// so a worker is compared only with those of its own stage.
function medianPaces(workers) {
  const paces = new Map();
  for (const worker of workers.filter(({ compute_s }) => isNumber(compute_s))) {
    if (!paces.has(worker.stage)) paces.set(worker.stage, []);
    paces.get(worker.stage).push(worker.compute_s / worker.micro_batches);
  }
  return new Map([...paces].map(([stage, all]) => [stage, all.sort((a, b) => a - b)[(all.length - 1) >> 1]]));
}

function healthOf(worker, machine, paces) {
  if (machine.role === "lost") return ["bad", "lost"];
  if (!isNumber(worker.compute_s)) return ["quiet", "starting"];
  if (["heat", "hardware"].includes(worker.throttling)) return ["bad", `throttled (${worker.throttling})`];
  if (worker.compute_s / worker.micro_batches > 1.5 * paces.get(worker.stage)) return ["warn", "slow"];
  if (worker.duty < 1) return ["warn", `paced to ${whole(100 * worker.duty)}%`];
  return ["good", "healthy"];
}

function timeBar(worker) {
  const parts = TIME_PARTS.map(([key, colour]) => {
    const part = swatch(colour);
    part.style.flex = `${1e6 * (worker[key] ?? 0)} 0 0`;
    return part;
  });
  return element("div", "bar", ...parts);
}

function workerCard(worker, [tone, health], degrees, isDense) {
  const axes = ["data", "stage", "tensor", "context", "expert"].filter((axis) => degrees[axis] > 1);
  const role = axes.map((axis) => `${axis} ${worker[axis]}`).join(", ");
  const sensors = [
    isNumber(worker.temperature_c) && `${whole(worker.temperature_c)} °C`,
    isNumber(worker.watts) && `${whole(worker.watts)} W`,
  ].filter(Boolean).join(", ") || "no sensors";
  const title = `rank ${worker.rank}${worker.device ? ` on ${worker.device}` : ""}`;
  const card = element("div", `worker ${tone}`);
  if (!isDense) {
    card.append(element("div", "", element("b", "", title)), element("div", "", role), health,
                element("span", "quiet", `; ${sensors}`), timeBar(worker));
  }
  explain(card, () => [
    [title, role, health, sensors].filter(Boolean).join("; "),
    ...TIME_PARTS.filter(([key]) => worker[key] > 0).map(([key, , name]) => `${name}: ${duration(worker[key])}`),
  ].join("\n"));
  return card;
}

function idleDevice(tone, device, state, why, isDense) {
  const card = element("div", `worker ${tone}`);
  if (!isDense) card.append(element("div", "", element("b", "", device)), state);
  explain(card, () => `${device} ${state}: ${why}`);
  return card;
}

function drawMap({ map, status, is_live }) {
  const workers = map.machines.flatMap((machine) => machine.workers);
  const paces = medianPaces(workers);
  const isDense = workers.length > MOST_WORKERS_IN_FULL;
  const hosts = new Set(map.machines.map(({ host }) => host));
  const absent = [...new Set(status.quarantine.map(({ host }) => host))].filter((host) => !hosts.has(host));
  const machines = [...map.machines, ...absent.map((host) => ({ host, role: "absent", workers: [] }))];

  byId("layout").textContent = workers.length === 0 ? "No worker has a rank." :
    `${is_live ? "" : "At the end: "}${countOf(workers.length, "worker")} on ${countOf(map.machines.length, "machine")}. ` +
    `${layoutInWords(map.degrees)} Layout: ${map.layout}.`;
  byId("map").className = isDense ? "dense" : "";
  byId("map").replaceChildren(...machines.map((machine) =>
    element("div", "machine",
      element("b", "host", machine.host),
      element("span", machine.role === "lost" ? "bad" : "quiet", isDense && machine.role === "member" ? "" : ` ${machine.role}`),
      element("div", "workers",
        ...machine.workers.map((worker) => workerCard(worker, healthOf(worker, machine, paces), map.degrees, isDense)),
        ...(machine.sitting_out ?? []).map((device) => idleDevice("warn", device, "evicted", "it was slow", isDense)),
        ...status.quarantine.filter(({ host }) => host === machine.host)
          .map(({ device, reason }) => idleDevice("bad", device, "is quarantined", reason, isDense))))));
  const legend = isDense
    ? [["good", "healthy"], ["warn", "slow or paced"], ["trouble", "throttled, lost or quarantined; point at one for its figures"]]
    : TIME_PARTS.map(([, colour, name]) => [colour, name]);
  byId("map-legend").replaceChildren(...legend.flatMap(([colour, name]) => [swatch(colour), name]));
}
