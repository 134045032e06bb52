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
  return madeFrom(
    agents.map(({ name }) => name),
    keptForm("open", open, h("div.in-a-row", null, controls)),
  );
}

const LIST_AGAIN_MS = 1500;
const LATEST_IN_A_TURN = 40;
const openTurn = (turns) => turns.find(({ trace }) => trace && isOpen(trace.status));

// Each turn is drawn from its run's trace, which is read again only if it can have changed: that of the first turn
// that is open, or of the last one, which can be retried.
async function loadChat({ agent, id, tenant }, before) {
  const open = before && openTurn(before.turns);
  const listed = before?.listed;
  const isListFresh = open && listed.sent === sentMessages && performance.now() - listed.at < LIST_AGAIN_MS;
  const now = { sent: sentMessages, at: performance.now() };
  const runs = isListFresh ? before.runs : await source.turns(agent, id, tenant);
  const read = async (run) => {
    const known = before?.turns.find((turn) => turn.run === run && turn.trace);
    if (known && run !== (open?.run ?? before.runs.at(-1))) return known;
    try {
      return { run, ...(await source.run(run)) };
    } catch (error) {
      if (error.status !== 404 && error.status !== 409) throw error;
      return { run, refusal: error.message };
    }
  };
  const wanted = Math.max(0, runs.length - TURNS_PER_PAGE * (view.pages.get(`${agent}/${id}`) ?? 1));
  let first = Math.min(wanted, before ? before.runs.length - before.turns.length : wanted);
  const turns = await Promise.all(runs.slice(first).map(read));
  // However many messages wait, the turn that they wait for is shown.
  while (first > 0 && turns[0].trace?.execution === "") {
    const earlier = runs.slice(Math.max(0, first - TURNS_PER_PAGE), first);
    turns.unshift(...(await Promise.all(earlier.map(read))));
    first -= earlier.length;
  }
  return { runs, turns, listed: isListFresh ? listed : now, isFirst: !before };
}

const chatScreen = {
  ignoresTenant: true, // The tenant in its address is the conversation's own.
  load: loadChat,
  pause: ({ turns }) => (openTurn(turns)?.trace.status === "running" ? 200 : 1500),
  title: () => "Conversation",
  draw(chat, { agent, id, tenant }, refusal) {
    const earlier = () => {
      view.pages.set(`${agent}/${id}`, Math.floor(chat.turns.length / TURNS_PER_PAGE) + 1);
      view.refresh();
    };
    const hidden = chat ? chat.runs.length - chat.turns.length : 0;
    const served = page.agents?.find(({ name }) => name === agent);
    const open = chat && openTurn(chat.turns)?.trace;
    const more =
      hidden > 0 && h("li.more", null, button("button.quiet", `Show earlier (${count(hidden, "turn")})`, earlier));
    return h(
      "div.screen.chat",
      { key: addressOfChat({ agent, id, tenant }) },
      h("h1", null, id, h("span.hint", null, ` with ${agent}`, tenant && `, for ${tenant}`)),
      insteadOf(chat?.turns, refusal, "Nothing has been said yet.") ??
        h(
          "ol.turns",
          null,
          more,
          chat.turns.map((turn) => turnView(turn, turn.run === chat.runs.at(-1), turn.trace !== open)),
        ),
      page.agents &&
        !served &&
        !refusal &&
        h(
          "p.hint",
          null,
          `You cannot write here, since this cockpit was not given an agent “${agent}”. It has: ${page.agents.map(({ name }) => name).join(", ") || "none"}.`,
        ),
      served && !refusal && may("operate") && composer(served, id, tenant, open?.execution && open),
    );
  },
  drawn(chat) {
    if (!chat?.isFirst) return;
    chat.isFirst = false;
    const card = document.querySelector(".request");
    if (card) card.scrollIntoView({ block: card.offsetHeight > innerHeight * 0.7 ? "start" : "center" });
    else scrollTo(0, document.documentElement.scrollHeight);
  },
  // It follows the end while the reader is there, but never moves a card that waits for a click.
  followsEnd: (chat) => !chat?.turns.some(({ trace }) => trace?.status === "waiting"),
};

function turnView({ run, refusal, ...shown }, isLast, isBehind) {
  if (refusal) return h("li.turn", { key: run }, h("p.hint", null, refusal));
  const { trace, activities } = shown;
  const mine = h("div.bubble.mine", null, saidView(`${run}/input`, trace.input));
  if (!trace.execution && isBehind)
    return h("li.turn", { key: run }, mine, h("p.hint.queued", null, "Waits for the turn before it"));
  const bubble = (selector, key, text, note) =>
    h(selector, { key }, note && h("div.label", null, note), longText(`${run}/${key}`, "p.prose", text));
  const isReply = (call) => call.purpose === "chat" && call.text && !call.error;
  const calls = stepsAndItems(trace)
    .filter((step) => !step.discarded)
    .flatMap((step) => callTree(step.calls))
    .filter(({ call }) => call.type === "tool_called" || isReply(call));
  const happened = inOrder(calls, trace.steering ?? []);
  const hidden = Math.max(0, happened.length - LATEST_IN_A_TURN * (view.pages.get(`${run}/said`) ?? 1));
  const showEarlier = () => {
    view.pages.set(`${run}/said`, (view.pages.get(`${run}/said`) ?? 1) * 4);
    view.redraw();
  };
  const said = (one) => {
    const { call } = one;
    const key = `${call.type}/${call.ref}/${call.at}/${call.id}`;
    if (call.type === "steered")
      return bubble("div.bubble.mine", key, call.text, call.dropped ? `Steering: ${call.dropped}` : "Steering");
    return call.type === "tool_called"
      ? h("ol.calls", { key }, callEntry(run, one))
      : bubble("div.bubble", key, call.text);
  };
  // Whatever comes after the first card goes below the cards, so that it cannot move them.
  const cards = requestCards(shown);
  const isEarlier = ({ call }) => !cards || secondsBetween(call.at, firstCardAt(trace)) > 0;
  const reply = textOf(trace.result);
  const isNews = trace.result != null && reply !== calls.findLast(({ call }) => isReply(call))?.call.text;
  return h(
    "li.turn",
    { key: run },
    mine,
    hidden > 0 && button("button.quiet", `Show earlier (${hidden.toLocaleString("en")} hidden)`, showEarlier),
    happened.slice(hidden).filter(isEarlier).map(said),
    cards,
    happened.slice(hidden).map((one) => !isEarlier(one) && said(one)),
    trace.unread_steering?.map((text, index) =>
      bubble("div.bubble.mine", `unread/${index}`, text, "Steering, not read yet"),
    ),
    activities
      .filter((one) => one.text && one.run === run)
      .map((one) => bubble("div.bubble.writing", one.id, one.text)),
    isNews && (reply == null ? valueView(`${run}/result`, trace.result) : bubble("div.bubble", "result", reply)),
    notices(shown),
    trace.reason && turnTrouble(trace, isLast),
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

// Why a turn has no answer, and what to do about it.
function turnTrouble(trace, isLast) {
  const retry = [h("a", { href: addressOf(trace.run) }, "retry it on its page"), ", or "];
  const next = isLast && may("operate") && h("p.hint", null, "You can ", retry, "send another message.");
  return h("div.card.outcome", { "data-state": trace.status }, causeView(trace, `${trace.run}/result`), next);
}
