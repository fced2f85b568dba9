// The form for a chat's system prompt and sampling.
import { byId } from "./dom.js";
import { modelNamed } from "./models.js";
import { save, setPreference } from "./store.js";

const form = byId("settings-form");
const fields = [...form.elements].filter((field) => field.name);
let chat;

export function showSettings(shown) {
  if (chat !== shown) for (const field of fields) field.value = shown.settings[field.name] ?? "";
  chat = shown;
  const model = modelNamed(chat.model);
  for (const field of fields) if (field.type === "number") field.placeholder = model?.plan?.sampling[field.name] ?? "Default";
  form.reasoning_effort.parentElement.hidden = !model?.facts?.reasons && !chat.settings.reasoning_effort;
  byId("toggle-settings").classList.toggle("customized", Object.keys(chat.settings).length > 0);
}

// A value out of range is kept and sent, and the server then says what it takes.
function apply(given) {
  const valueOf = (field) => (field.type === "number" ? field.valueAsNumber : field.value);
  chat.settings = Object.fromEntries(given.map((field) => [field.name, valueOf(field)]));
  setPreference("settings", chat.settings);
  save(chat);
}

form.addEventListener("input", () => apply(fields.filter((field) => field.value !== "")));
form.addEventListener("reset", () => apply([]));
form.addEventListener("submit", (event) => event.preventDefault());
