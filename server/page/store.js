// The chats, which the browser keeps in IndexedDB, and a few preferences.
import { toast } from "./dom.js";

// It says "change" when a chat has been saved or removed, here or in another tab.
export const store = Object.assign(new EventTarget(), { chats: new Map() });

const otherTabs = new BroadcastChannel("kerf");
const changed = () => store.dispatchEvent(new Event("change"));

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database = null;

const read = (ask) => resultOf(ask(database.transaction("chats").objectStore("chats")));

const thisTab = Math.random().toString(36).slice(2, 8);

// A reply under way here will overwrite the chat, so a question that another tab has added to it becomes a copy.
function keepOtherTurn(theirs) {
  const mine = theirs && store.chats.get(theirs.id);
  const differs = (message, at) => message.role === "user" && message.text !== mine.messages[at]?.text;
  if (!mine || !theirs.messages.some(differs)) return;
  save({ ...theirs, id: theirs.id + thisTab, title: `${theirs.title} (other tab)` });
}

// `isInUse` tells of a chat that another tab must not replace just now.
export async function openStore(isInUse) {
  try {
    const opening = indexedDB.open("kerf", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("chats", { keyPath: "id" });
    database = await resultOf(opening);
    for (const chat of await read((chats) => chats.getAll())) store.chats.set(chat.id, chat);
  } catch (error) {
    toast(`This browser cannot keep chats, so export what you need: ${error.message}`);
  }
  otherTabs.onmessage = async ({ data: id }) => {
    const chat = await read((chats) => chats.get(id));
    if (isInUse(id)) return keepOtherTurn(chat);
    if (chat) store.chats.set(id, chat);
    else store.chats.delete(id);
    changed();
  };
}

function write(id, change) {
  if (!database) return;
  const complain = (error) => toast(`The browser could not save this chat, so export it: ${error?.message}`);
  try {
    const transaction = database.transaction("chats", "readwrite");
    transaction.oncomplete = () => otherTabs.postMessage(id);
    transaction.onabort = () => complain(transaction.error);
    change(transaction.objectStore("chats"));
    transaction.commit();
  } catch (error) {
    complain(error); // the browser has closed the database, as it does when the site's data is cleared
  }
}

// For a reply under way. It tells nobody here, and does not bring back a chat that was removed.
export function saveQuietly(chat) {
  if (store.chats.has(chat.id)) write(chat.id, (chats) => chats.put(chat));
}

// A chat is kept from its first message on.
export function save(chat) {
  if (chat.messages.length > 0) store.chats.set(chat.id, chat);
  saveQuietly(chat);
  changed();
}

export function remove(chat) {
  store.chats.delete(chat.id);
  write(chat.id, (chats) => chats.delete(chat.id));
  changed();
}

export const preference = (name) => JSON.parse(localStorage.getItem(`kerf.${name}`));

export const setPreference = (name, value) => localStorage.setItem(`kerf.${name}`, JSON.stringify(value));
