// Goalward viewer: cancelling and retrying a run.
"use strict";

// By execution, what became of this page's request to cancel it: null once it is sent, or why it was refused.
const cancels = new Map();

function cancelButton(trace) {
  if (!may("operate")) return null;
  const isAsked = Boolean(trace.cancel_requested_at) || cancels.get(trace.execution) === null;
  const click = async () => {
    if (!confirm("Cancel this run? Side effects that have an undo are undone first.")) return;
    const refusal = await source.send("run/cancel", { id: trace.run }).then(
      () => null,
      (error) => error.message,
    );
    cancels.set(trace.execution, refusal);
    view.refresh();
  };
  return button("button.danger", isAsked ? "Cancelling…" : "Cancel run", click, { disabled: isAsked });
}

function cancelNotice({ execution, status, cancel_requested_at: askedAt }) {
  const refusal = cancels.get(execution);
  if (status === "cancelled" || !(askedAt || cancels.has(execution))) return null;
  if (!isOpen(status))
    return notice("failed", "The cancel came too late", `The run ended as ${status}, and was not cancelled.`);
  if (refusal && !askedAt) return notice("failed", "The run was not cancelled", refusal);
  const next = "A side effect that is under way finishes first, and then the undos run. Both need a worker.";
  return notice("waiting", "A cancel is pending", next);
}

const LIMITS = {
  properties: {
    budget_usd: {
      type: "number",
      default: null,
      description: "In US dollars, with what the earlier attempts have spent.",
    },
    max_steps: { type: "integer", default: null },
  },
};

const canRetry = (trace) =>
  may("operate") &&
  ["failed", "stuck", "cancelled", "stopped", "blocked"].includes(trace.status) &&
  !trace.parent &&
  trace.run === address().run;

function retryView(trace) {
  if (trace.parent && source.live)
    return h(
      "p.hint",
      null,
      "A sub-run is retried with ",
      h("a", { href: addressOf(trace.parent) }, "the run that started it"),
      ".",
    );
  if (!canRetry(trace)) return null;
  const option = (step) => h("option", { value: step.number }, `Step ${step.number}, ${step.action}`);
  const from = h("select.retry-from", null, h("option", { value: "" }, "Where it stopped"), trace.steps.map(option));
  const limits = objectFields(LIMITS, LIMITS, undefined, 0);
  const notApplied = h("input", { type: "checkbox" });
  const unknown = unknownOutcomes(trace).join(", ");
  const changed = h(
    "select.changed-call",
    null,
    h("option", { value: "" }, "Not settled"),
    h("option", { value: "same" }, "The same effect: use the earlier result"),
    h("option", { value: "new" }, "Another effect: send it too"),
  );
  const send = async () => {
    const how = {
      from_step: Number(from.value) || null,
      not_applied: notApplied.checked,
      changed_call: changed.value || null,
      options: limits.read(true),
    };
    await source.send("run/retry", { id: trace.run, execution: trace.execution, ...how }).finally(view.refresh);
  };
  const doubt = unknown && [
    h(
      "p",
      null,
      `It is not known whether ${unknown} happened. A retry takes no other route, and sends it again only if its key makes that safe.`,
    ),
    h("label", null, notApplied, `Not applied: I have checked that ${unknown} did not happen`),
  ];
  return keptForm(
    trace.execution,
    (form) => submitting(form, send),
    doubt,
    trace.reason?.includes(": changed call: ") && labelled("The changed call is", {}, changed),
    h("div.retry", null, labelled("Retry from", {}, from), h("button.primary", { type: "submit" }, "Retry run")),
    h("p.hint", null, "The steps before that are kept, and side effects that stand are not repeated."),
    h("details", null, h("summary.hint", null, "Raise a limit first"), h("div.pair.fold-body", null, limits.node)),
    problemLine(),
  );
}

// A run that was terminated could not say what it had begun, so any step that was cut off may have had an effect.
function unknownOutcomes({ unsettled, declared, steps }) {
  const cutOff = declared ? [] : steps.filter((step) => step.status === "interrupted").map((step) => step.action);
  return [...new Set([...(unsettled ?? []), ...cutOff])];
}

function retryFromButton(step) {
  return button("button.link", "Retry from this step…", () => {
    const from = document.querySelector(".retry-from");
    from.value = step.number;
    from.focus();
  });
}
