// Talking to the server, and asking for its key when it wants one.
import { byId } from "./dom.js";

const KEY = "kerf.key";
const savedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

let asking = null; // requests that are refused together share one question

// Resolves to whether a key was given.
function askForKey() {
  const dialog = byId("key-dialog");
  return (asking ??= new Promise((resolve) => {
    byId("key-problem").hidden = savedKey() === null;
    byId("key").value = dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue) {
        for (const storage of [localStorage, sessionStorage]) storage.removeItem(KEY);
        (byId("remember-key").checked ? localStorage : sessionStorage).setItem(KEY, byId("key").value.trim());
      }
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  }));
}

// A header's value is bytes, and the server compares those of UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

// Throws an Error whose message is for the user. Without `asks`, a missing key is such an error too.
async function request(path, { asks, ...options }) {
  while (true) {
    const key = savedKey();
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${asBytes(key)}` }) };
    const response = await fetch(path, { ...options, headers }).catch((error) => {
      throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status === 401) {
      if (key !== savedKey() || (asks && (await askForKey()))) continue;
      throw new Error("This server needs an API key.");
    }
    const body = await response.json().catch(() => null);
    throw new Error(body?.error?.message ?? `The server answered with the status ${response.status}.`);
  }
}

export const get = async (path, asks) => (await request(path, { asks })).json();

// Yields the chunks of a chat completion.
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  if (new Blob([body]).size > 16 << 20) throw new Error("This chat is larger than the 16 MiB that a request may have.");
  const response = await request("v1/chat/completions", { method: "POST", body, signal, asks: true });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection to the server was lost.");
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      if (!event.startsWith("data: ")) continue;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
