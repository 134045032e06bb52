// Goalward viewer: the list of conversations, and one of them as a chat.
"use strict";

const CHATS_PER_PAGE = 50;
const TURNS_PER_PAGE = 10;

const conversationsScreen = {
  load: ({ older }) => source.conversations({ before: older, limit: CHATS_PER_PAGE + 1 }),
  pause: () => 5000,
  title: () => "Conversations",
  draw(found, wanted, refusal) {
    const shown = source.live ? found?.slice(0, CHATS_PER_PAGE) : found;
    const chatRow = ({ agent, id, tenant, turns, last_turn_at }) => {
      const length = h("span.badge", { "data-state": "unused" }, count(turns, "turn"));
      const [link, whose] = [addressOfChat({ agent, id, tenant }), tenant ? `${agent}, for ${tenant}` : agent];
      return row(link, length, link, id, h("p.hint", null, whose), when(last_turn_at));
    };
    return screen(
      "Conversations",
      may("operate") && page.agents?.length > 0 && openChatForm(page.agents),
      insteadOf(found, refusal, "No conversations yet.") ?? h("ol.card.rows", null, shown.map(chatRow)),
      pager(wanted, found?.length > shown?.length && shown.at(-1).last_turn_at),
    );
  },
};

function openChatForm(agents) {
  const agent = h(
    "select",
    null,
    agents.map(({ name }) => h("option", null, name)),
  );
  const id = h("input", { placeholder: "A new one" });
  const tenant = tenantChooser();
  const open = () => {
    location.hash = addressOfChat({ agent: agent.value, id: id.value.trim() || randomId(), tenant: tenant.read() });
  };
  const controls = [
    labelled("Agent", {}, agent),
    tenant.node,
    labelled("Conversation id", {}, id),
    h("button.primary", { type: "submit" }, "Open"),
  ];
  return keptForm(agents.map(({ name }) => name).join(), open, h("div.in-a-row", null, controls));
}

// By run, what was typed here for a turn that has not begun, and so has no input in its trace yet.
const queuedInputs = new Map();

// Each turn is drawn from its run's trace. One that has ended is read once, but for the last, which can be retried.
const chatScreen = {
  async load({ agent, id, tenant }, before) {
    const isBusy = before?.turns.some(({ trace }) => trace?.status === "running") && before.sent === queuedInputs.size;
    const runs = isBusy ? before.runs : await source.turns(agent, id, tenant);
    const ended = (before?.turns ?? []).filter(
      ({ run, trace }) => trace && !isOpen(trace.status) && run !== before.runs.at(-1),
    );
    const read = async (run) => {
      try {
        return ended.find((turn) => turn.run === run) ?? { run, ...(await source.run(run)) };
      } catch (error) {
        if (error.status !== 404 && error.status !== 409) throw error;
        return { run, refusal: error.message };
      }
    };
    const wanted = Math.max(0, runs.length - TURNS_PER_PAGE * (view.pages.get(`${agent}/${id}`) ?? 1));
    const shown = runs.slice(Math.min(wanted, before ? before.runs.length - before.turns.length : wanted));
    return { runs, sent: queuedInputs.size, turns: await Promise.all(shown.map(read)) };
  },
  pause: ({ turns }) => (turns.some(({ trace }) => trace?.status === "running") ? 200 : 1500),
  title: () => "Conversation",
  draw(chat, { agent, id, tenant }, refusal) {
    const earlier = () => {
      view.pages.set(`${agent}/${id}`, Math.floor(chat.turns.length / TURNS_PER_PAGE) + 1);
      view.refresh();
    };
    const hidden = chat ? chat.runs.length - chat.turns.length : 0;
    const served = page.agents?.find(({ name }) => name === agent);
    const more =
      hidden > 0 && h("li.more", null, button("button.quiet", `Show earlier (${count(hidden, "turn")})`, earlier));
    return h(
      "div.screen.chat",
      { key: addressOfChat({ agent, id, tenant }) },
      h("h1", null, id, h("span.hint", null, ` with ${agent}`, tenant && `, for ${tenant}`)),
      insteadOf(chat?.turns, refusal, "Nothing has been said yet.") ??
        h("ol.turns", null, more, chat.turns.map(turnView)),
      served && !refusal && may("operate") && composer(served, id, tenant),
    );
  },
  // It follows the end while the reader is there, but never moves a card that waits for a click.
  followsEnd: (chat) => !chat?.turns.some(({ trace }) => trace?.status === "waiting"),
};

