// Goalward viewer: stopping, cancelling and retrying a run.
"use strict";

const ENDINGS = {
  stop: {
    label: "Stop",
    busy: "Stopping…",
    status: "stopped",
    next: "A side effect that is under way finishes first. Nothing is undone, and a retry goes on from there.",
  },
  cancel: {
    label: "Cancel run",
    busy: "Cancelling…",
    status: "cancelled",
    question: "Cancel this run? Side effects that have an undo are undone first.",
    next: "A side effect that is under way finishes first, and then the undos run. Both need a worker.",
  },
};
// By attempt at a run, this page's request to end it: the `verb`, and any `refusal`.
const askedEndings = new Map();
const attemptOf = (trace) => `${trace.run} ${trace.retry_of}`;

function askedEnding(trace) {
  return trace.cancel_requested_at ? { verb: "cancel" } : (askedEndings.get(attemptOf(trace)) ?? {});
}

function endButton(trace, verb) {
  if (!(isLivePage() && may("operate"))) return null;
  const [{ label, busy, question }, asked] = [ENDINGS[verb], askedEnding(trace)];
  const isAsked = asked.verb === verb && !asked.refusal;
  const click = async () => {
    if (question && !confirm(question)) return;
    askedEndings.set(attemptOf(trace), { verb });
    view.redraw();
    await source
      .send(`run/${verb}`, { id: trace.run })
      .catch((error) => askedEndings.set(attemptOf(trace), { verb, refusal: error.message }));
    view.refresh();
  };
  return button(question ? "button.danger" : "button", isAsked ? busy : label, click, { key: verb, disabled: isAsked });
}

function endingNotice(trace) {
  const [{ verb, refusal }, { status }] = [askedEnding(trace), trace];
  if (!verb || status === ENDINGS[verb].status || status === "cancelled") return null;
  const { status: wanted, next } = ENDINGS[verb];
  if (!isOpen(status))
    return notice("failed", `The ${verb} came too late`, `The run ended as ${status}, and was not ${wanted}.`);
  return refusal
    ? notice("failed", `The run was not ${wanted}`, refusal)
    : notice("waiting", `A ${verb} is pending`, next);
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
  isLivePage() &&
  !page.loaded?.has_later_turn &&
  trace.run === address().run;

function retryView({ trace, has_later_turn }) {
  if (has_later_turn)
    return h("p.hint", null, "The conversation has gone on, so this turn cannot be retried. Send a new message.");
  if (trace.parent && isLivePage())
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
  const [unknown, isChanged] = [unknownOutcomes(trace).join(", "), Boolean(changedCallOf(trace))];
  const send = async (changedCall = null) => {
    const how = {
      from_step: Number(from.value) || null,
      not_applied: notApplied.checked,
      changed_call: changedCall,
      options: limits.read(true),
    };
    await source.send("run/retry", { id: trace.run, execution: trace.execution, ...how }).finally(view.refresh);
    byId("main").focus({ preventScroll: true }); // The form is about to go.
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
    isChanged && waysOn((form, way) => submitting(form, () => send(way))),
    h(
      "div.retry",
      null,
      labelled("Retry from", {}, from),
      h(isChanged ? "button" : "button.primary", { type: "submit" }, "Retry run"),
    ),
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
