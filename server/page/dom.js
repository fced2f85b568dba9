// Making elements. Strings become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

// `on...` properties are listeners. Attributes and children that are null, undefined or false are left out.
function fill(node, properties, children) {
  const isPresent = (value) => value != null && value !== false;
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (isPresent(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(isPresent));
  return node;
}

export const element = (tag, properties = {}, ...children) => fill(document.createElement(tag), properties, children);

export const shape = (tag, properties = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

export function setChildren(node, ...children) {
  node.replaceChildren();
  fill(node, {}, children);
}

export const icon = (name) => shape("svg", { "aria-hidden": "true" }, shape("use", { href: `#i-${name}` }));

export const iconButton = (name, label, onclick, properties = {}) =>
  element("button", { class: "icon", type: "button", title: label, "aria-label": label, onclick, ...properties }, icon(name));

export const hint = (...children) => element("p", { class: "hint" }, children);

// `parts` are pairs of a class and an amount.
export function bar(parts, whole) {
  const pieces = parts.filter(([, amount]) => amount > 0).map(([kind, amount]) => {
    const piece = element("span", { class: kind });
    piece.style.width = `max(2px, ${Math.min(100, (100 * amount) / whole)}%)`;
    return piece;
  });
  return element("span", { class: "bar", "aria-hidden": "true" }, pieces);
}

// `action` is a label and a function.
export function toast(message, action) {
  const [label, act] = action ?? [];
  const onclick = () => {
    note.remove();
    act();
  };
  const note = element("div", {}, message, action && element("button", { onclick }, label));
  byId("toasts").append(note);
  setTimeout(() => note.remove(), action ? 12000 : 7000);
}

// A page that a phone gets over plain HTTP has no navigator.clipboard.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put, { once: true });
  if (!document.execCommand("copy")) throw new Error("the browser refused");
}

export function copyButton(label, getText) {
  const button = iconButton("copy", label, async () => {
    try {
      await copy(getText());
      setChildren(button, icon("check"));
      setTimeout(() => setChildren(button, icon("copy")), 1500);
    } catch (error) {
      toast(`Nothing was copied: ${error.message}`);
    }
  });
  return button;
}

export function download(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

export function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight + textarea.offsetHeight - textarea.clientHeight}px`;
}

export const hasKeyboard = () => matchMedia("(pointer: fine)").matches;

// Enter sends, except within an input method, and on a phone, whose keyboard has no Shift+Enter.
export const sends = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing && (hasKeyboard() || event.ctrlKey || event.metaKey);
