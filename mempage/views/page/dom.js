"use strict";
// Stored text reaches the page only as text nodes.

const PAGE_ROWS = 100;
const SHOWN_CHARS = 1200;
const MAX_MARKS = 200;

const $ = (selector, within = document) => within.querySelector(selector);
const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

function button(className, label, onclick, properties = {}) {
  return Object.assign(element("button", className, label), { onclick }, properties);
}

/** A row matches if it has every word, in any case. */
class Query {
  constructor(text) {
    const words = text.split(/\s+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    this.patterns = words.map((word) => new RegExp(word, "i"));
    this.any = words.length ? new RegExp(`(${words.join("|")})`, "i") : null;
  }

  select(rows, fieldsOf) {
    if (!this.any) return rows;
    return rows.filter((row) => {
      row.words ??= fieldsOf(row).flat(2).join("\n");
      return this.patterns.every((pattern) => pattern.test(row.words));
    });
  }

  marked(text) {
    if (!this.any) return [text];
    const parts = text.split(this.any, 2 * MAX_MARKS);
    const rest = text.slice(parts.join("").length);
    return [...parts.map((part, at) => (at % 2 ? element("mark", "", part) : part)), rest];
  }

  /** A long text shows from just before its first match, and whole on request. */
  text(className, text, tag = "div") {
    if (!text) return null;
    if (text.length <= SHOWN_CHARS) return element(tag, className, this.marked(text));
    const found = this.any ? text.search(this.any) : 0;
    const start = found > SHOWN_CHARS - 100 ? found - 100 : 0;
    const box = element(tag, className, start && "…", this.marked(text.slice(start, start + SHOWN_CHARS)), "… ");
    box.append(button("link", `Show all ${count(text.length, "character")}`, () => box.replaceChildren(...this.marked(text))));
    return box;
  }

  meta(...facts) {
    const shown = facts.flat().filter(Boolean).slice(0, 100);
    return element("div", "meta", shown.flatMap((fact, at) => [at && " · ", element("bdi", "", this.marked(fact))]));
  }
}

/** Shows a page of rows at a time, so that their number does not matter. */
class Pages {
  constructor(section, draw) {
    Object.assign(this, { list: $(".list", section), nav: $("nav", section), draw });
  }

  show(rows, start = 0) {
    const shown = rows.slice(start, start + PAGE_ROWS);
    this.list.replaceChildren(...(rows.length ? shown.map(this.draw) : [element("p", "empty", "Nothing to show.")]));
    this.list.scrollTop = 0;
    const step = (sign, title, to, disabled) =>
      button("", sign, () => {
        this.show(rows, to);
        $(`[title="${title}"]`, this.nav).focus();
      }, { title, ariaLabel: title, disabled });
    const atEnd = start + PAGE_ROWS >= rows.length;
    this.nav.replaceChildren(...(rows.length <= PAGE_ROWS ? [] : [
      element("span", "", `${number(start + 1)}–${number(start + shown.length)} of ${number(rows.length)}`),
      step("«", "First page", 0, !start),
      step("‹", "Previous page", Math.max(start - PAGE_ROWS, 0), !start),
      step("›", "Next page", start + PAGE_ROWS, atEnd),
      step("»", "Last page", rows.length - PAGE_ROWS, atEnd),
    ]));
  }

  reveal(rows, row) {
    const at = rows.indexOf(row);
    const start = rows.length <= PAGE_ROWS ? 0 : Math.max(at - PAGE_ROWS / 2, 0);
    this.show(rows, start);
    const target = this.list.children[at - start];
    target.classList.add("target");
    this.list.scrollTop = target.offsetTop - this.list.clientHeight / 3;
    this.list.scrollIntoView({ block: "nearest" });
  }
}
