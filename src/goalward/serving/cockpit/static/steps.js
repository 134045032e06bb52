// Goalward viewer: a run in order: its plans, steps, items, answers and undos.
"use strict";

const PAGE = 40;
const ITEMS_PER_PAGE = 20;
const stepKey = (trace, step) => `${trace.run}/${nameOf(step.number, step.item)}`;
const nameOf = (number, item) => (item ? `${number}[${item}]` : `${number}`);
const awaited = (request) => request.message ?? (request.kind === "approval" ? "an approval" : "an answer");

function entriesOf(trace) {
  const entries = [
    ...trace.plans.map((plan, index) => ({ place: plan.step, draw: () => planEntry(trace, plan, index) })),
    ...trace.requests.map((asked) => {
      const step = trace.steps.find(({ number }) => number === asked.request.step);
      const during = step && new Date(asked.at) >= new Date(step.started_at) && asked.request.name !== step.action;
      const after = during || asked.request.kind !== "approval" || asked.request.item;
      return { place: asked.request.step + (after ? 0.3 : 0.1), draw: () => askedEntry(trace, asked) };
    }),
    ...trace.steps.map((step) => ({
      place: step.number + 0.2,
      step,
      draw: (activities) => stepEntry(trace, step, activities),
    })),
    ...(trace.messages ?? []).map((sent, index) => {
      const before = trace.steps.findLast((step) => new Date(step.started_at) <= new Date(sent.at));
      return { place: (before?.number ?? 0) + 0.4, draw: () => messageEntry(sent, index) };
    }),
    ...(trace.steering ?? []).flatMap((sent, index) =>
      sent.dropped ? { place: Number.MAX_SAFE_INTEGER - 1, draw: () => droppedSteeringEntry(trace, sent, index) } : [],
    ),
    ...trace.undone.map((undo) => ({ place: Number.MAX_SAFE_INTEGER, draw: () => undoEntry(undo) })),
  ];
  return entries.sort((a, b) => a.place - b.place);
}

function stepList(trace, activities) {
  const entries = entriesOf(trace);
  if (!entries.length) {
    if (!trace.execution) return h("p.hint", null, trace.delay);
    return h(
      "p.hint",
      null,
      isOpen(trace.status) ? "Nothing has happened yet." : "The run ended before its first step.",
    );
  }
  return h(
    "ol.entries",
    null,
    paged(`${trace.run}/steps`, entries, PAGE, (entry) => entry.draw(activities), { fromEnd: true }),
  );
}

// Pages back to a step, and opens the list that an item is in.
function showStep(trace, step) {
  const pages = `${trace.run}/steps`;
  const fromEnd = entriesOf(trace)
    .reverse()
    .findIndex((entry) => entry.step?.number === step.number);
  view.pages.set(pages, Math.max(view.pages.get(pages) ?? 1, Math.floor(fromEnd / PAGE) + 1));
  if (!step.item) return;
  const items = `${trace.run}/${step.number}/items`;
  const place = itemsOf(trace.steps.find(({ number }) => number === step.number)).findIndex(
    ({ item }) => item === step.item,
  );
  view.open.add(items);
  view.pages.set(items, Math.max(view.pages.get(items) ?? 1, Math.floor(place / ITEMS_PER_PAGE) + 1));
}

function revealStep(trace, step) {
  const key = stepKey(trace, step);
  showStep(trace, step);
  view.open.add(key);
  view.redraw();
  document.querySelector(`[data-fold="${CSS.escape(key)}"] > summary`).focus();
}

function entry(kind, key, state, mark, ...content) {
  return h(
    `li.entry.${kind}`,
    { key, "data-state": state },
    h("span.mark", { "aria-hidden": "true" }, mark),
    h("div.content", null, content),
  );
}

