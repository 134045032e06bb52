// Goalward viewer: the cards on which a person approves, denies, answers or sends a message.
"use strict";

// A card that this page has shown stays in its place and keeps its size, and new ones come after it. Otherwise a second
// click could land on another payment. For the same reason a new card takes no click in its first moment.
const ARMING_MS = 600;
// The name of an approval for changing a fact. It cannot be edited.
const MEMORY = "ctx.memory";
const REFUSED = { approve: "approval", deny: "denial", answer: "answer", send: "message" };

// By run on show, and then by request: what this page knows of it beside the trace.
const shownRequests = new Map();

function requestCards({ trace: shown, later_messages: later = [] }) {
  const unread = later.length + (shown.unread_steering?.length ?? 0);
  const all = new Map(
    withSubRuns(shown).flatMap((trace) =>
      trace.requests.map((asked) => [`${trace.run} ${asked.request.id} ${asked.at}`, { trace, asked }]),
    ),
  );
  const cards = shownRequests.get(shown.run) ?? new Map();
  shownRequests.set(shown.run, cards);
  for (const [key, { trace, asked }] of all) {
    if (!cards.has(key) && !asked.answer && isOpen(trace.status)) cards.set(key, { at: asked.at });
  }
  const keys = [...cards.keys()].filter((key) => all.has(key));
  const draw = (key) => h("li", { key }, requestCard(key, all.get(key), cards.get(key), shown, unread));
  return keys.length > 0 && h("ul.requests", null, paged(`${shown.run}/requests`, keys, 10, draw));
}

const firstCardAt = (shown) => shownRequests.get(shown.run).values().next().value.at;

function requestCard(key, { trace, asked }, card, shown, unread) {
  const { request, subject } = asked;
  card.arming ??= setTimeout(() => {
    card.isArmed = true;
    view.redraw();
  }, ARMING_MS);
  const answer = asked.answer ?? card.answer;
  const isWaiting = !answer && isOpen(trace.status);
  const { state, news } = newsOf(trace, asked, answer, card);
  const title =
    { approval: "Approval needed", question: "Answer needed" }[request.kind] ?? `Waiting for ${request.message}`;
  const heading = isWaiting ? title : answer ? capital(answer.verdict) : "No longer open";
  const form = () => (request.message ? messageForm(trace.run, asked, card) : requestForm(trace.run, asked, card));
  return h(
    "section.card.request",
    { "aria-label": title, "data-state": state },
    h(
      "h2",
      null,
      heading,
      h("code", null, request.item ? `${request.name}, item ${request.item}` : request.name),
      trace !== shown && h("a.hint", { href: addressOf(trace.run) }, `in the sub-run ${trace.run}`),
    ),
    subject ? approvalView(key, asked, shown) : h("p.prose.asking", null, request.text),
    request.deadline && deadlineOf(trace, request),
    request.message && h("pre", null, sendCommand(trace.run, request)),
    may(request.message ? "operate" : "approve")
      ? h("fieldset.answering", { disabled: !isWaiting || !card.isArmed }, form())
      : page.me && isWaiting && h("p.hint", null, `With the role “${page.me.role}”, you cannot answer this.`),
    h(
      "p.verdict.prose",
      { role: "status" },
      news || (unread > 0 && `Read first: ${count(unread, "later message")} below.`),
    ),
  );
}

