// The shown branch of a chat, which follows a growing reply for as long as the reader stays at its end.
import { branch } from "./chat.js";
import { byId, element, setChildren } from "./dom.js";
import { shortName } from "./format.js";
import { messageView } from "./messages.js";
import { badges, chatModels, modelNamed, server } from "./models.js";

const [scroller, transcript, welcome, toLatest] = ["scroller", "transcript", "welcome", "to-latest"].map(byId);

let views = new Map(); // by message, in the order of the branch
let follows = true;
let lastTop = 0;

export function scrollToEnd() {
  follows = toLatest.hidden = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

scroller.addEventListener("scroll", () => {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 4;
  if (isAtEnd || scroller.scrollTop < lastTop) follows = isAtEnd;
  lastTop = scroller.scrollTop;
  toLatest.hidden = follows;
});
toLatest.addEventListener("click", scrollToEnd);
// Whoever unfolds the reasoning of a finished reply wants to read it from its beginning.
transcript.addEventListener("click", ({ target }) => {
  if (target.closest(".reasoning:not(.live, [open]) summary")) follows = false;
});
const growth = new ResizeObserver(() => follows && scrollToEnd());
growth.observe(transcript);
growth.observe(scroller);

function greeting(chat) {
  const model = modelNamed(chat.model);
  if (model) return [element("h1", {}, shortName(model.name)), badges(model)];
  if (!server.models || chatModels().length > 0) return [];
  const example = element("code", {}, "kerf pull HuggingFaceTB/SmolLM2-360M-Instruct");
  return [
    element("h1", {}, "No model to chat with"),
    element("p", {}, "Download one on the server's machine, as with ", example, ". A server that was started without a model then offers it here."),
  ];
}

export function showTranscript(chat) {
  const before = views;
  views = new Map(branch(chat).map((message) => [message, before.get(message) ?? messageView(chat, message)]));
  for (const [message, view] of before) if (!views.has(message)) view.root.remove();
  for (const view of views.values()) {
    if (!view.root.isConnected) transcript.append(view.root); // branches differ only in their ends
    view.update();
  }
  welcome.hidden = views.size > 0;
  if (!welcome.hidden && welcome.dataset.model !== `${chat.model} ${server.models?.length}`) {
    welcome.dataset.model = `${chat.model} ${server.models?.length}`;
    setChildren(welcome, element("img", { src: "page/icon.svg", alt: "" }), greeting(chat));
  }
}

let nextPaint = 0;
let isScheduled = false;

// The browser may share its machine with the model, so drawing takes at most a fifth of the time.
export function showProgress() {
  if (isScheduled) return;
  isScheduled = true;
  const paint = () => {
    const began = performance.now();
    isScheduled = false;
    [...views.values()].at(-1)?.update();
    nextPaint = performance.now() + Math.max(30, 4 * (performance.now() - began));
  };
  setTimeout(() => requestAnimationFrame(paint), nextPaint - performance.now());
}

export const editLastMessage = () => [...views.values()].findLast((view) => view.edit)?.edit();
