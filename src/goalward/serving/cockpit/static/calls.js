// Goalward viewer: a step's model calls, tool calls and sub-runs.
"use strict";

const LATEST_CALLS = 14;

// The latest calls, and as many of the latest failures before them. A button stands for each stretch in between.
function callList(key, calls) {
  const numbered = calls.map((call, index) => ({ call, index }));
  const failures = new Set(
    numbered
      .slice(0, -LATEST_CALLS)
      .filter(({ call }) => call.error)
      .slice(-LATEST_CALLS),
  );
  const whole = view.open.has(`${key}/calls`);
  const shown = numbered.filter((one) => whole || one.index >= calls.length - LATEST_CALLS || failures.has(one));
  const gap = (size) =>
    h(
      "li.more",
      null,
      button("button.quiet", `Show ${count(size, "earlier call")}`, () => toggle(`${key}/calls`)),
    );
  const row = ({ call, index }, place) => {
    const skipped = index - (shown[place - 1]?.index ?? -1) - 1;
    return [skipped > 0 && gap(skipped), callEntry(key, call)];
  };
  return h("ol.calls", null, shown.map(row));
}

function argumentsOf({ arguments: given }) {
  const text = isObject(given)
    ? Object.entries(given)
        .map(([name, value]) => `${name}: ${asText(value)}`)
        .join(", ")
    : asText(given);
  return clip(text, 80);
}

function callEntry(parent, call) {
  const key = `${parent}/${call.type}/${call.ref}/${call.at}`;
  const isTool = call.type === "tool_called";
  const said = isTool
    ? asText(call.result)
    : call.text || `asks for ${call.tool_calls.map((one) => one.name).join(", ") || "nothing"}`;
  const summary = [
    h("span.kind", null, isTool ? "tool" : "model"),
    h("code", null, isTool ? `${call.tool}(${argumentsOf(call)})` : (call.model ?? "unknown")),
    call.warning && h("span.badge", { "data-state": "replan" }, "Warning"),
    call.hook_notes && h("span.badge", { "data-state": "replan" }, "Hook"),
    h("span.said", null, clip(call.error ?? (call.interrupted ? "interrupted" : said), 160)),
    h("span.aside", null, duration(secondsBetween(call.started_at, call.at))),
  ];
  const body = () => [
    isTool ? toolBody(key, call) : modelBody(key, call),
    call.hook_notes && part("Hooks", h("div", null, call.hook_notes.map(hookNote))),
    call.error && part("Error", h("p.error.prose", null, call.error)),
    call.interrupted && h("p.hint", null, "The run stopped waiting for this call."),
    earlierErrors(call.tries.errors),
  ];
  return h("li", { key }, fold(key, `call ${isTool ? "tool" : "model"} ${call.error ? "failed" : ""}`, summary, body));
}

function hookNote({ hook, method, outcome, text }) {
  return h("p.prose", null, h("code", null, `${hook}.${method}`), ` ${outcome}${outcome === "failed" ? "" : " it"}`, text && `: ${text}`);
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
      ? h("p.hint", null, `Turn ${call.turn} · The model was not asked again: this is the start of its earlier reply.`)
      : h("p.hint", null, `Turn ${call.turn} · ${tokens(usage)} · ${dollars(usage.cost_usd)}`),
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