function planEntry(trace, plan, index) {
  const again = plan.type === "replanned";
  return entry(
    "plan",
    index,
    again ? "replan" : "planned",
    "",
    h(
      "div.line",
      null,
      h("strong", null, again ? "Replanned" : "Planned"),
      h("span.aside", null, `cost ${figure(plan.cost)}`),
    ),
    again && h("p.why.prose", null, plan.reason),
    h(
      "ol.route",
      null,
      paged(`${trace.run}/plan/${index}`, plan.actions, 12, (name) => h("li", null, h("code", null, name))),
    ),
    !plan.optimal && h("p.hint", null, "The search stopped early, so a cheaper plan may exist."),
    plan.assumptions.slice(0, 5).map((text) => h("p.hint", null, `Hopes that ${text}`)),
    plan.assumptions.length > 5 && h("p.hint", null, `And ${plan.assumptions.length - 5} more, in the JSON export.`),
  );
}

function askedEntry(trace, { request, at, answer, subject }) {
  const ended = isGranted(answer) ? "completed" : goesOnAfter(trace, request, answer) ? "interrupted" : "failed";
  const state = answer ? ended : isOpen(trace.status) ? "waiting" : "interrupted";
  const said = answer
    ? verdictOf(request, answer)
    : state === "waiting"
      ? `Waits for ${awaited(request)}`
      : "Never answered";
  const given = answerTo(trace, request, answer);
  return entry(
    "asked",
    `${request.id} ${at}`,
    state,
    "",
    h("div.line", null, h("strong", null, said), h("span.aside", null, when(answer?.at ?? at))),
    h("p.hint.prose", null, subject ? clip(request.text, 300) : request.text),
    subject &&
      fold(`${trace.run}/${request.id}/${at}`, "hint", "All that was asked", () =>
        approvalView(`${request.id}/${at}`, { request, subject, at }, trace),
      ),
    answer?.edit && part("Changed: ", valueView(`${request.id}/${at}/edit`, answer.edit)),
    given && part("Answer", valueView(`${request.id}/${at}/answer`, given.data)),
    answer?.note && h("p.prose", null, `Note: ${answer.note}`),
  );
}

// The answer to an action's question is that step's output.
function answerTo(trace, request, answer) {
  if (request.kind !== "question" || request.tool_call || !isGranted(answer)) return null;
  return stepsAndItems(trace).find(({ number, item }) => number === request.step && item === request.item)?.output;
}

// Whether a request that got no answer leaves the run unharmed.
function goesOnAfter(trace, request, answer) {
  const step = trace.steps.find(({ number }) => number === request.step);
  const postsOtherwise = request.kind !== "approval" && step?.status === "completed";
  if (answer && request.on_denial) return true;
  return answer?.verdict === "withdrawn" || (answer?.verdict === "timed out" && postsOtherwise);
}

function messageEntry({ message, id, preview, dropped, at }, index) {
  return entry(
    "asked",
    `message ${index}`,
    dropped ? "failed" : "completed",
    "",
    h(
      "div.line",
      null,
      h("strong", null, `${dropped ? "Dropped" : "Received"} ${message}`),
      h("span.aside", null, when(at)),
    ),
    h("p.hint.prose", null, id ? `${preview} (id ${id})` : preview),
    dropped && h("p.error.prose", null, dropped),
  );
}

function droppedSteeringEntry(trace, { text, dropped, at }, index) {
  return entry(
    "asked",
    `steering ${index}`,
    "interrupted",
    "",
    h("div.line", null, h("strong", null, "Steering that no model got"), h("span.aside", null, when(at))),
    longText(`${trace.run}/steering/${index}`, "p.prose", text),
    h("p.hint", null, capital(dropped)),
  );
}

function undoEntry({ step, item, action, key, error }) {
  const said = `${error ? "Could not undo" : "Undid"} ${action}`;
  return entry(
    "undo",
    key,
    error ? "failed" : "undone",
    "",
    h("div.line", null, h("strong", null, said), h("span.aside", null, `step ${nameOf(step, item)}`)),
    error && h("p.error.prose", null, error),
  );
}

