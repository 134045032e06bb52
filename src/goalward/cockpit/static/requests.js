// Goalward viewer: where a person approves, denies, answers or cancels.
"use strict";

function waitingView(trace) {
  return withSubRuns(trace)
    .filter((one) => isOpen(one.status))
    .flatMap((one) =>
      one.requests.filter((asked) => !asked.answer).map((asked) => requestCard(one, asked, one !== trace)),
    );
}

function requestCard(trace, { request, at }, nested) {
  const title = request.kind === "approval" ? "Approval needed" : "Answer needed";
  return h(
    "section.card.request",
    { key: `${trace.run} ${request.id} ${at}`, keep: true, "aria-label": title, "data-state": "waiting" },
    h("h2", null, title, h("code", null, request.name), nested && h("span.hint", null, `in the sub-run ${trace.run}`)),
    h("p.prose.asking", null, request.text),
    request.deadline && h("p.hint", null, "No answer by ", when(request.deadline), " counts as a denial."),
    source.live && requestForm(trace.run, request),
  );
}

function requestForm(id, request) {
  const answer = request.kind === "question" ? schemaForm(request.answer_schema ?? {}) : null;
  const [by, note] = [h("input", { maxlength: 200 }), h("input", { maxlength: 2000 })];
  const send = (verb) =>
    submitting(form, async () => {
      const said = verb === "answer" ? { value: answer.read() } : { note: note.value.trim() || null };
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
      h("span.hint", null, "A denial ends the run."),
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
