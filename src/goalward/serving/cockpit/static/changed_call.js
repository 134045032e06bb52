// Goalward viewer: a changed call, with the earlier side effect and the new one side by side.
"use strict";

// The parts of the reason that ledger/changed_calls.py writes, or null for a run that has ended for another cause.
function changedCallOf({ reason }) {
  const found = /changed call: (.*)\n {2}before: (.*)\n(?: {2}and.*\n)* {2}now: +(.*)/.exec(reason ?? "");
  return found && { opening: found[1], before: found[2], now: found[3] };
}

// The arguments of the one call in the trace that a line of the reason stands for. The line itself may be cut.
function argumentsBehind(trace, line, isNew) {
  const squeezed = (text) => text.replace(/\s/g, "");
  const pieces = squeezed(line).split("…");
  const calls = withSubRuns(trace)
    .flatMap(stepsAndItems)
    .flatMap((step) => step.calls)
    .filter((call) => line.startsWith(`${call.tool}(`) && Boolean(call.error?.startsWith("changed call: ")) === isNew);
  const texts = calls.slice(-20).map((call) => JSON.stringify(wholeCall(call).call?.arguments) ?? "");
  const fitting = new Set(
    texts.filter((text) => pieces.every((piece) => squeezed(`${calls[0].tool}(${text})`).includes(piece))),
  );
  return fitting.size === 1 ? { tool: calls[0].tool, given: parseJson([...fitting][0]) } : null;
}

function changedCallView(trace, key, { opening, before, now }) {
  const [earlier, later] = [argumentsBehind(trace, before, false), argumentsBehind(trace, now, true)];
  const names =
    earlier && later && earlier.tool === later.tool ? Object.keys({ ...earlier.given, ...later.given }) : [];
  const differing = names.filter((name) => !sameJson(earlier.given[name], later.given[name]));
  const side = (label, line, call) =>
    part(
      label,
      call
        ? [h("code", null, call.tool), valueView(`${key}/${label}`, call.given, differing)]
        : h("pre.value", null, line),
    );
  return [
    h("p.prose.reason", null, `A changed call: ${opening}`),
    h("div.pair.changed-call", null, side("Before", before, earlier), side("Now, and not sent", now, later)),
    fold(`${key}/reason`, "hint", "The whole reason, and how to mend the code", () =>
      longText(key, "p.prose", trace.reason),
    ),
  ];
}

// These are no submit buttons, or Enter in a field would choose the first.
function waysOn(choose) {
  const way = (value, label, then) =>
    h(
      "div.part",
      null,
      button("button.primary", label, ({ target }) => choose(target.form, value)),
      h("p.hint", null, then),
    );
  return h(
    "div.pair.beside",
    null,
    way("same", "They are the same effect", "The run goes on with the earlier call, and does not send the new one."),
    way("new", "This is another effect", "The run sends the new call too, so both stand."),
  );
}