function stepEntry(trace, step, activities) {
  const key = stepKey(trace, step);
  const failedCalls = step.calls.filter((call) => call.error).length;
  const notes = [
    step.kept && "kept from the earlier run",
    step.attempts > 1 && count(step.attempts, "attempt"),
    (step.usage.models.length > 0 || step.usage.cost_usd > 0) && dollars(step.usage.cost_usd),
    duration(step.duration_seconds),
  ];
  const summary = [
    h("strong", null, h("span.unseen", null, `Step ${nameOf(step.number, step.item)}: `), step.action),
    step.status !== "completed" && badge(step.status),
    step.discarded && h("span.badge", { "data-state": "replan" }, "Discarded"),
    failedCalls > 0 && h("span.badge", { "data-state": "failed" }, count(failedCalls, "failed call")),
    h("span.aside", null, notes.filter(Boolean).join(" · ")),
  ];
  const isOwn = (one) => one.run === trace.run && one.id.split(/[-.]/)[0] === nameOf(step.number, step.item);
  const retrying = step.status === "running" ? activities.filter((one) => isOwn(one) && one.last_error) : [];
  const choice = step.escalation;
  return entry(
    "step",
    step.item ?? step.number,
    step.status,
    step.item ?? step.number,
    fold(key, "", summary, () => stepBody(trace, step, key)),
    step.error && h("p.error.prose", null, clip(step.error, 600)),
    step.discarded && h("p.why.prose", null, `Discarded: ${step.discarded}`),
    step.item_count && itemsView(trace, step, key, activities),
    retrying.map((one) => h("p.error.prose", null, troubleOf(one))),
    choice && h("p.why.prose", null, `Escalated, and the choice was to ${choice.choice}: ${choice.reason}`),
    step.calls.length > 0 && callList(key, rowsOf(trace, step)),
    step.spent?.length > 0 && h("ol.calls", { key: "spent" }, paged(`${key}/spent`, step.spent, 14, spentEntry)),
    step.sub_runs.length > 0 &&
      h(
        "ol.calls",
        { key: "subs" },
        paged(`${key}/subs`, step.sub_runs, 14, (sub) => subRunEntry(sub, activities)),
      ),
  );
}

// Those that need a look come first, since a long list has many pages.
const itemsOf = (step) => step.items.toSorted((a, b) => (a.status === "completed") - (b.status === "completed"));

function itemsView(trace, step, key, activities) {
  const { total, finished, failed, kept } = step.item_count;
  const said = [
    `${finished.toLocaleString("en")} of ${count(total, "item")} finished`,
    failed > 0 && `${failed.toLocaleString("en")} failed`,
    kept > 0 && `${kept.toLocaleString("en")} kept from an earlier try`,
  ];
  const summary = [
    h("progress", { max: total || 1, value: total ? finished : 1, "aria-hidden": "true" }),
    said.filter(Boolean).join(", "),
  ];
  return fold(`${key}/items`, "items", summary, () =>
    h(
      "ol.entries",
      null,
      paged(`${key}/items`, itemsOf(step), ITEMS_PER_PAGE, (item) => stepEntry(trace, item, activities)),
    ),
  );
}

function stepBody(trace, step, key) {
  return [
    Object.hasOwn(trace.descriptions, step.action) && h("p.hint.prose", null, trace.descriptions[step.action]),
    step.inputs.map((message, index) => part(`Input: ${message.type}`, valueView(`${key}/in/${index}`, message.data))),
    step.output && part(`Output: ${step.output.type}`, valueView(`${key}/out`, step.output.data)),
    step.error?.length > 600 && part("Error", valueView(`${key}/error`, step.error)),
    step.where && part("Raised at", h("pre", null, step.where)),
    earlierErrors(step.earlier_errors),
    step.undo_error && part("The undo failed", h("p.error.prose", null, step.undo_error)),
    part("Idempotency key", h("pre", null, step.idempotency_key)),
    canRetry(trace) && !step.item && retryFromButton(step),
  ];
}

function troubleOf({ name, attempt, last_error }) {
  const isWait = last_error.startsWith("Waiting for");
  return isWait ? `${name}: ${last_error}` : `${name} is on attempt ${attempt}, after: ${last_error}`;
}

function earlierErrors(errors) {
  return (
    errors.length > 0 &&
    part(
      "Earlier attempts",
      errors.map((error) => h("p.error.prose", null, error)),
    )
  );
}
