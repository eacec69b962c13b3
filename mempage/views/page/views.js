// Each view gives the nodes for a place. `found` has the rows of each tab that match the search, if there is one.

const PAGE_ROWS = 50;
const TURN_ROWS = 200;

const heading = (text) => element("h2", "text", text);
const lastPage = (rows) => Math.max(rows.length - PAGE_ROWS, 0);
const pageAround = (rows, index) => Math.min(Math.max(index - PAGE_ROWS / 2, 0), lastPage(rows));

/** One page of the rows, so that their number does not matter. */
async function paged(rows, draw, here, usual = 0, empty = "Nothing matches.") {
  if (!rows.length) return note(empty);
  const start = Math.min(Math.max(+here.from || (here.from ? 0 : usual), 0), rows.length - 1);
  const shown = await rows.slice(start, start + PAGE_ROWS);
  const step = (label, from, isThere) => (isThere ? element("a", "off", label) : link({ ...here, at: null, from }, label));
  const pager = (id) => rows.length > PAGE_ROWS && element("nav", { id, className: "pager", tabIndex: -1, ariaLabel: "Pages" },
    step("First", 0, !start), step("Previous", Math.max(start - PAGE_ROWS, 0), !start),
    element("span", "muted", `${number(start + 1)}–${number(start + shown.length)} of ${number(rows.length)}`),
    step("Next", start + PAGE_ROWS, start >= lastPage(rows)), step("Last", lastPage(rows), start >= lastPage(rows)));
  return [pager("pager-above"), element("div", "list", shown.map((row, at) => draw(row, shown[at - 1]))), pager("pager-below")];
}

/** A fact's heading, behind a digit that sorts it. Only learned facts have a subject, but `human` is about the user. */
function groupOf({ subject, text }) {
  const isUser = subject ? subject === "user" : memory.blocks.some(({ label, value }) => label === "human" && value.includes(text));
  return isUser ? "0About the user" : subject ? `1About ${subject}` : "2Notes";
}

async function factsView(here, found) {
  const wanted = memory.facts.find((fact) => fact.id === here.at);
  const state = wanted ? stateOf(wanted) : here.show ?? "current";
  const byState = Map.groupBy(memory.facts, stateOf);
  const groups = Map.groupBy(((!wanted && found) || (byState.get(state) ?? [])).toReversed(), groupOf);
  const rows = [...groups.keys()].sort(new Intl.Collator().compare).flatMap((group) => groups.get(group));
  const choices = Object.entries({ current: "True now", past: "No longer true", forgotten: "Forgotten" }).map(([show, label]) =>
    Object.assign(link({ view: "facts", show, q: null }, `${label} (${number(byState.get(show)?.length ?? 0)})`), { ariaCurrent: show === state }));
  const draw = (fact, before) => [(!before || groupOf(before) !== groupOf(fact)) && heading(groupOf(fact).slice(1)), drawFact(fact)];
  const empty = found ? undefined : state === "current" ? "No facts yet. They appear as the agent learns from what it is told." : "None.";
  return [!found && element("nav", { id: "states", ariaLabel: "Which facts" }, choices),
    await paged(rows, draw, { ...here, show: state }, pageAround(rows, rows.indexOf(wanted)), empty)];
}

async function conversationsView(here, found) {
  const wanted = await memory.messages.find(+here.at);
  const thread = memory.threadNamed.get(wanted?.thread ?? here.thread);
  if (!thread && found) return paged(found.toReversed(), (message) => drawMessage(message, true), here);
  if (!thread) return paged(memory.threads, drawThread, here, 0, "No conversations yet.");
  const { messages, name } = thread;
  const start = wanted ? pageAround(messages, await messages.indexOf(wanted.row)) : lastPage(messages);
  return [
    element("div", { id: "about-thread" }, heading(name),
      filter.meta(link({ view: "conversations", q: null }, "All conversations"), link({ view: "tokens", thread: name }, "Tokens of this one"))),
    await paged(messages, (message) => drawMessage(message), { ...here, thread: name }, start)];
}

function coreView(here, found) {
  const block = memory.blocks.find(({ label }) => label === here.block);
  const rows = block ? [block, ...block.versions.toReversed()] : found ?? memory.blocks;
  return paged(rows, (row) => (row.limit ? drawBlock(row) : drawVersion(row)), here);
}

async function archiveView(here, found) {
  const rows = (!here.at && found) || memory.archive;
  const start = here.at ? pageAround(rows, await rows.indexOf(+here.at)) : 0;
  return paged(rows, drawPassage, here, start, found ? undefined : "The archive is empty.");
}

const remindersView = (here, found) => paged(found ?? memory.reminders, drawReminder, here, 0, found ? undefined : "No reminders.");

