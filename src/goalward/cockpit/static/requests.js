// Goalward viewer: where a person approves, denies, answers, sends a message or cancels.
"use strict";

function waitingView(trace) {
  return withSubRuns(trace)
    .filter((one) => isOpen(one.status))
    .flatMap((one) =>
      one.requests.filter((asked) => !asked.answer).map((asked) => requestCard(one, asked, one !== trace)),
    );
}

function requestCard(trace, { request, at }, nested) {
  const title = { approval: "Approval needed", question: "Answer needed" }[request.kind] ?? `Waiting for ${request.message}`;
  return h(
    "section.card.request",
    { key: `${trace.run} ${request.id} ${at}`, keep: true, "aria-label": title, "data-state": "waiting" },
    h("h2", null, title, h("code", null, request.name), nested && h("span.hint", null, `in the sub-run ${trace.run}`)),
    h("p.prose.asking", null, request.text),
    request.deadline && deadlineOf(trace, request),
    request.message && h("pre", null, sendCommand(trace.run, request)),
    source.live && (request.message ? messageForm(trace.run, request, at) : requestForm(trace.run, request)),
  );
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

function messageForm(id, request, at) {
  const message = schemaForm(request.answer_schema ?? {});
  const submit = (event) => {
    event.preventDefault();
    submitting(form, async () => {
      // The id names this wait, so that a double click cannot end a later one too.
      const sent = { type: request.message, value: message.read(), message_id: `cockpit-${request.id}-${at}` };
      await source.send("send", { id, ...sent });
      refreshAll();
    });
  };
  const form = h(
    "form.fields",
    { novalidate: true, on: { submit } },
    message.node,
    h("p.problem", { role: "alert" }),
    h("div.buttons", null, h("button.primary", { type: "submit" }, `Send ${request.message}`)),
  );
  return form;
}

function requestForm(id, request) {
  const answer = request.kind === "question" ? schemaForm(request.answer_schema ?? {}) : null;
  const description = 'New values for some of the arguments, such as {"amount": 100}. The model is told.';
  const edit = request.tool_call && jsonField("Changes, if you approve", { optional: true, description }, null);
  const [by, note] = [h("input", { maxlength: 200 }), h("input", { maxlength: 2000 })];
  const send = (verb) =>
    submitting(form, async () => {
      const said = verb === "answer" ? { value: answer.read() } : { note: note.value.trim() || null };
      if (verb === "approve" && edit) said.edit = edit.read();
      await source.send(verb, { id, request: request.id, by: by.value.trim() || null, ...said });
      byId("main").focus({ preventScroll: true });
      refreshAll();
    });
  // Enter in a field may send an answer, but never approves.
  const submit = (event) => {
    event.preventDefault();
    if (answer) send("answer");
  };
  const form = h(
    "form.fields",
    { novalidate: true, on: { submit } },
    answer?.node,
    edit?.node,
    h(
      "div.pair",
      null,
      labelled("Your name", { optional: true }, by),
      labelled(answer ? "Note, if you deny" : "Note", { optional: true }, note),
    ),
    h("p.problem", { role: "alert" }),
    h(
      "div.buttons",
      null,
      answer
        ? h("button.primary", { type: "submit" }, "Send answer")
        : h("button.primary", { type: "button", on: { click: () => send("approve") } }, "Approve"),
      h("button.danger", { type: "button", on: { click: () => send("deny") } }, "Deny"),
      h("span.hint", null, request.on_denial ? "The model is told of a denial, and your note." : "A denial ends the run."),
    ),
  );
  return form;
}

function cancelForm(id) {
  const submit = (event) => {
    event.preventDefault();
    if (!confirm("Cancel this run? Side effects that have an undo are undone first.")) return;
    submitting(form, async () => {
      await source.send("cancel", { id });
      button.textContent = "Cancelling…";
      refreshAll();
    });
  };
  const button = h("button.danger", { type: "submit" }, "Cancel run");
  const form = h("form.buttons", { key: id, keep: true, on: { submit } }, button, h("p.problem", { role: "alert" }));
  return form;
}
