// The list of chats: finding, renaming and deleting them.
import { byId, element, hint, iconButton, setChildren, toast } from "./dom.js";
import { replies, stop } from "./replies.js";
import { remove, save, store } from "./store.js";

const DAY = 24 * 3600 * 1000;
const list = byId("chats");
let shownId = null;

function periodOf(time) {
  const days = Math.round((new Date().setHours(0, 0, 0, 0) - new Date(time).setHours(0, 0, 0, 0)) / DAY);
  if (days < 7) return days < 1 ? "Today" : days < 2 ? "Yesterday" : "Last 7 days";
  return new Date(time).toLocaleDateString("en", { month: "long", year: "numeric" });
}

function rename(chat, row) {
  const box = element("input", { "aria-label": "The chat's name" });
  const finish = (title) => {
    box.onblur = null;
    box.remove();
    const current = store.chats.get(chat.id) ?? chat; // another tab may have added to it meanwhile
    current.title = title.trim() || current.title;
    save(current);
  };
  box.value = chat.title;
  box.onblur = () => finish(box.value);
  box.onkeydown = (event) => {
    if (event.isComposing || (event.key !== "Enter" && event.key !== "Escape")) return;
    event.preventDefault();
    finish(event.key === "Enter" ? box.value : "");
    byId(`chat-${chat.id}`)?.focus();
  };
  setChildren(row, box);
  box.focus();
  box.select();
}

function discard(chat) {
  stop(chat);
  remove(chat);
  toast(`Deleted “${chat.title}”`, ["Undo", () => save(chat)]);
  byId("new-chat").focus();
}

function rowOf(chat) {
  const link = { id: `chat-${chat.id}`, class: "clipped", href: `#${chat.id}`, dir: "auto", title: chat.title };
  const row = element(
    "div",
    { class: "row" },
    element("a", { ...link, "aria-current": chat.id === shownId && "page" }, chat.title),
    replies.running.has(chat.id) && element("span", { class: "dot busy", role: "img", "aria-label": "replying" }),
    iconButton("edit", "Rename", () => rename(chat, row)),
    iconButton("delete", "Delete", () => discard(chat)),
  );
  return row;
}

export function showChats(id) {
  shownId = id;
  if (list.querySelector("input")) return; // a name is being typed
  const wanted = byId("search").value.trim().toLowerCase();
  const mentions = (text) => text.toLowerCase().includes(wanted);
  const chats = [...store.chats.values()]
    .filter((chat) => mentions(chat.title) || chat.messages.some((message) => mentions(message.text)))
    .sort((one, other) => other.updated - one.updated);
  const rows = chats.map((chat, index) => {
    const period = periodOf(chat.updated);
    return [(index === 0 || period !== periodOf(chats[index - 1].updated)) && element("h2", {}, period), rowOf(chat)];
  });
  const focused = list.contains(document.activeElement) && document.activeElement.id;
  setChildren(list, rows, rows.length === 0 && hint(wanted ? "No chat has those words." : "Chats are kept in this browser."));
  if (focused) byId(focused)?.focus();
}

byId("search").addEventListener("input", () => showChats(shownId));
