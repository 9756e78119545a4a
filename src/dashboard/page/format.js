// Helpers that build elements and format numbers. Text enters the page only as text nodes and
// attribute values, never as markup.

const byId = (id) => document.getElementById(id);
const isNumber = (value) => typeof value === "number";

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function swatch(colour) {
  const node = element("i", "");
  node.style.background = `var(--${colour})`;
  return node;
}

const known = (value, format) => (isNumber(value) ? format(value) : "unknown");
const whole = (value) => Math.round(value).toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const countOf = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const scientific = (value) => value.toExponential(2);
const clockTime = (seconds) => new Date(1000 * seconds).toLocaleString();
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;

function duration(seconds) {
  if (seconds < 1) return `${+(1000 * seconds).toPrecision(3)} ms`;
  if (seconds < 90) return `${+seconds.toPrecision(3)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${(seconds / 3600).toFixed(1)} h`;
  return `${(seconds / 86400).toFixed(1)} days`;
}

// Gives the node a tooltip. `textAt` takes the pointer's position within the node.
function explain(node, textAt) {
  const tip = byId("tip");
  node.onpointermove = (event) => {
    const box = node.getBoundingClientRect();
    tip.textContent = textAt(event.clientX - box.left, event.clientY - box.top) ?? "";
    tip.hidden = tip.textContent === "";
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - 350))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
  };
  node.onpointerleave = () => (tip.hidden = true);
}
