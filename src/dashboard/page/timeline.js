// Draws what each rank did during one step, on a canvas. A rank's row has one letter for each slice
// of time, in capitals for every other micro-batch.
const ACTIVITIES = {
  f: ["forward", "forward pass"],
  b: ["backward", "backward pass"],
  w: ["weight", "weight gradients"],
  u: ["update", "optimizer"],
  c: ["transfer", "communication"],
  p: ["wait", "waiting for peers"],
  d: ["data", "reading data"],
};

function drawTimeline({ timeline }) {
  const canvas = byId("timeline");
  canvas.style.display = timeline ? "" : "none";
  if (!timeline) return byId("timeline-legend").replaceChildren("The second step is the first to be timed.");
  const { ranks, step, step_s } = timeline;
  const key = `${step} ${step_s} ${canvas.clientWidth}`;
  if (canvas.dataset.drawn === key) return;
  canvas.dataset.drawn = key;

  const rowHeight = Math.min(26, Math.max(640 / ranks.length, Math.min(1, 1280 / ranks.length)));
  const [left, width, height] = [72, canvas.clientWidth, Math.ceil(rowHeight * ranks.length) + 18];
  const slices = ranks[0].compute.length;
  const x = (slice) => Math.round(left + ((width - left) * slice) / slices);
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(
    Object.entries(ACTIVITIES).map(([letter, [colour]]) => [letter, style.getPropertyValue(`--${colour}`)]));

  const paint = (letters, top, tall) => {
    for (const { 0: run, index } of letters.matchAll(/([a-zA-Z])\1*/g)) {
      const letter = run[0].toLowerCase();
      pen.fillStyle = colours[letter];
      pen.globalAlpha = letter === run[0] ? 1 : 0.65;
      pen.fillRect(x(index), top, x(index + run.length) - x(index), tall);
    }
  };
  const isRoomy = rowHeight >= 8;
  ranks.forEach(({ compute, transfers }, rank) => {
    paint(compute, rank * rowHeight, isRoomy ? 0.66 * rowHeight : rowHeight);
    if (isRoomy) paint(transfers, (rank + 0.7) * rowHeight, 0.16 * rowHeight);
  });
  pen.globalAlpha = 1;
  pen.fillStyle = style.getPropertyValue("--quiet");
  pen.font = "11px system-ui, sans-serif";
  const labelEvery = 2 ** Math.ceil(Math.log2(Math.max(1, 14 / rowHeight)));
  for (let rank = 0; rank < ranks.length; rank += labelEvery) pen.fillText(`rank ${rank}`, 0, rank * rowHeight + 12);
  for (const seconds of linearTicks(0, 0.94 * step_s))
    pen.fillText(seconds ? duration(seconds) : "0", x((seconds / step_s) * slices), height - 3);

  byId("timeline-title").textContent = `Step ${whole(step)}, across ranks: ${duration(step_s)}`;
  const used = ranks.map(({ compute, transfers }) => compute + transfers).join("").toLowerCase();
  byId("timeline-legend").replaceChildren(
    ...Object.entries(ACTIVITIES).filter(([letter]) => used.includes(letter))
      .flatMap(([, [colour, name]]) => [swatch(colour), name]),
    `. Every other micro-batch is paler${isRoomy ? ", and thin bars are transfers that run beside the work" : ""}.`);
  explain(canvas, (at, down) => {
    const rank = Math.floor(down / rowHeight);
    const slice = Math.floor(((at - left) / (width - left)) * slices);
    const letter = ranks[rank]?.compute[slice]?.toLowerCase();
    return letter && `rank ${rank} on ${ranks[rank].host}, at ${duration((step_s * slice) / slices)}: ` +
      (ACTIVITIES[letter]?.[1] ?? "idle");
  });
}