function turnView({ run, refusal, ...shown }) {
  if (refusal) return h("li.turn", { key: run }, h("p.hint", null, refusal));
  const { trace, activities } = shown;
  const input = trace.execution ? trace.input : queuedInputs.get(run);
  const bubble = (selector, key, text) => h(selector, { key }, longText(`${run}/${key}`, "p.prose", text));
  const calls = stepsAndItems(trace)
    .filter((step) => !step.discarded)
    .flatMap((step) => step.calls);
  const isReply = (call) => call.purpose === "chat" && call.text && !call.error;
  const said = (call, index) =>
    call.type === "tool_called"
      ? h("ol.calls", { key: index }, callEntry(run, call))
      : isReply(call) && bubble("div.bubble", index, call.text);
  // Whatever comes after the first card goes below the cards, so that it cannot move them.
  const cards = requestCards(trace);
  const isEarlier = (call) => !cards || secondsBetween(call.at, firstCardAt(trace)) > 0;
  const reply = replyOf(trace.result);
  const isNews = trace.result != null && reply !== calls.findLast(isReply)?.text;
  return h(
    "li.turn",
    { key: run },
    h(
      "div.bubble.mine",
      null,
      longText(`${run}/input`, "p.prose", gist(input) || "…"),
      attachmentViews(`${run}/input`, input),
    ),
    calls.map((call, index) => isEarlier(call) && said(call, index)),
    cards,
    calls.map((call, index) => !isEarlier(call) && said(call, index)),
    activities
      .filter((one) => one.text && one.run === run)
      .map((one) => bubble("div.bubble.writing", one.id, one.text)),
    isNews && (reply == null ? valueView(`${run}/result`, trace.result) : bubble("div.bubble", "result", reply)),
    notices(shown),
    trace.reason && h("p.error.prose", null, trace.reason),
    h(
      "p.turn-facts.hint",
      null,
      trace.status !== "completed" && badge(trace.status),
      when(trace.started_at),
      h("span", null, dollars(trace.usage.cost_usd)),
      h("a", { href: addressOf(run) }, "Open this turn’s run"),
    ),
  );
}

// A goal's message as a reply: its "text", or its one field if that is text.
function replyOf(result) {
  const fields = isObject(result) ? result : { text: result };
  const text = fields.text ?? (Object.keys(fields).length === 1 ? Object.values(fields)[0] : null);
  return typeof text === "string" ? text : null;
}

function composer(agent, conversation, tenant) {
  const holder = h("div.fields");
  let input;
  const clear = () => {
    input = messageBox(agent.input_schema);
    holder.replaceChildren(...nodes([input.node]));
  };
  const post = async (said) => {
    const asked = { agent: agent.name, conversation, tenant, input: said };
    const { id } = await sendOnce(asked, (id) => source.send("conversation/send", { ...asked, message_id: id }));
    queuedInputs.set(id, said);
    view.refresh();
  };
  // A message leaves the box at once, since the next may be typed while it is on its way. They are sent in order.
  const unsent = [];
  const postUnsent = async () => {
    try {
      for (; unsent.length; unsent.shift()) await post(unsent[0].said);
    } catch (error) {
      input.putBack(unsent.splice(0).map(({ text }) => text));
      throw error;
    }
  };
  const send = (form) => {
    if (!input.take) return submitting(form, sendForm, () => input);
    if (unsent.length) return input.isEmpty() || unsent.push(input.take());
    return submitting(form, () => {
      unsent.push(input.take());
      return postUnsent();
    });
  };
  // A form cannot be changed while it is being sent, so that clearing it loses nothing.
  const sendForm = async () => {
    const said = input.read();
    holder.inert = true;
    await post(said).finally(() => (holder.inert = false));
    clear();
    holder.querySelector("textarea, input, select")?.focus();
  };
  clear();
  const controls = h("div.in-a-row", null, holder, h("button.primary", { type: "submit" }, "Send"));
  return h(
    "div.card.composer",
    null,
    keptForm("composer", send, controls, problemLine()),
  );
}

// A text box for an input that needs only one text, and else the input's form.
function messageBox(schema) {
  const [name, ...others] = schema.required ?? ["text"];
  if (others.length || schema.properties?.[name]?.type !== "string") return schemaForm(schema);
  const box = h("textarea", { rows: 1, "aria-label": "Message", placeholder: "Message", on: { keydown: sendOnEnter } });
  const isEmpty = () => !box.value.trim();
  const take = () => {
    if (isEmpty()) throw new FieldError(box, "Write a message first.");
    const text = box.value;
    box.value = "";
    box.focus();
    return { text, said: { [name]: text } };
  };
  const putBack = (texts) => (box.value = [...texts, box.value].filter(Boolean).join("\n"));
  return { node: box, isEmpty, take, putBack };
}
