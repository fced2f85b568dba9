// The status view: each device's memory, and each model's pool and speed.
import { bar, byId, element, hint, setChildren, shape } from "./dom.js";
import { bytes, count, duration, percent, rate, shortName } from "./format.js";
import { badges, server, stateDot } from "./models.js";

const GRAPH_SECONDS = 120;
const RATE_SECONDS = 2; // over which the speed of decoding is taken
const USES = ["weights", "cache", "scratch"];

const histories = new Map(); // by the model's name: its totals, each with its `time`

server.addEventListener("change", () => {
  if (server.problem) return;
  for (const { name, totals } of server.models) {
    const recent = (histories.get(name) ?? []).filter(({ time }) => time > server.time - GRAPH_SECONDS);
    histories.set(name, [...recent, { ...totals, time: server.time }]);
  }
});

// Per second, up to that sample. A total falls only when the server has restarted.
function decodeSpeed(history, sample) {
  const before = history.findLast(({ time }) => time <= sample.time - RATE_SECONDS) ?? history[0];
  const tokens = sample.generated_tokens - before.generated_tokens;
  return tokens > 0 ? tokens / (sample.time - before.time) : 0;
}

// Prompts come in bursts, so this is the speed within the latest, or else over all that came before the history.
function prefillSpeed(history) {
  const last = history.at(-1);
  const before = history.findLast((sample) => sample.prefill_seconds < last.prefill_seconds);
  const seconds = last.prefill_seconds - (before?.prefill_seconds ?? 0);
  return seconds > 0 ? (last.prefilled_tokens - (before?.prefilled_tokens ?? 0)) / seconds : 0;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const key = (kind, words) => element("span", { class: `key ${kind}` }, words);
const spacer = () => element("span", { class: "spacer" });

// `shares` are those of the loaded models. Each model has seen a budget of its own when it was planned.
function deviceCard(shares) {
  const totalOf = (share) => sum(USES.map((use) => share[use]));
  const used = sum(shares.map(totalOf));
  const budget = Math.max(used, ...shares.map((share) => share.budget));
  const row = (cell, ...cells) => element("tr", {}, cells.map((content) => element(cell, {}, content)));
  const table = element(
    "table",
    {},
    row("th", "Model", ...USES.map((use) => key(use, use)), "total"),
    shares.map((share) => row("td", shortName(share.owner), ...USES.map((use) => bytes(share[use])), bytes(totalOf(share)))),
  );
  const [{ name, model }] = shares;
  return element(
    "section",
    { class: "card" },
    element("div", { class: "card-head" }, element("h3", {}, name), hint(model), spacer(), hint(`${bytes(used)} of ${bytes(budget)}`)),
    bar(shares.flatMap((share) => USES.map((use) => [use, share[use]])), budget),
    element("div", { class: "scrolls" }, table),
  );
}

function graph(history) {
  const speeds = history.map((sample) => decodeSpeed(history, sample));
  const peak = Math.max(...speeds);
  const xs = history.map(({ time }) => GRAPH_SECONDS - (server.time - time));
  const points = speeds.map((speed, index) => `${xs[index]},${100 - (95 * speed) / Math.max(peak, 1)}`).join(" ");
  const frame = { class: "graph", viewBox: `0 0 ${GRAPH_SECONDS} 100`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return [
    shape("svg", frame, shape("polygon", { points: `${xs[0]},100 ${points} ${GRAPH_SECONDS},100` }), shape("polyline", { points })),
    element("div", { class: "legend hint" }, `Decode over the last two minutes, with a peak of ${rate(peak)} tok/s`),
  ];
}

function activity({ name, plan, totals, running, waiting, held_tokens: held, kept_tokens: kept }) {
  const history = histories.get(name);
  const gauge = (label, value, unit) =>
    element("div", {}, element("dt", {}, label), element("dd", {}, value, unit && element("small", {}, unit)));
  return [
    element(
      "dl",
      { class: "gauges" },
      gauge("Decode", rate(decodeSpeed(history, history.at(-1))), "tok/s"),
      gauge("Latest prefill", rate(prefillSpeed(history)), "tok/s"),
      gauge("Running", count(running), `of ${plan.parallel}`),
      gauge("Waiting", count(waiting)),
      gauge("Prompt reused", percent(totals.reused_tokens, totals.prompt_tokens)),
      gauge("Drafts accepted", percent(totals.accepted_tokens, totals.drafted_tokens)),
    ),
    graph(history),
    bar([["held", held], ["kept", kept]], plan.cache_tokens),
    element(
      "div",
      { class: "legend hint" },
      key("held", `${count(held)} tokens in use`),
      key("kept", `${count(kept)} kept for reuse`),
      spacer(),
      `A pool of ${count(plan.cache_tokens)}, and a context of ${count(plan.context)}`,
    ),
    plan.warnings.map((warning) => element("p", { class: "notice" }, warning)),
  ];
}

function modelCard(model) {
  const { name, state, plan, progress, waiting } = model;
  const words = {
    loaded: plan && `Loaded in ${duration(plan.load_seconds)}`,
    loading: `Loading: ${percent(progress, 1)}`,
    queued: `${count(waiting)} waiting for it to load`,
    unloaded: "Not loaded",
  };
  return element(
    "section",
    { class: "card" },
    element("div", { class: "card-head" }, stateDot(model), element("h3", {}, name), badges(model), spacer(), hint(words[state])),
    state === "loading" && bar([["", progress]], 1),
    state === "loaded" && activity(model),
  );
}

export function showStatus() {
  const models = server.models ?? [];
  const loaded = models.filter((model) => model.state === "loaded");
  const shares = loaded.flatMap(({ name, plan }) => plan.devices.map((share) => ({ ...share, owner: name })));
  const devices = [...new Set(shares.map((share) => share.name))].sort();
  setChildren(
    byId("status"),
    element("h2", {}, "Memory"),
    devices.map((name) => deviceCard(shares.filter((share) => share.name === name))),
    devices.length === 0 && hint("No model is loaded."),
    element("h2", {}, "Models"),
    [...loaded, ...models.filter((model) => model.state !== "loaded")].map(modelCard),
    hint(`kerf ${server.version}`),
  );
}
