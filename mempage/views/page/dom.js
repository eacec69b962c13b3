"use strict";
// Stored text reaches the page only as text nodes.

const $ = (selector, within = document) => within.querySelector(selector);
const number = (value) => value.toLocaleString("en");
const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
const MONTHS = "January February March April May June July August September October November December".split(" ");

/** Times come as "2025-03-14 09:30", in the agent's zone. */
const day = (time) => `${+time.slice(8, 10)} ${MONTHS[time.slice(5, 7) - 1]} ${time.slice(0, 4)}`;
const moment = (time) => `${day(time)}, ${time.slice(11)}`;

const present = (children) => children.flat(Infinity).filter(Boolean);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), typeof properties === "string" ? { className: properties } : properties);
  made.append(...present(children));
  return made;
}

const button = (label, onclick, className = "") => element("button", { type: "button", onclick, className }, label);
const badge = (label, tone = "") => label && element("span", `badge ${tone}`, label);
const note = (text) => element("p", "note", text);

/** The place is what the URL says after "#": the view, the search, and which row or page of it. */
const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (to) => `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value || value === 0))}`;
const link = (to, ...children) => element("a", { href: address({ q: place().q, ...to }) }, children);

const controlsOf = (holder) => [holder, ...holder.querySelectorAll("a, button")];

/** Where the keyboard is, in a form that outlasts a redraw. */
function focusMark() {
  const holder = document.activeElement.closest("[id]");
  return holder && [holder.id, controlsOf(holder).indexOf(document.activeElement)];
}

function restoreFocus(mark) {
  const holder = mark && document.getElementById(mark[0]);
  if (holder) (controlsOf(holder)[mark[1]] ?? holder).focus({ preventScroll: true });
  return holder;
}

/** What is unchanged stays as it is, with its selection and focus. */
function redraw(parent, ...children) {
  const fresh = present(children), old = parent.children;
  if (fresh.length !== old.length || fresh.some((node, at) => !node.isEqualNode(old[at]))) parent.replaceChildren(...fresh);
}

function tell(...words) {
  $("#status").replaceChildren(...present([words, words.length && button("Close", () => tell())]));
}
