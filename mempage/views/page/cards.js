// How one fact, message, block, passage or reminder looks.

const SPEAKERS = { user: "User", assistant: "Assistant", tool: "Tool", event: "Event", summary: "Summary of earlier messages" };

const card = (id, className, ...children) => element("article", { id, className, tabIndex: -1 }, children);
const actions = (...buttons) => isLive && element("div", "actions", buttons);
const stateOf = (fact) => (fact.forgotten ? "forgotten" : fact.until ? "past" : "current");

/** A link to the message that something came from. */
function sourceLink(source, words = source?.words) {
  if (!source) return null;
  const quote = element("span", source.forgotten ? "quote struck" : "quote", filter.marked(words ?? "the message"));
  return element("div", "source", link({ view: "conversations", at: source.row }, "“", quote, "”"), badge(source.forgotten && "forgotten"));
}

function factDates({ time, happened, until, lapses }) {
  const span = until ? `From ${day(time)} until ${day(until)}` : `Since ${day(time)}`;
  return [span, happened && `${happened < memory.now ? "happened" : "planned for"} ${day(happened)}`, lapses && !until && `ends on ${day(lapses)}`];
}

function earlierFacts(fact) {
  const found = new Set(memory.replacedBy.get(fact.id));
  for (const earlier of found) for (const before of memory.replacedBy.get(earlier.id) ?? []) found.add(before);
  return [...found];
}

function drawFact(fact) {
  const state = stateOf(fact), next = memory.facts.find((other) => other.id === fact.replaced_by);
  const history = earlierFacts(fact).map((old) => element("div", "earlier",
    element("div", "text", "Before: ", filter.text(old.forgotten ? "struck" : "", old.text, "span"), badge(old.forgotten && "forgotten")),
    sourceLink(old.source, old.quote), filter.meta(factDates(old))));
  const correct = () => edit(`fact-${fact.id}`, fact.text, "The right fact", (text) => act("correct", { id: fact.id, text }));
  return card(`fact-${fact.id}`, `fact ${state}`,
    element("div", "body",
      element("div", "text lead", filter.text(fact.forgotten ? "struck" : "", fact.text, "span"),
        badge({ forgotten: "forgotten", past: "no longer true" }[state])),
      sourceLink(fact.source, fact.quote),
      filter.meta(factDates(fact), fact.topic, next && link({ view: "facts", at: next.id }, "See what replaced it")),
      history),
    actions(state === "current" && button("Correct", correct),
      button(fact.forgotten ? "Restore" : "Forget", () => act(fact.forgotten ? "restore" : "forget", { id: fact.id }))));
}

/** The facts that hold in place of those that a message told. */
const successorsOf = ({ row }) =>
  memory.facts.filter((fact) => stateOf(fact) === "current" && earlierFacts(fact).some((old) => old.source?.row === row));

const whyLink = (message) => message.shown && message.text && link({ view: "why", at: message.row }, "Why this answer?");

/** `isApart` is for a message that is shown away from its conversation. */
function drawMessage(message, isApart = false) {
  const { row, role, mark, attachments } = message;
  const time = moment(message.time);
  return card(`message-${row}`, `message ${role}${message.failed ? " failed" : ""}`,
    filter.meta(element("b", "role", SPEAKERS[role]), message.name, time, isApart && message.thread, message.failed && "failed",
      attachments && count(attachments, "attachment"), badge(mark), whyLink(message),
      isApart && link({ view: "conversations", at: row }, "Show in its conversation")),
    (message.thoughts ?? []).map((thought) => filter.text("text thought", thought)),
    filter.text(mark === "forgotten" ? "text struck" : "text", message.text),
    (message.calls ?? []).map(([tool, args]) => filter.text("text call", `${tool} ${args}`)),
    mark === "outdated" && successorsOf(message).map((fact) => filter.meta(link({ view: "facts", at: fact.id }, `Now: ${fact.text}`))));
}

function drawThread(thread) {
  const { words = thread.name, forgotten } = thread.opening ?? {};
  return card(`thread-${thread.row}`, "thread",
    element("div", "text lead", link({ view: "conversations", thread: thread.name }, element("span", forgotten ? "struck" : "", words)),
      badge(forgotten && "forgotten")),
    filter.meta(moment(thread.time), count(thread.messages.length, "message"), thread.name));
}

function drawBlock(block) {
  const { label, value = "", limit, version } = block, id = `block-${memory.blocks.indexOf(block)}`;
  const change = () => edit(id, value, `The text of ${label}`, (text) => act("block", { label, text, version }), true);
  return card(id, "block",
    element("div", "body",
      element("h3", "text", filter.marked(label)),
      filter.meta(block.description, `${number([...value].length)} of ${count(limit, "character")}`,
        block.shared && `shared with ${block.shared}`, block.read_only && "read-only",
        block.versions.length && link({ view: "core", block: label }, count(block.versions.length, "change"))),
      filter.text("text", value) ?? element("div", "muted", "Empty.")),
    actions(!(block.shared && block.read_only) && button("Edit", change)));
}

function drawVersion(version) {
  const tags = { same: "span", removed: "del", added: "ins" };
  return card(`version-${memory.blocks.findIndex(({ label }) => label === version.label)}-${version.version}`, "version",
    filter.meta(version.label, `version ${version.version}`, moment(version.time), `by ${version.author}`),
    version.lines.map(({ diff, forgotten }) => element("div", "text",
      element("span", forgotten ? "struck" : "", diff.map(([kind, text]) => filter.text(kind, text, tags[kind]))),
      badge(forgotten && "forgotten"))),
    (version.sources ?? []).map((source) => sourceLink(source)));
}

function drawPassage(passage) {
  const fact = memory.factSaying.get(passage.text);
  return card(`passage-${passage.row}`, "passage",
    element("div", "text", filter.text(passage.state === "forgotten" ? "struck" : "", passage.text, "span"), badge(passage.state)),
    sourceLink(fact?.source, fact?.quote),
    filter.meta(moment(passage.time), passage.id, passage.shared && `shared with ${passage.shared}`,
      (passage.tags ?? []).map((tag) => `#${tag}`), passage.sources, fact && link({ view: "facts", at: fact.id }, "Show the fact")));
}

function drawReminder({ id, text, due, zone, every, thread, overdue }) {
  const cancel = () => confirm(`Cancel the reminder “${text}”?`) && act("cancel", { id });
  return card(`reminder-${id}`, "reminder",
    element("div", "body",
      element("div", "text lead", filter.marked(text), badge(overdue && "overdue", "bad")),
      filter.meta(`${moment(due)} (${zone})`, every && `then every ${every}`, `conversation ${thread}`, id)),
    actions(button("Cancel", cancel)));
}
