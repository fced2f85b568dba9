// The view of one message. Each has a `root`, and an `update` that brings it in line with its message.
import { attachmentView } from "./attachments.js";
import { add, choose, versionsOf } from "./chat.js";
import { bar, byId, copyButton, element, fitHeight, icon, iconButton, sends, setChildren } from "./dom.js";
import { count, duration, rate, shortName } from "./format.js";
import { markdownView } from "./markdown.js";
import { modelNamed } from "./models.js";
import { goOn, replies, replyTo, retry } from "./replies.js";
import { save } from "./store.js";

const isBusy = (chat) => replies.running.has(chat.id);

// Calls `draw` only if its arguments differ from the last ones, so that buttons keep their focus.
function whenChanged(draw) {
  let last;
  return (...values) => {
    const now = JSON.stringify(values);
    if (now !== last) draw(...values);
    last = now;
  };
}

function versionSwitch(chat, message) {
  const versions = versionsOf(chat, message);
  if (versions.length < 2) return null;
  const at = versions.indexOf(message);
  const button = (name, label, target) => {
    const onclick = () => {
      choose(chat, target);
      save(chat);
      const arrows = [...document.querySelectorAll(`#message-${target.id} .versions button:enabled`)];
      (arrows.find((arrow) => arrow.title === label) ?? arrows[0]).focus();
    };
    return iconButton(name, label, onclick, { disabled: !target || isBusy(chat) });
  };
  const [back, forward] = [button("back", "Earlier version", versions[at - 1]), button("forward", "Later version", versions[at + 1])];
  return element("span", { class: "versions" }, back, `${at + 1}/${versions.length}`, forward);
}

function editor(chat, message, close) {
  const submit = () => {
    if (isBusy(chat) || (!box.value.trim() && message.attachments.length === 0)) return;
    close();
    replyTo(chat, add(chat, message.parent, { role: "user", text: box.value, attachments: message.attachments }).id);
  };
  const onkeydown = (event) => {
    if (event.key === "Escape") close();
    else if (sends(event)) submit();
    else return;
    event.preventDefault();
  };
  const box = element("textarea", { "aria-label": "Your message", dir: "auto", onkeydown, oninput: () => fitHeight(box) });
  box.value = message.text;
  const cancel = element("button", { class: "plain", onclick: close }, "Cancel");
  const send = element("button", { class: "primary", onclick: submit }, "Send again");
  return element("div", { class: "editor" }, box, element("div", { class: "buttons" }, cancel, send));
}

function userView(chat, message) {
  const root = element("article", { id: `message-${message.id}`, class: "message user", "aria-label": "You" });
  const files = message.attachments.map((file) => attachmentView(file));
  const attachments = files.length > 0 && element("div", { class: "attachments" }, files);
  const bubble = message.text !== "" && element("div", { class: "bubble", dir: "auto" }, message.text);
  const actions = element("div", { class: "actions" });
  const showText = () => setChildren(root, attachments, bubble, actions);
  const edit = () => {
    const close = () => {
      showText();
      byId("message").focus();
    };
    setChildren(root, attachments, editor(chat, message, close));
    fitHeight(root.querySelector("textarea"));
    root.querySelector("textarea").focus();
  };
  const drawActions = whenChanged((disabled) => {
    const copy = copyButton("Copy", () => message.text);
    setChildren(actions, copy, iconButton("edit", "Edit", edit, { disabled }), versionSwitch(chat, message));
  });
  showText();
  return { root, edit, update: () => drawActions(isBusy(chat), versionsOf(chat, message).length) };
}

// What a reply that has not begun is waiting for.
function waitingFor(name) {
  const model = modelNamed(name);
  if (model?.state === "queued") return [`${shortName(name)} loads once other work has ended`];
  if (model && model.state !== "loaded") return [`Loading ${shortName(name)}`, model.progress ?? 0];
  return [model?.waiting > 0 ? "Waiting in the queue" : "Reading the prompt"];
}

function figuresView({ model, ending, figures = {} }) {
  const parts = [
    shortName(model),
    figures.speed && `${rate(figures.speed)} tok/s`,
    figures.tokens && `${count(figures.tokens)} tokens`,
    figures.wait && `first after ${duration(figures.wait)}`,
    ending === "stopped" && "stopped",
    ending === "length" && "cut off at the token limit or the end of the context",
  ];
  const title = figures.prompt && `The prompt had ${count(figures.prompt)} tokens, of which ${count(figures.reused)} were reused`;
  return element("span", { class: "figures", title }, parts.filter(Boolean).join(" · "));
}

function replyView(chat, message) {
  const [thoughts, answer] = [markdownView(), markdownView()];
  const summary = element("span");
  const reasoning = element("details", { class: "reasoning", ontoggle: () => update() }, element("summary", {}, icon("forward"), summary), thoughts.root);
  const tail = element("p", { class: "reasoning-tail clipped", "aria-hidden": "true" });
  const waiting = element("div", { class: "waiting" });
  const problem = element("p", { class: "notice", role: "alert" });
  const actions = element("div", { class: "actions" });
  const properties = { id: `message-${message.id}`, class: "message assistant", "aria-label": "The model" };
  const root = element("article", properties, reasoning, tail, answer.root, waiting, problem, actions);

  const drawWaiting = whenChanged((words, progress) =>
    setChildren(waiting, element("span", { class: "dot busy" }), words, progress !== undefined && bar([["", progress]], 1)),
  );
  const drawActions = whenChanged((isRunning, disabled, canGoOn) => {
    if (isRunning) return setChildren(actions);
    const then = (act) => () => {
      act(chat, message);
      byId("scroller").focus({ preventScroll: true }); // the button is gone
    };
    setChildren(
      actions,
      message.text !== "" && copyButton("Copy", () => message.text),
      iconButton("retry", "Regenerate", then(retry), { disabled }),
      versionSwitch(chat, message),
      canGoOn && element("button", { class: "quiet", onclick: then(goOn) }, "Continue"),
      figuresView(message),
    );
  });

  function update() {
    const isRunning = replies.running.get(chat.id)?.message === message;
    const isThinking = isRunning && !message.text && message.reasoning !== "";
    const seconds = message.figures?.thinking;
    root.ariaBusy = isRunning;
    reasoning.hidden = !message.reasoning.trim();
    reasoning.classList.toggle("live", isThinking);
    summary.textContent = isThinking ? "Thinking" : seconds > 0.1 ? `Thought for ${duration(seconds)}` : "Thoughts";
    if (reasoning.open) thoughts.show(message.reasoning);
    tail.hidden = !isThinking;
    tail.textContent = isThinking ? message.reasoning.slice(-400).trim().split(/\n|(?<=[.!?]) /).at(-1) : "";
    answer.show(message.text);
    waiting.hidden = !isRunning || Boolean(message.text || message.reasoning);
    if (!waiting.hidden) drawWaiting(...waitingFor(message.model));
    problem.hidden = !message.error;
    if (problem.textContent !== message.error) problem.textContent = message.error;
    const canGoOn = message.id === chat.last && message.text !== "" && message.ending !== "stop";
    drawActions(isRunning, isBusy(chat), canGoOn, message.ending, versionsOf(chat, message).length);
  }
  return { root, update };
}

export const messageView = (chat, message) => (message.role === "user" ? userView : replyView)(chat, message);
