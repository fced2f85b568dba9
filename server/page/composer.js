// The box in which a message is written, with its attachments and the meter of the context.
import { attachmentView, readAttachment } from "./attachments.js";
import { add, branch } from "./chat.js";
import { bar, byId, fitHeight, hasKeyboard, sends, setChildren, toast } from "./dom.js";
import { count, shortName } from "./format.js";
import { modelNamed } from "./models.js";
import { replies, replyTo, stop } from "./replies.js";
import { editLastMessage, scrollToEnd } from "./transcript.js";

const box = byId("message");
const drafts = new Map(); // {text, attachments} by the chat's id; "" for a chat that has not begun
let chat;
let draft;
let reading = 0; // files

function showButtons() {
  const isBusy = replies.running.has(chat.id);
  if (!isBusy && document.activeElement === byId("stop")) focusComposer();
  byId("send").hidden = isBusy;
  byId("stop").hidden = !isBusy;
  byId("send").disabled = reading > 0 || (!draft.text.trim() && draft.attachments.length === 0);
}

function showDraft() {
  const remover = (file) => () => {
    draft.attachments = draft.attachments.filter((other) => other !== file);
    showDraft();
    focusComposer();
  };
  if (box.value !== draft.text) box.value = draft.text;
  fitHeight(box);
  setChildren(byId("pending"), draft.attachments.map((file) => attachmentView(file, remover(file))));
  showButtons();
}

function showContext() {
  const used = branch(chat).findLast((message) => message.figures?.total)?.figures.total;
  const context = modelNamed(chat.model)?.plan?.context;
  byId("context").classList.toggle("nearly-full", used > 0.9 * context);
  if (!used) return setChildren(byId("context"));
  if (!context) return setChildren(byId("context"), `${count(used)} tokens`);
  setChildren(byId("context"), `${count(used)} / ${count(context)}`, bar([["", used]], context));
}

export function showComposer(shown) {
  chat = shown;
  const key = chat.messages.length > 0 ? chat.id : "";
  if (!drafts.has(key)) drafts.set(key, { text: "", attachments: [] });
  if (draft !== drafts.get(key)) {
    draft = drafts.get(key);
    showDraft();
  }
  showButtons();
  showContext();
}

// On a phone that would raise the keyboard over the reply.
export const focusComposer = () => hasKeyboard() && box.focus();

async function attach(files) {
  const target = draft;
  reading += files.length;
  showButtons();
  for (const file of files) {
    try {
      target.attachments.push(await readAttachment(file));
    } catch (error) {
      toast(`${file.name} was not attached: ${error.message}`);
    }
    --reading;
    showDraft();
  }
}

function send() {
  if (byId("send").disabled || byId("send").hidden) return;
  if (!chat.model) return toast("There is no model to send this to.");
  if (modelNamed(chat.model)?.facts?.vision === false && draft.attachments.some((file) => file.image))
    return toast(`${shortName(chat.model)} takes no images. Remove them, or choose another model.`);
  const message = add(chat, chat.last, { role: "user", ...draft });
  Object.assign(draft, { text: "", attachments: [] });
  showDraft();
  replyTo(chat, message.id);
  scrollToEnd();
  focusComposer();
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
box.addEventListener("input", () => {
  draft.text = box.value;
  fitHeight(box);
  showButtons();
});
box.addEventListener("keydown", (event) => {
  if (sends(event)) send();
  else if (event.key === "ArrowUp" && box.value === "" && !replies.running.has(chat.id)) editLastMessage();
  else return;
  event.preventDefault();
});
byId("stop").addEventListener("click", () => stop(chat));

byId("attach").addEventListener("click", () => byId("attach-files").click());
byId("attach-files").addEventListener("change", ({ target }) => {
  attach([...target.files]);
  target.value = "";
});
// A spreadsheet or a word processor offers a picture of the text too.
box.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") attach([...event.dataTransfer.files]);
  });
}
