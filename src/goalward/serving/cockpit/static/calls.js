// Goalward viewer: a step's model calls, tool calls and sub-runs.
"use strict";

const LATEST_CALLS = 14;
const MORE_CALLS = 100;
// By list of calls, the stretches that the reader has asked for, as pairs of positions.
const revealedCalls = new Map();

// Returns {call, inner} for each call that no tool has made. `inner` has the same for those that it has made itself.
function callTree(calls) {
  const all = calls.map((call) => ({ call, inner: [] }));
  const tools = new Map(all.filter(({ call }) => call.type === "tool_called").map((one) => [one.call.ref, one]));
  return all.filter((one) => {
    let ref = one.call.ref;
    while (ref.includes(".") && !tools.has((ref = ref.slice(0, ref.lastIndexOf(".")))));
    const caller = ref !== one.call.ref && tools.get(ref);
    return !caller || void caller.inner.push(one);
  });
}

// The calls with other events among them, by time.
function inOrder(calls, events) {
  const left = events.map((call) => ({ call, inner: [] })).sort((a, b) => secondsBetween(b.call.at, a.call.at));
  const merged = [];
  for (const one of calls) {
    while (left.length && Date.parse(left[0].call.at) < Date.parse(one.call.at)) merged.push(left.shift());
    merged.push(one);
  }
  return [...merged, ...left];
}

// A step's calls, with its compactions and the steering that it has read.
function rowsOf(trace, step) {
  const isOwn = ({ step: number, ref }) =>
    number === step.number && ref?.startsWith(`${nameOf(step.number, step.item)}.`);
  return inOrder(callTree(step.calls), [...(step.compactions ?? []), ...(trace.steering ?? []).filter(isOwn)]);
}

function revealCalls(key, from, to) {
  revealedCalls.set(key, [...(revealedCalls.get(key) ?? []), [from, to]]);
  view.redraw();
}

// The latest rows, and before them as many of the latest failures, hand-offs and steering messages. A button stands for
// each stretch in between.
function callList(key, rows) {
  const start = Math.max(0, rows.length - LATEST_CALLS);
  const standsOut = ({ call }) => call.error || call.hands_to || call.type === "steered";
  const positions = [...rows.keys()];
  const notable = new Set(positions.filter((index) => index < start && standsOut(rows[index])).slice(-LATEST_CALLS));
  const isRevealed = (index) => revealedCalls.get(key)?.some(([from, to]) => from <= index && index < to);
  const shown = positions.filter((index) => index >= start || notable.has(index) || isRevealed(index));
  const gap = (from, to) => {
    const label = `Show ${count(Math.min(MORE_CALLS, to - from), "earlier call")}`;
    const left = to - from > MORE_CALLS && ` of ${(to - from).toLocaleString("en")}`;
    return h(
      "li.more",
      { key: from },
      button("button.quiet", [label, left], () => revealCalls(key, Math.max(from, to - MORE_CALLS), to)),
    );
  };
  const row = (index, place) => {
    const from = (shown[place - 1] ?? -1) + 1;
    return [from < index && gap(from, index), callEntry(key, rows[index])];
  };
  return h("ol.calls", null, shown.map(row));
}

// By call, what has come of this page's request for all of it.
const wholeCalls = new Map();

// Returns the whole `call` or a `refusal`, or neither while it is being loaded. The page is sent most calls of a long
// loop, and large ones, only in brief.
function wholeCall(call) {
  if (!call.brief) return { call };
  const key = `${call.run} ${call.ref} ${call.at}`;
  if (!wholeCalls.has(key)) {
    wholeCalls.set(key, {});
    source
      .wholeCall(call)
      .then(
        (whole) => wholeCalls.set(key, { call: whole }),
        (error) =>
          wholeCalls.set(key, { refusal: error.message, again: () => wholeCalls.delete(key) && view.redraw() }),
      )
      .then(view.redraw);
  }
  return wholeCalls.get(key);
}

// What `draw` makes of the whole call, once that is there.
function withWholeCall(brief, draw) {
  const { call, refusal, again } = wholeCall(brief);
  return call ? draw(call) : [insteadOf(null, refusal), refusal && button("button.link", "Try again", again)];
}

function noteEntry(key, kind, content) {
  return h("li.call-note", { key }, h("span.kind", null, kind), h("div", null, content));
}

function compactionText({ cause, tokens_before, tokens_after, cleared, summarised }) {
  const why = { limit: "at its limit", files: "for its files", overflow: "since the provider refused it" }[cause];
  const how = [
    cleared > 0 && `${count(cleared, "result")} put away`,
    summarised > 0 && `${count(summarised, "message")} summarised`,
  ];
  const sizes = `from about ${tokens_before.toLocaleString("en")} to ${count(tokens_after, "token")}`;
  return [`Compacted ${why}, ${sizes}`, ...how.filter(Boolean)].join(" · ");
}