async function tokensView(here) {
  const thread = memory.threadNamed.get(here.thread);
  const messages = await (thread ? thread.messages.slice(0, Infinity) : memory.messages.all(showProgress));
  const open = (step) => (location.hash = address({ view: "conversations", at: step.row }));
  return new Chart(messages, open).panel;
}

/** A block as the model saw it. Each line leads to its fact, and to the words behind that. */
function drawShownBlock([label, version], step, isGone) {
  const block = memory.blocks.find((one) => one.label === label);
  // A block that was deleted and made anew counts its versions from 1 again.
  const isSame = block?.versions.every((past) => past.version > version || past.time <= step.time);
  const lines = isSame ? linesAt(block, version).filter((line) => line.trim()) : [];
  const drawLine = (line, at) => {
    const fact = memory.factSaying.get(line.trim());
    return card(`line-${memory.blocks.indexOf(block)}-${at}`, "", isGone(line) ? element("div", "muted", "Forgotten since.") : [
      element("div", "text", filter.text("", line, "span"), badge(fact?.until && "no longer true")), sourceLink(fact?.source, fact?.quote),
      filter.meta(`${label}, version ${version}`, fact && link({ view: "facts", at: fact.id }, "Show the fact"))]);
  };
  return lines.slice(0, TURN_ROWS).map(drawLine);
}

/** What a step was shown. Nothing that was forgotten since is repeated here. */
async function whyView(here) {
  const step = await memory.messages.find(+here.at);
  if (!step?.shown) return note("Nothing is recorded for this answer.");
  const { messages = [], passages = [], core = {}, summary } = step.shown;
  const thread = memory.threadNamed.get(step.thread).messages, index = await thread.indexOf(step.row);
  const before = await thread.slice(Math.max(index - TURN_ROWS, 0), index);
  const turn = before.slice(Math.max(before.findLastIndex(({ role, notice }) => role === "user" || (role === "event" && !notice)), 0));
  const gone = memory.facts.filter((fact) => fact.forgotten).map((fact) => fact.text);
  const isGone = (text) => gone.some((words) => text.includes(words));
  const remembered = (rows) => present(rows).filter(({ mark }) => mark !== "forgotten")
    .map((message) => drawMessage({ ...message, ...(message.kept && { text: message.kept, thoughts: [], calls: [] }), shown: null }, true));
  const find = (shelf, rows) => Promise.all(rows.map((row) => shelf.find(row)));
  const recalled = [remembered(await find(memory.messages, messages)),
    present(await find(memory.passages, passages)).filter(({ state }) => state !== "forgotten").map(drawPassage)];
  const section = (title, about, ...rows) => present(rows).length && [heading(title), note(about), element("div", "list", rows)];
  return [
    section("Why this answer?", "Besides the conversation so far, the model was shown what is listed below.", remembered([turn[0], step])),
    section("Recalled for it", "These were looked up for the question.", recalled) || note("Nothing was recalled for it."),
    section("Core memory at the time", "This is in view for every answer.", Object.entries(core).map((pair) => drawShownBlock(pair, step, isGone))),
    section("What its tools returned", "The model asked for these before it answered.",
      remembered(turn.filter(({ role, text = "" }) => role === "tool" && !isGone(text)))),
    section("The summary", "This stood for the older part of the conversation.", remembered([await memory.messages.find(summary)])),
  ];
}

/** `rows` and `words` say what a search looks through. */
const TABS = {
  facts: {
    label: "Facts", view: factsView, target: "fact", rows: () => memory.facts,
    words: (f) => [f.text, f.subject, f.topic, f.quote, f.forgotten && "forgotten", [f.time, f.happened, f.until].map(dateWords)],
  },
  conversations: {
    label: "Conversations", view: conversationsView, target: "message", rows: (deadline) => memory.messages.newest(deadline),
    words: (m) => [m.text, m.role, m.thread, m.name, m.mark, m.thoughts, m.calls, dateWords(m.time)],
  },
  core: {
    label: "Core memory", view: coreView, rows: () => memory.blocks.flatMap((block) => [block, ...block.versions.toReversed()]),
    words: (r) => [r.label, r.value, r.description, r.shared, r.author, dateWords(r.time), r.lines?.map(({ diff }) => diff.map(([, text]) => text).join(""))],
  },
  archive: {
    label: "Archive", view: archiveView, target: "passage", rows: (deadline) => memory.passages.newest(deadline),
    words: (p) => [p.text, p.state, p.id, p.shared, p.sources, p.tags?.map((tag) => `#${tag}`), dateWords(p.time)],
  },
  reminders: {
    label: "Reminders", view: remindersView, rows: () => memory.reminders,
    words: (r) => [r.text, r.id, r.thread, r.overdue && "overdue", dateWords(r.due)],
  },
  tokens: { label: "Tokens", view: tokensView },
};
