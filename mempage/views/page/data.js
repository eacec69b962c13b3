// Memory comes in named parts. The server answers for each, and a file carries those same answers within it.

const carried = new Map([...document.querySelectorAll("script[data-part]")].map((tag) => [tag.dataset.part, tag]));
const isLive = !carried.size;

async function request(path, body) {
  const token = new URLSearchParams(location.search).get("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}`, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) })
    .catch(() => Promise.reject(new Error("The server does not answer. Is `mempage serve` still running?")));
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

const part = async (name) => (isLive ? request(name) : JSON.parse(carried.get(name).textContent));

/** Messages or passages, in pages that are loaded when they are first needed. Each page is a range of rows. */
class Shelf {
  constructor(kind, pages, earlier) {
    const loaded = pages.map((page, at) => (`${page}` === `${earlier?.pages[at]}` ? earlier.loaded[at] : undefined));
    Object.assign(this, { kind, pages, loaded });
  }

  page(at) {
    const [first, last] = this.pages[at];
    return (this.loaded[at] ??= part(`${this.kind}/${first}-${last}`).catch((error) => {
      delete this.loaded[at];
      throw error;
    }));
  }

  pageOf(row) {
    return this.pages.findIndex(([first, last]) => first <= row && row <= last);
  }

  async find(row) {
    const at = this.pageOf(row);
    return at < 0 ? undefined : (await this.page(at)).find((one) => one.row === row);
  }

  /** The newest rows, as many as can be had by the deadline, and what share of all they are. */
  async newest(deadline) {
    const pages = [], next = this.pages.findLastIndex((_, at) => !this.loaded[at]);
    for (const at of [...this.pages.keys()].reverse()) {
      if (at < next && performance.now() > deadline) break;
      pages.unshift(await this.page(at));
    }
    return Object.assign(pages.flat(), { share: this.pages.length ? pages.length / this.pages.length : 1 });
  }

  async all(onprogress) {
    const pages = [];
    for (const at of this.pages.keys()) {
      if (!this.loaded[at]) onprogress(at / this.pages.length);
      pages.push(await this.page(at));
    }
    return pages.flat();
  }
}

/** Some rows of a shelf, which `slice` gives as an array would. `sizes` pairs a page with how many of them it has. */
class Run {
  constructor(shelf, sizes, belongs = () => true) {
    Object.assign(this, { shelf, sizes, belongs, length: sizes.reduce((sum, [, size]) => sum + size, 0) });
  }

  async slice(start, end) {
    const found = [];
    let passed = 0;
    for (const [at, size] of this.sizes) {
      if (passed < end && passed + size > start) {
        found.push(...(await this.shelf.page(at)).filter(this.belongs).slice(Math.max(start - passed, 0), end - passed));
      }
      passed += size;
    }
    return found;
  }

  async indexOf(row) {
    const page = this.shelf.pageOf(row);
    if (page < 0) return -1;
    const before = this.sizes.reduce((sum, [at, size]) => sum + (at < page ? size : 0), 0);
    return before + (await this.shelf.page(page)).filter(this.belongs).findIndex((one) => one.row === row);
  }
}

async function loadMemory() {
  const [about, facts, blocks] = await Promise.all(["about", "facts", "blocks"].map(part));
  const messages = new Shelf("messages", about.messages, about.revision === memory?.revision ? memory.messages : null);
  const passages = new Shelf("passages", about.passages);
  for (const thread of about.threads) {
    thread.messages = new Run(messages, thread.sizes, (message) => message.thread === thread.name);
  }
  return {
    ...about, facts, blocks, messages, passages,
    archive: new Run(passages, about.passages.map(([, , size], at) => [at, size])),
    threadNamed: new Map(about.threads.map((thread) => [thread.name, thread])),
    factSaying: new Map(facts.map((fact) => [fact.text, fact])),
    replacedBy: Map.groupBy(facts, (fact) => fact.replaced_by),
  };
}

/** A block's lines at one version. Each version holds only what it changed. */
function linesAt(block, version) {
  let lines = [];
  for (const { splices = [] } of block.versions.filter((past) => past.version <= version)) {
    for (const [start, end, added] of splices.toReversed()) lines = [...lines.slice(0, start), ...added, ...lines.slice(end)];
  }
  return lines;
}

let memory;
