// Chats as files: exporting one, and backing up and restoring all.
import { asMarkdown, branch, isChat, newChat, requestFor } from "./chat.js";
import { byId, download, toast } from "./dom.js";
import { save, store } from "./store.js";

const BACKUP_VERSION = 1;

export function offerExport(chat) {
  const dialog = byId("export-dialog");
  const name = chat.title.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 60).replace(/^-|-$/g, "") || "chat";
  dialog.returnValue = "";
  dialog.onclose = () => {
    if (dialog.returnValue === "markdown") download(`${name}.md`, "text/markdown", asMarkdown(chat));
    if (dialog.returnValue === "json")
      download(`${name}.json`, "application/json", JSON.stringify(requestFor(chat, branch(chat)), null, 2));
  };
  dialog.showModal();
}

// Nothing is overwritten: a chat that has changed since its backup gets the old one beside it.
async function restore(file) {
  const backup = JSON.parse(await file.text());
  if (backup?.kerf_chats !== BACKUP_VERSION || !Array.isArray(backup.chats)) throw new Error("it is no backup of this page");
  const damaged = backup.chats.findIndex((chat) => !isChat(chat));
  if (damaged >= 0) throw new Error(`its chat number ${damaged + 1} is damaged`);
  const contentOf = (chat) => JSON.stringify(chat.messages);
  const known = new Set([...store.chats.values()].map(contentOf));
  const added = backup.chats.filter((chat) => !known.has(contentOf(chat)));
  for (const chat of added) save(store.chats.has(chat.id) ? { ...chat, id: newChat().id } : chat);
  toast(`Restored ${added.length} of ${backup.chats.length} chats${added.length < backup.chats.length ? "; the others are here already" : ""}.`);
}

byId("back-up").addEventListener("click", () => {
  const backup = { kerf_chats: BACKUP_VERSION, chats: [...store.chats.values()] };
  download(`kerf-chats-${new Date().toISOString().slice(0, 10)}.json`, "application/json", JSON.stringify(backup));
});
byId("restore").addEventListener("click", () => byId("restore-file").click());
byId("restore-file").addEventListener("change", ({ target }) => {
  const [file] = target.files;
  restore(file).catch((error) => toast(`Nothing was restored from ${file.name}: ${error.message}`));
  target.value = "";
});