// What has become of a request, and of this page's own try to answer it.
function newsOf(trace, asked, answer, card) {
  if (!answer && isOpen(trace.status)) {
    const dropped = trace.messages?.findLast(({ id }) => id && id === card.sentAs)?.dropped;
    const news = dropped ? `The message was dropped: ${dropped}` : "Sent. The run has not taken it yet.";
    return { state: "waiting", news: card.sentAs && news };
  }
  const taken = isGranted(answer) && asked.request.message && messageFor(trace, asked);
  const isLost = card.tried && !(asked.request.message ? isOwnMessage(trace, taken, card) : isOwnAnswer(answer, card));
  const yours = isLost && `Your ${REFUSED[card.tried.verb]} was not ${card.sentAs ? "taken" : "recorded"}. `;
  if (!answer)
    return {
      state: isLost ? "failed" : "interrupted",
      news: [yours, `The run ended as ${trace.status} with no answer.`],
    };
  const given = answerTo(trace, asked.request, answer);
  const said = [
    verdictOf(asked.request, answer),
    " at ",
    when(answer.at),
    taken ? `: ${taken.preview}` : given ? `: ${clip(textOf(given.data) ?? asText(given.data), 300)}` : ".",
    answer.edit && ` Changed: ${clip(asText(answer.edit), 300)}.`,
    answer.note && ` Note: ${answer.note}`,
  ];
  return { state: isGranted(answer) && !isLost ? "completed" : "failed", news: [yours, said] };
}

// The message that ended a wait: the first of its class that came while it was open.
function messageFor(trace, { request, at }) {
  return trace.messages.find(
    (one) => one.message === request.message && !one.dropped && secondsBetween(at, one.at) >= 0,
  );
}

// Every tab gives its message the same id, so another value under that id was dropped as a repeat.
function isOwnMessage(trace, taken, { tried, mayHaveArrived }) {
  const isAlone = trace.messages.findLast(({ id }) => id === tried.message_id)?.preview === taken?.preview;
  return mayHaveArrived && taken?.id === tried.message_id && isAlone;
}

// After a lost reply, the recorded answer is this page's own only if it says the same.
function isOwnAnswer(answer, { answer: confirmed, tried, mayHaveArrived }) {
  const verdict = { approve: "approved", deny: "denied", answer: "answered" }[tried.verb];
  const saysSame = (name) => sameJson(tried[name] ?? null, answer[name] ?? null);
  const isSame = () => answer?.verdict === verdict && ["edit", "note"].every(saysSame) && (!tried.by || saysSame("by"));
  return confirmed || (mayHaveArrived && isSame());
}

const isGranted = (answer) => answer?.verdict === "approved" || answer?.verdict === "answered";

function verdictOf(request, answer) {
  const verdict = isGranted(answer) && request.message ? `took the ${request.message}` : answer.verdict;
  return capital(verdict) + (answer.by ? ` by ${answer.by}` : "");
}

function deadlineOf(trace, request) {
  const otherwise = trace.domain?.actions.find(({ name }) => name === request.name)?.outputs[1];
  if (request.kind === "approval" || !(request.message || otherwise))
    return h("p.hint", null, "No answer by ", when(request.deadline), " counts as a denial.");
  const then = otherwise ? `the run goes on with ${otherwise}` : "the step fails";
  return h("p.hint", null, "Until ", when(request.deadline), `. After that, ${then}.`);
}

function sendCommand(run, { message, answer_schema }) {
  const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);
  const fields = Object.keys(answer_schema?.properties ?? {}).map((name) => `${JSON.stringify(name)}: …`);
  return ["goalward", "send", run, message, `{${fields.join(", ")}}`].map(quoted).join(" ");
}

// Sends a card's answer, and notes the try for as long as the card is shown.
async function sendFrom(card, verb, body) {
  try {
    const reply = await source.send(`run/${verb}`, body);
    Object.assign(card, { mayHaveArrived: true }, verb === "send" ? { sentAs: body.message_id } : { answer: reply });
  } catch (error) {
    card.mayHaveArrived ||= !(error.status < 500) || error.message.includes("may still take effect");
    throw error;
  } finally {
    card.tried = { verb, ...body };
    view.refresh();
  }
}

function messageForm(id, { request, at }, card) {
  const message = schemaForm(request.answer_schema ?? {});
  const send = async () => {
    // The id names this wait, so that a double click cannot end a later one too.
    const sent = { type: request.message, value: message.read(), message_id: `cockpit-${request.id}-${at}` };
    await sendFrom(card, "send", { id, request: request.id, ...sent });
  };
  return keptForm(
    "message",
    (form) => submitting(form, send),
    message.node,
    h("div.buttons", null, h("button.primary", { type: "submit" }, `Send ${request.message}`)),
    problemLine(),
  );
}

