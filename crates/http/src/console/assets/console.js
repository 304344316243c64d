// Keeps a live page up to date without disturbing its reader. Everything works without it.
"use strict";

const EVERY_MS = 2000;
const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");

// Whether the reader has picked something in it: text, a checkbox, a link by keyboard, or a row's button.
function isInUse(element) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(element, true)) return true;
  return element.querySelector("td form:hover, td :checked, td :focus-visible, li :focus-visible") !== null;
}

// Makes `shown` like `fresh`, and keeps the nodes that stay. Returns whether any part was held back.
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return false;
  const isElement = shown.nodeType === Node.ELEMENT_NODE;
  const isReplaced = shown.nodeName !== fresh.nodeName;
  if (isElement && (isReplaced || shown.matches("section, header, .tile")) && isInUse(shown)) return true;
  if (isReplaced || !isElement) {
    shown.replaceWith(fresh);
    return false;
  }
  for (const { name } of [...shown.attributes]) {
    if (!fresh.hasAttribute(name) && !["open", "style"].includes(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  before.slice(after.length).forEach((node) => node.remove());
  shown.append(...after.slice(before.length));
  return before.slice(0, after.length).map((node, at) => update(node, after[at])).includes(true);
}

function say(state, text) {
  pulse.className = state;
  if (pulse.textContent !== text) pulse.textContent = text;
}

async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    if (answer.redirected) return say("stale", "Logged out");
    if (!answer.ok) return say("stale", answer.status === 404 ? "Gone" : "Not answering");
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    document.title = page.title;
    const isHeld = update(main, page.querySelector("main"));
    say(isHeld ? "held" : "live", isHeld ? "Paused" : "Live");
  } catch {
    say("stale", "Not answering");
  }
}

async function keepFresh() {
  say("live", "Live");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, main.querySelector("progress") ? EVERY_MS / 4 : EVERY_MS));
    if (!document.hidden) await refresh();
  }
}

addEventListener("change", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("td [type=checkbox]")) box.checked = target.checked;
  }
});

// Going back in the history keeps what was typed into a form that was refused.
addEventListener("click", (event) => {
  if (event.target.matches("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

if (main.hasAttribute("data-live")) keepFresh();
