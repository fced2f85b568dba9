// Getting replies. Each chat may have one under way, whether or not it is the one that is shown.
import { streamChat } from "./api.js";
import { add, branch, requestFor } from "./chat.js";
import { refresh } from "./models.js";
import { save, saveQuietly, store } from "./store.js";

const SAVE_INTERVAL = 2; // seconds
const SHORTEST_TIMED = 0.1; // a quicker reply may reach the page in one piece, which tells nothing of its speed

// It says "progress" when any reply has grown. `running` has {chat, message, controller} by the chat's id.
export const replies = Object.assign(new EventTarget(), { running: new Map() });

export const stop = (chat) => replies.running.get(chat.id)?.controller.abort();

const now = () => performance.now() / 1000;

// The times are the browser's: of the request, of the first chunk with any text, and of the end.
function figuresOf(usage, sent, first, last) {
  const tokens = usage.completion_tokens;
  return {
    tokens,
    total: usage.total_tokens,
    prompt: usage.prompt_tokens,
    reused: usage.prompt_tokens_details.cached_tokens,
    wait: first - sent,
    ...(last - first >= SHORTEST_TIMED && { speed: (tokens - 1) / (last - first) }),
  };
}

async function receive(chat, message, fields, signal) {
  const sent = now();
  let first = null;
  let saved = sent;
  for await (const { choices, usage } of streamChat(fields, signal)) {
    if (usage) Object.assign(message.figures, figuresOf(usage, sent, first ?? now(), now()));
    const { delta, finish_reason } = choices[0] ?? {};
    if (finish_reason) message.ending = finish_reason === "length" ? "length" : "stop";
    if (!delta?.content && !delta?.reasoning_content) continue;
    first ??= now();
    message.text += delta.content ?? "";
    message.reasoning += delta.reasoning_content ?? "";
    if (delta.reasoning_content) message.figures.thinking = now() - first;
    replies.dispatchEvent(new Event("progress"));
    if (now() < saved + SAVE_INTERVAL) continue;
    saveQuietly(chat);
    saved = now();
  }
}

// Until the server says otherwise it counts as stopped, which is what it will be if the page is closed.
async function run(chat, message, fields) {
  const controller = new AbortController();
  Object.assign(message, { model: chat.model, ending: "stopped", error: "", figures: { thinking: message.figures?.thinking ?? 0 } });
  replies.running.set(chat.id, { chat, message, controller });
  save(chat);
  try {
    await receive(chat, message, fields, controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) Object.assign(message, { ending: "error", error: error.message });
  }
  replies.running.delete(chat.id);
  if (store.chats.has(chat.id)) save(chat);
  replies.dispatchEvent(new CustomEvent("end", { detail: { chat, message } }));
  refresh();
}

// A new reply to the message with that id.
export function replyTo(chat, parent) {
  const fields = requestFor(chat, branch(chat, parent));
  run(chat, add(chat, parent, { role: "assistant", reasoning: "" }), fields);
}

// A reply that has nothing in it is tried again in its place.
export function retry(chat, message) {
  if (message.text || message.reasoning || message.id !== chat.last) return replyTo(chat, message.parent);
  run(chat, message, requestFor(chat, branch(chat, message.parent)));
}

export function goOn(chat, message) {
  run(chat, message, { ...requestFor(chat, branch(chat, message.id)), continue_final_message: true });
}

addEventListener("pagehide", () => replies.running.forEach(({ chat }) => saveQuietly(chat)));
