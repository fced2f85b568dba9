// The panels on either side. They stand beside the chat on a wide screen, and over it on a narrow one.
import { byId } from "./dom.js";
import { preference, setPreference } from "./store.js";

const narrow = matchMedia("(max-width: 56rem)");
const PANELS = ["sidebar", "settings"];

function setOpen(name, isOpen) {
  byId(name).hidden = !isOpen;
  byId(`toggle-${name}`).ariaExpanded = isOpen;
  document.querySelector("main").inert = narrow.matches && PANELS.some((panel) => !byId(panel).hidden);
}

function toggle(name, isOpen) {
  setOpen(name, isOpen);
  if (!narrow.matches) setPreference(name + "-open", isOpen);
  (isOpen ? byId(name).querySelector("a, textarea") : byId(`toggle-${name}`)).focus({ preventScroll: true });
}

// Returns whether any lay over the chat.
export function closeOverlay() {
  const open = narrow.matches && PANELS.find((name) => !byId(name).hidden);
  if (open) toggle(open, false);
  return Boolean(open);
}

function arrange() {
  for (const name of PANELS) setOpen(name, !narrow.matches && (preference(name + "-open") ?? name === "sidebar"));
}

for (const name of PANELS) {
  byId(`toggle-${name}`).addEventListener("click", () => toggle(name, byId(name).hidden));
  byId(name).querySelector(".closes-panel").addEventListener("click", () => toggle(name, false));
}
byId("shade").addEventListener("click", closeOverlay);
byId("sidebar").addEventListener("click", (event) => event.target.closest("a") && closeOverlay());
narrow.addEventListener("change", arrange);
arrange();

const theme = byId("theme");
document.documentElement.dataset.theme = theme.value = preference("theme") ?? "";
theme.addEventListener("change", () => setPreference("theme", (document.documentElement.dataset.theme = theme.value)));