function requestForm(id, { request, subject }, card) {
  const answer = request.kind === "question" ? schemaForm(request.answer_schema ?? {}) : null;
  const editor = request.tool_call && request.name !== MEMORY && subject && argumentEditor(subject, () => approve);
  const [by, note] = [h("input", { maxlength: 200 }), h("input", { maxlength: 2000 })];
  const send = (verb) => {
    const work = async () => {
      const said = verb === "answer" ? { value: answer.read() } : { note: note.value.trim() || null };
      if (verb === "approve" && editor) said.edit = editor.read();
      await sendFrom(card, verb, { id, request: request.id, by: by.value.trim() || null, ...said });
      byId("main").focus({ preventScroll: true });
      view.redraw();
    };
    submitting(form, work, () => answer ?? editor);
  };
  const approve = button("button.primary", "Approve", () => send("approve"));
  const form = keptForm(
    "request",
    () => answer && send("answer"), // Enter in a field may send an answer, but never approves.
    answer?.node,
    editor?.node,
    h(
      "div.pair",
      null,
      !page.me.name && labelled("Your name", { optional: true }, by),
      labelled(answer ? "Note, if you deny" : "Note", { optional: true }, note),
    ),
    h(
      "div.buttons",
      null,
      answer ? h("button.primary", { type: "submit" }, "Send answer") : approve,
      button("button.danger", "Deny", () => send("deny")),
      h(
        "span.hint",
        null,
        request.on_denial ? "The model is told of a denial, and your note." : "A denial ends the run.",
      ),
    ),
    problemLine(),
  );
  form.dataset.ifSlow = "No worker has taken this answer yet. If none does within 20 seconds, it is not sent.";
  return form;
}

// A form with a tool call's arguments, on request. `read` gives only those that the approver has changed.
function argumentEditor({ parameters, fixed = [], values: [{ data }] }, approveButton) {
  const holder = h("div.fields.editor");
  const editable = (fields) => Object.fromEntries(Object.entries(fields).filter(([name]) => !fixed.includes(name)));
  const schema = fixed.length ? { ...parameters, properties: editable(parameters.properties) } : parameters;
  if (fixed.length && !isNested(schema.properties)) return null;
  const hint = [
    "The model is told what you change.",
    fixed.length > 0 && ` Another ${fixed.join(" or ")} would be another call, so deny this one instead.`,
  ];
  let [form, asked] = [null, null];
  const openOrClose = () => {
    form = form ? null : schemaForm(schema, fixed.length ? editable(data) : data);
    asked = form?.peek();
    holder.replaceChildren(...nodes([form && [h("p.hint", null, hint), form.node]]));
    switcher.textContent = form ? "Discard the changes" : "Edit the arguments";
    approveButton().textContent = form ? "Approve with these changes" : "Approve";
  };
  const switcher = button("button.link", "Edit the arguments", () => {
    openOrClose();
    saveDraft(switcher.form);
  });
  withShape(holder, "editing", () => Boolean(form), openOrClose);
  function read() {
    if (!form) return null;
    const edited = form.read();
    if (!isObject(edited)) throw new Error("The arguments must be a JSON object.");
    const changed = Object.keys({ ...asked, ...edited }).filter((name) => !sameJson(asked[name], edited[name]));
    const valueOf = (name) => (Object.hasOwn(edited, name) ? edited[name] : defaultOf(name));
    return changed.length ? Object.fromEntries(changed.map((name) => [name, valueOf(name)])) : null;
  }
  function defaultOf(name) {
    const value = resolve(parameters, parameters.properties?.[name]).default;
    if (value === undefined) throw new Error(`The argument "${name}" cannot be removed. Give it a value.`);
    return value;
  }
  return { node: [switcher, holder], read, locate: (path) => form?.locate(path) };
}
