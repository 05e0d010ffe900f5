"use strict";
const REFRESH_MS = 2000;
const PATIENCE_MS = 8000;

const keyOf = (node) => node.dataset?.key ?? null;

// Changes only what differs, so that scrolling, focus, open details and selected text all survive.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const keyed = new Map([...old.children].map((child) => [keyOf(child), child]));
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const key = keyOf(child);
    const match = key === null ? next : keyed.get(key);
    if (match?.nodeName === child.nodeName && keyOf(match) === key) {
      if (match === next) next = next.nextSibling;
      else old.insertBefore(match, next);
      keyed.delete(key);
      update(match, child);
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    spare.remove();
  }
}

// By this browser's clock, which need not agree with the daemon's.
let answeredAt = Date.now();

function showAge() {
  const seconds = Math.max(0, (Date.now() - answeredAt) / 1000);
  const [scale, unit] = [[3600, "h"], [60, "min"]].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  const moment = document.querySelector("time").textContent;
  document.getElementById("age").textContent =
    `These figures are ${Math.round(seconds / scale)} ${unit} old, from ${moment}.`;
}

async function refresh() {
  const main = document.querySelector("main");
  const offline = document.getElementById("offline");
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), PATIENCE_MS);
  try {
    const reply = await fetch(location.pathname, { cache: "no-store", signal: patience.signal });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!reply.ok || !page.getElementById("findings")) throw new Error("not the status page");
    update(main, page.querySelector("main"));
    document.title = page.title;
    answeredAt = Date.now();
    offline.hidden = true;
  } catch {
    showAge();
    offline.hidden = false;
    document.title = "Not answering · stepwatch";
  }
  clearTimeout(timer);
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);
setInterval(showAge, 1000);
