// Builds elements. Text only ever enters a page as text nodes, never as markup.

const $ = (selector, root = document) => root.querySelector(selector);

function build(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(key, value);
  }
  return fill(node, children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const el = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const badge = (verdict, words = verdict) => el("span", { class: `badge mark ${verdict}` }, words);

/** A link that opens a test. The file is set quieter than the name, which is what differs. */
function testLink(nodeid) {
  const split = nodeid.indexOf("::") + 2;
  const parts = split > 1 ? [el("span", { class: "file" }, nodeid.slice(0, split)), el("wbr"), nodeid.slice(split)] : nodeid;
  return el("a", { class: "id", href: `#test=${encodeURIComponent(nodeid)}` }, parts);
}

const command = (text) =>
  el("div", { class: "command" }, el("pre", { tabindex: 0 }, text),
    el("button", { class: "copy", type: "button", "aria-live": "polite" }, "Copy"));

const factList = (facts) =>
  el("dl", { class: "facts" }, facts.map(([label, value]) => [el("dt", null, label), el("dd", null, value)]));

const foldedText = (title, text, attributes) =>
  el("details", attributes, el("summary", null, title), el("pre", { tabindex: 0 }, text));

/** A finding, from what findings.briefs() says of it. */
const story = (brief) =>
  el("div", { class: "story" }, el("p", null, brief.sentence), factList(brief.facts), brief.command && command(brief.command),
    brief.patch && foldedText(brief.fix, brief.patch, { class: "patch", open: "" }),
    brief.folded && foldedText(plural(brief.others, "other change"), brief.folded.join("\n"), { class: "folded" }),
    brief.details && foldedText("Traceback and output", brief.details));

async function copy(button) {
  const source = button.previousElementSibling;
  let done = true;
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    getSelection().selectAllChildren(source); // pages served over plain HTTP have no clipboard API
    done = document.execCommand("copy");
  }
  button.textContent = done ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1600);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("button.copy")) copy(target);
});

$("#theme").addEventListener("click", () => {
  const root = document.documentElement;
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = now === "dark" ? "light" : "dark";
  try {
    localStorage.setItem("gpu-suite-theme", root.dataset.theme);
  } catch {
    // Storage is off: the choice lasts until the next page.
  }
});

function inflate(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

async function readData() {
  const { textContent, dataset } = $("#data");
  const data = JSON.parse(textContent);
  return dataset.encoding === "json" ? data : inflate(data).json();
}
