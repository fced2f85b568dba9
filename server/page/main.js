// Decides what is shown, by the address's fragment: "#status", a chat's id, or nothing for a new chat.
import { newChat } from "./chat.js";
import { focusComposer, showComposer } from "./composer.js";
import { byId, element, setChildren } from "./dom.js";
import { offerExport } from "./files.js";
import { chatModels, keepFresh, modelNamed, refresh, server } from "./models.js";
import { closeOverlay } from "./panels.js";
import { openPicker, showPicker } from "./picker.js";
import { replies, stop } from "./replies.js";
import { showSettings } from "./settings.js";
import { showChats } from "./sidebar.js";
import { showStatus } from "./status.js";
import { openStore, preference, store } from "./store.js";
import { scrollToEnd, showProgress, showTranscript } from "./transcript.js";

const showsStatus = () => location.hash === "#status";
const freshChat = () => newChat(preference("model") ?? "", preference("settings") ?? {});

let chat = freshChat();

// A chat whose model the server does not have goes on with one that it has, and rather with one that is loaded.
function settleModel() {
  const models = chatModels();
  if (models.length > 0 && !modelNamed(chat.model)) chat.model = (models.find(({ state }) => state === "loaded") ?? models[0]).name;
  if (server.models && models.length === 0 && chat.messages.length === 0) chat.model = "";
}

function showServer() {
  const notice = byId("offline");
  if (notice.firstChild?.textContent !== server.problem)
    setChildren(notice, server.problem, " ", element("button", { class: "plain", onclick: () => refresh(true) }, "Connect"));
  notice.hidden = !server.problem;
  settleModel();
  if (showsStatus()) return showStatus();
  for (const show of [showPicker, showSettings, showTranscript, showComposer]) show(chat);
}

function showAll() {
  if (chat.messages.length > 0) chat = store.chats.get(chat.id) ?? freshChat(); // another tab may have changed it
  const hasBegun = chat.messages.length > 0;
  if (!showsStatus()) history.replaceState(null, "", hasBegun ? `#${chat.id}` : location.pathname + location.search);
  document.title = showsStatus() ? "Status · kerf" : hasBegun ? `${chat.title} · kerf` : "kerf";
  document.body.classList.toggle("shows-status", showsStatus());
  byId("show-status").ariaCurrent = showsStatus() ? "page" : null;
  byId("export").disabled = !hasBegun;
  showChats(showsStatus() ? null : chat.id);
  showComposer(chat);
  showServer();
}

function navigate() {
  if (!showsStatus()) chat = store.chats.get(location.hash.slice(1)) ?? (chat.messages.length > 0 ? freshChat() : chat);
  showAll();
  scrollToEnd();
  focusComposer();
}

function onKey(event) {
  if (event.defaultPrevented || event.isComposing || document.querySelector("dialog[open]")) return;
  const command = (event.ctrlKey || event.metaKey) && !event.altKey && `${event.shiftKey ? "shift+" : ""}${event.key.toLowerCase()}`;
  if (event.key === "Escape") closeOverlay() || stop(chat);
  else if (command === "k" && !showsStatus()) openPicker();
  else if (command === "shift+o") byId("new-chat").click();
  else return;
  event.preventDefault();
}

await openStore((id) => replies.running.has(id));
addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
addEventListener("focus", () => chatModels().length === 0 && server.models && refresh(true));
byId("export").addEventListener("click", () => offerExport(chat));
store.addEventListener("change", showAll);
server.addEventListener("change", showServer);
replies.addEventListener("progress", showProgress);
replies.addEventListener("end", ({ detail }) => {
  if (detail.chat === chat) byId("announcer").textContent = detail.message.text;
});
navigate();
await refresh(true);
focusComposer();
keepFresh(() => (replies.running.size > 0 ? 500 : showsStatus() ? 1000 : 5000));
