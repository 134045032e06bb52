// Goalward viewer: what an approval is for and why it is asked, with any untrusted text that has led to it.
"use strict";

const SOURCES_SHOWN = 3;
const SHORTEST_MARKED = 3;

const askingLine = (description, request) =>
  h("p.prose.asking", null, description || `${request.tool_call ? "Call" : "Run"} ${request.name}?`);

function subjectValues(key, values, request) {
  const label = (type) => (request.tool_call && request.name !== MEMORY ? "Arguments" : type);
  return values.map(({ type, data }, index) => part(label(type), valueView(`${key}/${index}`, data)));
}

// Runs from before 0.3 do not say why. Nothing but `approval=` could ask then.
function whyAsked({ why = "approval" }, { name, tool_call, untrusted }) {
  const follows = untrusted && `This follows untrusted text from ${untrusted.join(" and ")}.`;
  const own = `Asked because the ${tool_call ? "tool" : "action"} ${name} is declared to need an approval for this.`;
  const risk = "Anyone may have written that text, so check that this is what you want.";
  return [
    why === "approval" && h("p.hint", null, own),
    follows && h("p.prose.untrusted", null, follows, " ", h("span.hint", null, risk)),
  ];
}

function approvalView(key, { request, subject, at }, shown) {
  const values = subjectValues(key, subject.values, request);
  const wanted = subject.values.flatMap(({ data }) => leavesOf(data));
  const sources = request.untrusted?.map((name) => sourceView(`${key}/${name}`, name, at, shown, wanted));
  return [
    askingLine(subject.description, request),
    whyAsked(subject, request),
    sources ? h("div.pair.beside", null, h("div.fields", null, values), h("div.fields", null, sources)) : values,
  ];
}

const leavesOf = (value) =>
  isNested(value) && !isAttachment(value) ? Object.values(value).flatMap(leavesOf) : [asText(value ?? "")];

// What a source, as protocol/untrusted.py names it, has given before the request: tools' calls, or else values. An
// action that was still running, and so may be the one that asks, has given a `note`.
function readFrom(name, before, shown) {
  const [, kind, which] = /^the (tool|action|input of) (.*)/s.exec(name) ?? [];
  const isEarlier = (at) => Boolean(at) && secondsBetween(at, before) >= 0;
  const traces = withSubRuns(shown);
  const said = ({ input, steering }) => [
    { result: input },
    ...(steering ?? []).filter(({ at, dropped }) => !dropped && isEarlier(at)).map(({ text }) => ({ result: text })),
  ];
  if (kind === "input of") return traces.filter(({ agent }) => agent === which).flatMap(said);
  const steps = traces.flatMap(stepsAndItems);
  const gave = (call) => call.tool === which && (call.ran !== false || !call.error) && isEarlier(call.at);
  if (kind === "tool") return steps.flatMap((step) => step.calls.filter(gave));
  const own = steps.filter((step) => step.action === which && !step.items?.length && isEarlier(step.started_at));
  const ended = own.filter((step) => isEarlier(step.ended_at));
  const note = `The action ${which} had not ended, and what its own code reads is not recorded.`;
  return [
    ...ended
      .filter(({ output, error }) => output || error)
      .map(({ output, error }) => ({ result: output?.data, error })),
    ...(ended.length < own.length ? [{ note }] : []),
  ];
}

// The frame keeps its height, so that a text which is loaded later cannot move the buttons.
function sourceView(key, name, before, shown, wanted) {
  const found = readFrom(name, before, shown).reverse();
  const one = (given, index) =>
    h(
      "li",
      null,
      given.tool && h("code.hint", null, `${given.tool}(${argumentsOf(given)})`),
      withWholeCall(given, ({ result, error, note }) =>
        note ? h("p.hint", null, note) : markedText(`${key}/${index}`, error ?? leavesOf(result).join("\n"), wanted),
      ),
    );
  const chat = shown.conversation && h("a", { href: addressOfChat(conversationOf(shown)) }, "this conversation");
  const parent = shown.parent && h("a", { href: addressOf(shown.parent) }, "the run that started this one");
  const elsewhere = chat ? ["in an earlier turn of ", chat] : parent && ["by ", parent];
  const content = found.length
    ? [
        h("ol.causes", null, paged(key, found, SOURCES_SHOWN, one)),
        elsewhere && h("p.hint", null, "More may have been read ", elsewhere, "."),
      ]
    : h("p.hint", null, "It was read ", elsewhere || "by an earlier attempt", ", or saved as a fact.");
  const frame = h("div.value.source", { tabindex: 0, class: found.some(({ brief }) => brief) && "loads" }, content);
  return part(`From ${name}${found.length > 1 ? ", latest first" : ""}`, frame);
}

// The text with each argument marked where it occurs. Of a long text, the part with the first mark is shown.
function markedText(key, text, wanted) {
  const words = wanted.filter((word) => word.length >= SHORTEST_MARKED && word.length <= 500 && text.includes(word));
  const isWhole = text.length <= LONGEST_TEXT || view.open.has(key);
  const first = words.length ? Math.min(...words.map((word) => text.indexOf(word))) : 0;
  const start = isWhole ? 0 : Math.max(0, first - 200);
  const shown = isWhole ? text : `${start ? "…" : ""}${clip(text.slice(start), LONGEST_TEXT)}`;
  const escaped = words
    .toSorted((a, b) => b.length - a.length)
    .map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pieces = words.length ? shown.split(new RegExp(`(${escaped.join("|")})`)) : [shown];
  return [
    h(
      "div.prose",
      null,
      pieces.map((piece, index) => (index % 2 ? h("mark", null, piece) : piece)),
    ),
    text.length > LONGEST_TEXT &&
      button("button.link", isWhole ? "Show less" : `Show all ${count(text.length, "character")}`, () => toggle(key)),
  ];
}
