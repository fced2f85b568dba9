// From a model's Markdown to elements. Its HTML is shown as text and its images as links; whatever the renderer makes
// then passes the sanitizer, and the page's content security policy stands behind both.
import { copyButton, element } from "./dom.js";

const { marked, DOMPurify, hljs, katex } = window;

const MOST_HIGHLIGHTED = 40000; // characters of one block
const LANGUAGES = new Map([["cuda", "cpp"], ["cu", "cpp"], ["tsx", "typescript"], ["jsonc", "json"], ["vue", "xml"]]);

const ALLOWED = {
  ALLOWED_TAGS: "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["align", "class", "href", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(?:https?:\/\/|mailto:)/i,
  ALLOW_ARIA_ATTR: false,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

const sanitized = (html) => DOMPurify.sanitize(html, ALLOWED);
const escaped = (text) => text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

// A formula is $$...$$ or \[...\] on display, and \(...\) or $...$ in a line. The last is not taken where it could be two
// prices or shell variables.
const DISPLAY = /^(?:\$\$([^]{1,4000}?)\$\$|\\\[([^]{1,4000}?)\\\])/;
const IN_LINE = /^(?:\\\(([^]{1,1000}?)\\\)|\$(?!\s)((?:\\.|[^\\$`\n]){1,1000}?)(?<!\s)\$(?![\w{(]))/;

function formula(name, level, start, pattern) {
  return {
    name,
    level,
    start: (source) => source.match(start)?.index,
    tokenizer(source) {
      const found = source.match(pattern);
      return found ? { type: name, raw: found[0], tex: found[1] ?? found[2] } : undefined;
    },
    renderer: ({ tex }) => `<span class="math${pattern === DISPLAY ? " display" : ""}">${escaped(tex)}</span>`,
  };
}

// The one tag that models need, for a second line in a table's cell.
const lineBreak = {
  name: "lineBreak",
  level: "inline",
  tokenizer(source) {
    const found = source.match(/^<br ?\/?>/i);
    return found ? { type: "br", raw: found[0] } : undefined;
  },
};

// A tokenizer that gives undefined has found nothing, and one that gives false leaves the work to marked's own.
marked.use({
  breaks: true,
  headerIds: false,
  mangle: false,
  tokenizer: {
    html: () => undefined,
    tag: () => undefined,
    del: (source) => (source.startsWith("~~") ? false : undefined), // one tilde means "about"
  },
  renderer: {
    image: (href, _title, description) => `<a href="${escaped(href)}">[image: ${description || escaped(href)}]</a>`,
    checkbox: (isChecked) => (isChecked ? "☑ " : "☐ "),
  },
  extensions: [
    formula("blockFormula", "block", /\n(?:\$\$|\\\[)/, DISPLAY),
    formula("inlineFormula", "inline", /\$|\\\(/, IN_LINE),
    formula("displayFormula", "inline", /\$\$|\\\[/, DISPLAY),
    lineBreak,
  ],
});

function dressCode(pre) {
  const code = pre.firstElementChild;
  const label = code.className.replace(/^language-/, "");
  const language = LANGUAGES.get(label.toLowerCase()) ?? label;
  const source = code.textContent.replace(/\n$/, "");
  code.removeAttribute("class");
  if (source.length <= MOST_HIGHLIGHTED && hljs.getLanguage(language)?.contains)
    code.replaceChildren(sanitized(`<span>${hljs.highlight(language, source, true).value}</span>`));
  else code.textContent = source;
  const button = copyButton("Copy the code", () => code.textContent);
  const head = element("div", { class: "code-head" }, element("span", { class: "clipped" }, label), button);
  const box = element("div", { class: "code", dir: "ltr" }, head);
  pre.replaceWith(box);
  box.append(pre);
}

function dressLink(link) {
  if (!link.hasAttribute("href")) return link.replaceWith(...link.childNodes);
  Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
}

// KaTeX limits the number of expansions but not their size, so a macro that doubles its argument would freeze the page.
const DEFINES_MACRO = /\\(?:[egx]?def|(?:future)?let|(?:new|renew|provide)command)(?![a-zA-Z])/;

function dressFormula(span) {
  const tex = span.textContent;
  const showSource = () => span.replaceChildren(element("code", {}, tex));
  if (DEFINES_MACRO.test(tex)) return showSource();
  try {
    katex.render(tex, span, { output: "mathml", displayMode: span.matches(".display"), strict: false, maxSize: 10 });
  } catch {
    showSource();
  }
}

function blockOf(html) {
  const block = element("div", { dir: "auto" }, sanitized(html));
  block.querySelectorAll("pre").forEach(dressCode);
  block.querySelectorAll("a").forEach(dressLink);
  block.querySelectorAll(".math").forEach(dressFormula);
  return block;
}

function htmlOfBlocks(text) {
  try {
    return marked.lexer(text).map((token) => marked.parser([token])).filter(Boolean);
  } catch {
    return [`<p class="unparsed">${escaped(text)}</p>`]; // nested too deeply for the stack
  }
}

// Shows a text that grows. Only the blocks that have changed are made anew, so a selection in the others stays.
export function markdownView() {
  const root = element("div", { class: "markdown" });
  let shownText = "";
  let shown = [];
  const show = (text) => {
    if (text === shownText) return;
    const blocks = htmlOfBlocks(text);
    blocks.forEach((html, index) => {
      if (html === shown[index]) return;
      const [old, block] = [root.children[index], blockOf(html)];
      // A growing block of code keeps its frame, or its button could not be pressed, nor its lines be scrolled.
      const isSameCode = html.startsWith("<pre>") && shown[index]?.split(">", 2).join() === html.split(">", 2).join();
      if (isSameCode) old.querySelector("code").replaceChildren(...block.querySelector("code").childNodes);
      else if (old) old.replaceWith(block);
      else root.append(block);
    });
    while (root.children.length > blocks.length) root.lastChild.remove();
    [shownText, shown] = [text, blocks];
  };
  return { root, show };
}
