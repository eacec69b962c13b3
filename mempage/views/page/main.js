// Draws the place that the URL names, and keeps the keyboard's focus through jumps and the way back.

const STRETCH_MS = 500;

let drawings = 0;

const showProgress = (share) => ($("#totals").textContent = `Reading all of memory… ${Math.round(share * 100)}%`);

/** Loading a long history takes seconds, so it is searched from its end, a stretch at a time. `share` says how far. */
async function search() {
  const found = {}, deadline = performance.now() + STRETCH_MS;
  let share = 1;
  for (const [name, { rows, words }] of Object.entries(filter.any ? TABS : {})) {
    if (!rows) continue;
    const read = await rows(deadline);
    found[name] = filter.select(read, words);
    share = Math.min(share, read.share ?? 1);
  }
  return { found, share };
}

function totals(found, share) {
  const matches = count(Object.values(found).reduce((sum, rows) => sum + rows.length, 0), "match", "matches");
  if (filter.any) return share < 1 ? `${matches} in the newest ${Math.floor(share * 100)}%, still searching…` : matches;
  const messages = memory.threads.reduce((sum, thread) => sum + thread.messages.length, 0);
  const facts = memory.facts.filter((fact) => stateOf(fact) === "current").length;
  return present([count(facts, "fact"), count(memory.threads.length, "conversation"), count(messages, "message"),
    !isLive && `as of ${moment(memory.now)}`]).join(" · ");
}

function drawTabs(current, found) {
  const tabs = Object.entries(TABS).map(([view, { label }]) => [view, link({ view }, label, badge(found[view] && number(found[view].length)))]);
  if (isLive) tabs.splice(1, 0, ["chat", Object.assign(link({ view: "chat" }, "Chat"), { className: "narrow" })]);
  redraw($("#tabs"), tabs.map(([view, tab]) => Object.assign(tab, { ariaCurrent: view === current })));
}

/** Returns the row that the place points at, if it is drawn. `isUpdate` says that the user has not asked for this. */
async function show(isUpdate = false) {
  const here = place(), drawing = isUpdate ? drawings : ++drawings;
  filter = new Filter(here.q);
  const { found, share } = await search();
  // A search that names no tab shows the first that has a match.
  const name = here.view ?? Object.keys(found).find((tab) => found[tab].length) ?? "facts";
  const { view, target } = name === "why" ? { view: whyView } : Object.hasOwn(TABS, name) ? TABS[name] : TABS.facts;
  const nodes = await view({ ...here, view: name }, found[name]);
  if (drawing !== drawings) return null;
  const mark = focusMark();
  document.body.dataset.view = name;
  $("#totals").textContent = totals(found, share);
  if (share < 1) setTimeout(() => drawing === drawings && show(true));
  drawTabs(name, found);
  const back = history.state?.jumped && element("div", { id: "back" }, button("← Back", () => history.back(), "link"));
  const drawn = element("div", "", back, nodes), id = `${target}-${here.at}`;
  drawn.querySelector(`#${CSS.escape(id)}`)?.classList.add("target");
  if (!isUpdate) $("#view").replaceChildren(...drawn.children);
  else if (!isEditing()) redraw($("#view"), [...drawn.children]);
  if (document.activeElement === document.body) restoreFocus(mark);
  return document.getElementById(id);
}

async function arrive(event) {
  const left = history.state?.left;
  if (!history.state) history.replaceState({ jumped: Boolean(event && place().at) }, "");
  $("#filter").value = place().q ?? "";
  tell();
  const row = await show();
  if (place().view === "chat") $("#said").scrollTop = $("#said").scrollHeight;
  if (left && restoreFocus(left.focus)) return scrollTo(0, left.top);
  scrollTo(0, 0);
  row?.scrollIntoView({ block: "center" });
  if (row || (event && !document.activeElement.closest("#tabs, #states, #pager-above"))) (row ?? $("#view")).focus({ preventScroll: true });
}

function onSearch() {
  const here = place();
  const tab = Object.hasOwn(TABS, here.view) && TABS[here.view].rows && here.view;
  history.replaceState({}, "", address({ view: tab, q: $("#filter").value }));
  return show();
}

async function start() {
  history.scrollRestoration = "manual";
  addEventListener("unhandledrejection", (event) => {
    event.preventDefault();
    tell(badge("Error", "bad"), element("span", "text", event.reason.message));
  });
  memory = await loadMemory();
  document.title = `${memory.agent} · mempage`;
  $("h1").textContent = `Memory of ${memory.agent}`;
  $("#filter").oninput = onSearch;
  addEventListener("hashchange", arrive);
  addEventListener("click", ({ target }) => {
    if (target.closest("a[href]")) history.replaceState({ ...history.state, left: { focus: focusMark(), top: scrollY } }, "");
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, textarea")) return;
    event.preventDefault();
    $("#filter").select();
  });
  if (isLive) await goLive();
  await arrive();
}

start();
