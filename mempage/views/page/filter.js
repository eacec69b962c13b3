const SHOWN_CHARS = 1200;
const MAX_MARKS = 200;

const bareLetters = new Map();

/** Without accents, and of the same length, so that a match stands where it does in the text. */
function unaccented(text) {
  return text.replace(/[^\0-\x7f]/g, (letter) => {
    if (!bareLetters.has(letter)) {
      const bare = letter.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").replace(/[‘’]/, "'");
      bareLetters.set(letter, bare.length === 1 ? bare : letter);
    }
    return bareLetters.get(letter);
  });
}

/** The ways in which someone may search for a date. */
const dateWords = (time) => time && [time, day(time), `${time.slice(0, 4)}年${+time.slice(5, 7)}月${+time.slice(8, 10)}日`];

/** A row matches if it has every word and every quoted phrase, in any case and with any accents. */
class Filter {
  constructor(text = "") {
    const terms = [...unaccented(text.normalize()).matchAll(/["“„]([^"“”]*)["“”]?|[^\s"“„]+/g)]
      .map(([word, phrase]) => (phrase ?? word).trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"))
      .filter(Boolean);
    this.patterns = terms.map((term) => new RegExp(term, "i"));
    this.any = terms.length ? new RegExp(terms.join("|"), "gi") : null;
  }

  select(rows, fieldsOf) {
    if (!this.any) return rows;
    return rows.filter((row) => {
      row.searched ??= unaccented(present(fieldsOf(row)).join("\0").normalize());
      return this.patterns.every((pattern) => pattern.test(row.searched));
    });
  }

  marked(text) {
    if (!this.any) return [text];
    text = text.normalize();
    const parts = [];
    let end = 0;
    for (const { index, 0: found } of [...unaccented(text).matchAll(this.any)].slice(0, MAX_MARKS)) {
      parts.push(text.slice(end, index), element("mark", "", text.slice(index, (end = index + found.length))));
    }
    return [...parts, text.slice(end)];
  }

  /** A long text shows from just before its first match, and whole on request. */
  text(className, text, tag = "div") {
    if (!text) return null;
    if (text.length <= SHOWN_CHARS) return element(tag, className, this.marked(text));
    const found = this.any ? unaccented(text).search(this.any) : 0;
    const start = found > SHOWN_CHARS - 100 ? found - 100 : 0;
    const box = element(tag, { className, tabIndex: -1 }, start && "…", this.marked(text.slice(start, start + SHOWN_CHARS)), "… ");
    const showAll = () => {
      box.replaceChildren(...this.marked(text));
      box.focus({ preventScroll: true });
    };
    box.append(button(`Show all ${count(text.length, "character")}`, showAll, "link"));
    return box;
  }

  /** A line of small print. */
  meta(...facts) {
    const shown = present(facts).slice(0, 100).map((fact) => (fact instanceof Node ? fact : element("bdi", "", this.marked(fact))));
    return element("div", "meta", shown.map((fact, at) => [at && " · ", fact]));
  }
}

let filter = new Filter();