function argumentsOf({ arguments: given }) {
  const text = isObject(given)
    ? Object.entries(given)
        .map(([name, value]) => `${name}: ${asText(value)}`)
        .join(", ")
    : asText(given);
  return clip(text, 80);
}

const callKey = (parent, call) => `${parent}/${call.type}/${call.ref}/${call.at}`;

function callEntry(parent, { call, inner }) {
  const key = callKey(parent, call);
  if (call.type === "compacted") return noteEntry(key, "context", h("p.why", null, compactionText(call)));
  if (call.type === "steered") return noteEntry(key, "steering", longText(`${key}/${call.id}`, "p.prose", call.text));
  if (call.hands_to)
    return noteEntry(key, "hand-off", h("p.why", null, h("strong", null, call.hands_to), " takes over"));
  const isTool = call.type === "tool_called";
  const said = isTool
    ? asText(call.result)
    : call.text || `asks for ${call.tool_calls.map((one) => one.name).join(", ") || "nothing"}`;
  const flag = (text) => h("span.badge", { "data-state": "replan" }, text);
  const summary = [
    h("span.kind", null, isTool ? "tool" : "model"),
    h("code", null, isTool ? `${call.tool}(${argumentsOf(call)})` : (call.model ?? "unknown")),
    call.purpose === "summary" && flag("Summary"),
    call.stored_bytes && flag(`Stored, ${sizeText(call.stored_bytes)}`),
    call.warning && flag("Warning"),
    (call.hook_notes || call.has_hook_notes) && flag("Hook"),
    h("span.said", null, clip(call.error ?? (call.interrupted ? "interrupted" : said), 160)),
    h("span.aside", null, duration(secondsBetween(call.started_at, call.at))),
  ];
  const body = (whole) => [
    isTool ? toolBody(key, whole) : modelBody(key, whole),
    whole.untrusted && h("p.hint", null, `It carries untrusted text from ${whole.untrusted.join(" and ")}.`),
    whole.hook_notes && part("Hooks", h("div", null, whole.hook_notes.map(hookNote))),
    whole.error && part("Error", h("p.error.prose", null, whole.error)),
    whole.interrupted && h("p.hint", null, "The run stopped waiting for this call."),
    earlierErrors(whole.tries.errors),
  ];
  const classes = `call ${isTool ? "tool" : "model"} ${call.error ? "failed" : ""}`;
  return h(
    "li",
    { key },
    fold(key, classes, summary, () => withWholeCall(call, body)),
    inner.length > 0 && callList(key, inner),
  );
}

function hookNote({ hook, method, outcome, text }) {
  return h(
    "p.prose",
    null,
    h("code", null, `${hook}.${method}`),
    ` ${outcome}${outcome === "failed" ? "" : " it"}`,
    text && `: ${text}`,
  );
}

function spentEntry({ usd, what }) {
  return h("li", null, h("p.hint.prose.spent", null, `Spent ${dollars(usd)}: ${what}`));
}

function toolBody(key, call) {
  return [
    part("Arguments", valueView(`${key}/arguments`, call.arguments)),
    !call.error && !call.interrupted && part("Result", valueView(`${key}/result`, call.result)),
    !call.ran &&
      h(
        "p.hint",
        null,
        call.error ? "The tool did not run." : "The tool did not run again: this is its earlier result.",
      ),
  ];
}

function modelBody(key, call) {
  const { usage } = call.spend;
  const asked = call.tool_calls.map((one) => `${one.name}(${one.raw_arguments ?? one.arguments})`).join("\n");
  return [
    call.prompt && part("Prompt", valueView(`${key}/prompt`, call.prompt)),
    call.attachments && part("Attached", attachmentViews(key, call.attachments)),
    call.text && part("Reply", valueView(`${key}/text`, call.text)),
    asked && part("Asks for", longText(`${key}/asked`, "pre", asked)),
    call.warning && h("p.why.prose", null, call.warning),
    call.ran === false
      ? h(
          "p.hint",
          null,
          `Request ${call.turn} · The model was not asked again: this is the start of its earlier reply.`,
        )
      : h("p.hint", null, `Request ${call.turn} · ${tokens(usage)} · ${dollars(usage.cost_usd)}`),
  ];
}

function subRunEntry({ run, agent, error, trace }, activities) {
  const summary = [
    h("span.kind", null, "agent"),
    h("code", null, agent),
    h("span.said", null, clip(error ?? gist(trace?.input), 160)),
    trace && badge(trace.status),
  ];
  const body = () => [
    error && h("p.error.prose", null, error),
    trace ? stepList(trace, activities) : h("p.hint", null, "Its history is no longer kept."),
    trace && h("a", { href: addressOf(run) }, "Open this sub-run"),
  ];
  return h("li", { key: run }, fold(`${run}/sub-run`, `call sub-run ${error ? "failed" : ""}`, summary, body));
}
