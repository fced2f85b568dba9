// A chat as data. Its messages form a tree, in which an edit or another try is a sibling, so neither loses anything.
//
//   chat        {id, title, updated, model, settings, messages, last}; `last` is the id at the end of the shown branch
//   message     {id, parent, role, text, attachments}; its id is its index, and its parent comes before it or is null
//   a reply     also {model, reasoning, ending, error, figures}; `ending` is stop, length, stopped or error
//   attachment  {name, image} with a data URL, or {name, text}

export function newChat(model, settings) {
  const id = Array.from(crypto.getRandomValues(new Uint32Array(2)), (word) => word.toString(36)).join("");
  return { id, title: "", updated: 0, model, settings, messages: [], last: null };
}

export function add(chat, parent, fields) {
  const message = { id: chat.messages.length, parent, text: "", attachments: [], ...fields };
  chat.messages.push(message);
  chat.last = message.id;
  chat.updated = Date.now();
  chat.title ||= Array.from(message.text.trim().slice(0, 400).replace(/\s+/g, " ")).slice(0, 80).join("");
  chat.title ||= message.attachments[0]?.name ?? "";
  return message;
}

// From the first message to that one.
export function branch(chat, last = chat.last) {
  const found = [];
  for (let id = last; id !== null; id = chat.messages[id].parent) found.push(chat.messages[id]);
  return found.reverse();
}

export const versionsOf = (chat, message) => chat.messages.filter((other) => other.parent === message.parent);

// Shows that message, and the latest of what has followed it.
export function choose(chat, message) {
  const family = new Set([message.id]);
  for (const other of chat.messages) if (family.has(other.parent)) family.add(other.id);
  chat.last = [...family].at(-1);
}

// The fence is longer than any within the file.
function quoted({ name, text }) {
  const longest = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${name}:\n${fence}\n${text}${text.endsWith("\n") ? "" : "\n"}${fence}`;
}

const paragraphs = (texts) => texts.filter(Boolean).join("\n\n");

const wordsOf = ({ text, attachments }) => paragraphs([...attachments.filter((file) => !file.image).map(quoted), text]);

// The fields of a chat completion that follows `messages`. A reply that never began is left out, and the messages
// around it are joined, since some templates demand that the roles alternate.
export function requestFor(chat, messages) {
  const turns = [];
  for (const message of messages) {
    if (message.role === "assistant" && !message.text) continue;
    if (turns.at(-1)?.[0].role === message.role) turns.at(-1).push(message);
    else turns.push([message]);
  }
  const written = turns.map((turn) => {
    const { role, reasoning } = turn[0];
    const text = paragraphs(turn.map(wordsOf));
    const images = turn.flatMap((message) => message.attachments).filter((file) => file.image);
    const parts = images.map((file) => ({ type: "image_url", image_url: { url: file.image } }));
    const content = parts.length ? [...parts, { type: "text", text }] : text;
    return { role, content, ...(reasoning && { reasoning_content: reasoning }) };
  });
  const { system, ...sampling } = chat.settings;
  if (system?.trim()) written.unshift({ role: "system", content: system });
  return { ...sampling, model: chat.model, messages: written };
}

export function asMarkdown(chat) {
  const sections = branch(chat).map((message) =>
    paragraphs([
      message.role === "user" ? "## User" : `## Assistant (${message.model})`,
      message.reasoning?.trim() && message.reasoning.trim().replace(/^/gm, "> "),
      ...message.attachments.filter((file) => file.image).map((file) => `*(the image ${file.name})*`),
      wordsOf(message),
    ]),
  );
  const system = chat.settings.system?.trim();
  return `${paragraphs([`# ${chat.title}`, system && `## System\n\n${system}`, ...sections])}\n`;
}

// Whether a value from a file has the shape above.
export function isChat(chat) {
  const isText = (value) => typeof value === "string";
  const isIdBelow = (id, limit) => id === null || (Number.isInteger(id) && id >= 0 && id < limit);
  const isAttachment = (file) =>
    isText(file?.name) && ("image" in file ? isText(file.image) && file.image.startsWith("data:image/") : isText(file.text));
  const isMessage = (message, index) =>
    message?.id === index &&
    isIdBelow(message.parent, index) &&
    isText(message.text) &&
    Array.isArray(message.attachments) &&
    message.attachments.every(isAttachment) &&
    (message.role === "user" || (message.role === "assistant" && isText(message.model) && isText(message.reasoning))) &&
    Object.values(message.figures ?? {}).every(Number.isFinite);
  return (
    [chat?.id, chat?.title, chat?.model, chat?.settings?.system ?? ""].every(isText) &&
    /^[a-z0-9]+$/.test(chat.id) &&
    Number.isFinite(chat.updated) &&
    chat.settings?.constructor === Object &&
    Array.isArray(chat.messages) &&
    chat.messages.every(isMessage) &&
    isIdBelow(chat.last, chat.messages.length)
  );
}
