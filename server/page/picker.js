// Choosing a chat's model.
import { focusComposer } from "./composer.js";
import { byId, element, hint, icon, setChildren } from "./dom.js";
import { shortName } from "./format.js";
import { badges, chatModels, modelNamed, refresh, stateDot } from "./models.js";
import { save, setPreference } from "./store.js";

const [dialog, filter, list] = ["picker", "picker-filter", "picker-list"].map(byId);
let chat;
let drawn = "";

function choose(name) {
  chat.model = name;
  setPreference("model", name);
  dialog.close();
  save(chat);
  focusComposer();
}

function showList() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const models = chatModels().filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
  const key = JSON.stringify([chat.model, models.map(({ name, state, facts }) => [name, state, facts])]);
  if (key === drawn) return;
  drawn = key;
  const focused = list.contains(document.activeElement) && document.activeElement.value;
  const buttons = models.map((model) =>
    element(
      "button",
      { value: model.name, "aria-current": model.name === chat.model && "true", onclick: () => choose(model.name) },
      stateDot(model),
      element("span", { class: "name" }, model.name),
      badges(model),
      model.name === chat.model && icon("check"),
    ),
  );
  setChildren(list, buttons, buttons.length === 0 && hint("No such model is here. ", element("code", {}, "kerf pull"), " downloads one."));
  buttons.find((button) => button.value === focused)?.focus();
}

export function showPicker(shown) {
  chat = shown;
  const label = element("span", { class: "clipped" }, chat.model ? shortName(chat.model) : "Choose a model");
  const parts = [stateDot(modelNamed(chat.model)), label, icon("down")];
  if (!parts.every((part, index) => part.isEqualNode(byId("model").children[index] ?? null))) setChildren(byId("model"), parts);
  if (dialog.open) showList();
}

export function openPicker() {
  filter.value = "";
  dialog.showModal();
  showList();
  refresh(true);
}

byId("model").addEventListener("click", openPicker);
filter.addEventListener("input", showList);
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.addEventListener("keydown", (event) => {
  const stops = [filter, ...list.querySelectorAll("button")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) stops.at((stops.indexOf(document.activeElement) + step) % stops.length).focus();
  else if (event.key === "Enter" && event.target === filter && !event.isComposing) stops[1]?.click();
  else return;
  event.preventDefault();
});
