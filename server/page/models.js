// What the server has last said of its models: the body of /status.
import { get } from "./api.js";
import { element } from "./dom.js";
import { bytes } from "./format.js";

// `models` is null before the first answer. `time` is that of the last, in seconds.
export const server = Object.assign(new EventTarget(), { models: null, version: "", time: 0, problem: "" });

export const modelNamed = (name) => server.models?.find((model) => model.name === name);

export const chatModels = () => (server.models ?? []).filter((model) => model.facts?.chats ?? true);

// `thorough` is for what the user has done: it looks for newly pulled models, and may ask for the key.
export async function refresh(thorough = false) {
  try {
    if (thorough) await get("v1/models", true);
    Object.assign(server, await get("status", false), { time: performance.now() / 1000, problem: "" });
  } catch (error) {
    server.problem = error.message;
  }
  server.dispatchEvent(new Event("change"));
}

// Refreshes as often as `interval` says, in milliseconds, while the page can be seen.
export async function keepFresh(interval) {
  for (let last = performance.now(); ; ) {
    await new Promise((resolve) => setTimeout(resolve, 250));
    if (document.hidden || performance.now() < last + interval()) continue;
    last = performance.now();
    await refresh();
  }
}

export const stateDot = (model) =>
  element("span", { class: `dot ${model?.state ?? ""}`, role: "img", "aria-label": model?.state ?? "unloaded" });

export function badges({ facts, size }) {
  const words = [
    size && bytes(size),
    facts?.quantization,
    facts?.architecture,
    facts?.vision && "images",
    facts?.reasons && "reasoning",
    facts?.embeds && "embeddings",
  ];
  return element("span", { class: "badges" }, words.filter(Boolean).map((word) => element("span", { class: "badge" }, word)));
}
