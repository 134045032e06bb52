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

// What a source, as protocol/untrusted.py names it, has given before the request: tools' calls, or else values.
function readFrom(name, before, shown) {
  const [, kind, which] = /^the (tool|action|input of) (.*)/s.exec(name) ?? [];
  const traces = withSubRuns(shown);
  if (kind === "input of") return traces.filter(({ agent }) => agent === which).map(({ input }) => ({ result: input }));
  const steps = traces.flatMap(stepsAndItems);
  const found =
    kind === "tool"
      ? steps.flatMap((step) => step.calls.filter((call) => call.tool === which && call.ran !== false))
      : steps
          .filter((step) => step.action === which && step.output)
          .map((step) => ({ result: step.output.data, at: step.ended_at }));
  return found.filter(({ at }) => !at || secondsBetween(at, before) >= 0);
}

// The frame keeps its height, so that a text which is loaded later cannot move the buttons.
function sourceView(key, name, before, shown, wanted) {
  const found = readFrom(name, before, shown).reverse();
  const one = (given, index) =>
    h(
      "li",
      null,
      given.tool && h("code.hint", null, `${given.tool}(${argumentsOf(given)})`),
      withWholeCall(given, ({ result, error }) =>
        markedText(`${key}/${index}`, error ?? leavesOf(result).join("\n"), wanted),
      ),
    );
  const elsewhere = shown.conversation
    ? [
        "It was read in an earlier turn of ",
        h("a", { href: addressOfChat(conversationOf(shown)) }, "this conversation"),
        ", or saved as a fact.",
      ]
    : "It was read before this attempt: by an earlier one, by the run that started this one, or into a saved fact.";
  const content = found.length
    ? h("ol.causes", null, paged(key, found, SOURCES_SHOWN, one))
    : h("p.hint", null, elsewhere);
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
