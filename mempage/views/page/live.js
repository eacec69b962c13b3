// What only the live page does: change memory, chat, and follow changes that are made elsewhere.

const POLL_MS = 2000;
const CHAT_ROWS = 60;

const isEditing = () => Boolean($("#view form"));

async function refresh() {
  memory = await loadMemory();
  await Promise.all([show(true), showChat()]);
}

/** The server says what it did, and which fact to look at. */
async function act(action, fields) {
  const { said, fact } = await request(action, fields);
  $("#view form")?.remove();
  await refresh();
  const undo = action === "forget" && button("Undo", () => act("restore", fields));
  tell(element("span", "text", said), undo);
  (undo || document.getElementById(`fact-${fact}`) || (document.activeElement === document.body ? $("#view") : null))?.focus();
}

function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

/** Opens an editor within a card. */
function edit(id, value, ariaLabel, save, hasLines = false) {
  const holder = document.getElementById(id), opener = document.activeElement;
  const field = element("textarea", { value, ariaLabel, rows: hasLines ? 8 : 2, required: !hasLines, onkeydown: hasLines ? null : submitOnEnter });
  const close = () => {
    form.remove();
    opener.focus();
    show(true);
  };
  const form = element("form", {
    onkeydown: (event) => {
      if (event.key === "Escape") close();
    },
    onsubmit: async (event) => {
      event.preventDefault();
      await save(field.value);
    },
  }, field, element("div", "actions", element("button", "primary", "Save"), button("Cancel", close)));
  holder.append(form);
  field.focus();
}

const bubble = (role, text, id = "", ...more) => element("div", { id, className: `bubble ${role}` }, element("div", "text", text), more);

async function showChat() {
  const thread = memory.threadNamed.get("main")?.messages ?? [], log = $("#said"), mark = focusMark();
  const recent = await thread.slice(Math.max(thread.length - CHAT_ROWS, 0), thread.length);
  if ($("#chat button").disabled) return;
  const spoken = recent.filter(({ role, text }) => text && (role === "user" || role === "assistant")), newest = log.lastChild?.id;
  redraw(log, spoken.map((message) => message.mark === "forgotten"
    ? bubble(`${message.role} muted`, "Forgotten.")
    : bubble(message.role, message.kept ?? message.text, `said-${message.row}`, whyLink(message))));
  if (!spoken.length) log.append(note("What you say here is remembered, like what you say in any connected app."));
  if (log.lastChild.id !== newest) log.scrollTop = log.scrollHeight;
  if (mark?.[0].startsWith("said-")) restoreFocus(mark);
}

async function send(event) {
  event.preventDefault();
  const field = $("#chat textarea"), sender = $("#chat button"), text = field.value;
  if (sender.disabled || !text.trim()) return;
  $("#said").append(bubble("user", text), bubble("assistant muted", "Thinking…"));
  $("#said").scrollTop = $("#said").scrollHeight;
  field.value = "";
  field.focus();
  sender.disabled = true;
  try {
    await request("chat", { text });
  } catch (error) {
    field.value ||= text;
    throw error;
  } finally {
    sender.disabled = false;
    await refresh();
  }
}

async function follow() {
  // A server that has stopped is reported when the user next needs it.
  const stamp = document.hidden || isEditing() ? null : await request("stamp").catch(() => null);
  try {
    if (stamp && stamp !== memory.stamp) await refresh();
  } finally {
    setTimeout(follow, POLL_MS);
  }
}

async function goLive() {
  $("#chat").hidden = false;
  $("#chat form").onsubmit = send;
  $("#chat textarea").onkeydown = submitOnEnter;
  await showChat();
  setTimeout(follow, POLL_MS);
}
