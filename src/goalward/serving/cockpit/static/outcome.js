// Goalward viewer: how a run ended, what it cost, and whether its record is whole.
"use strict";

function outcome(shown) {
  const { trace } = shown;
  if (isOpen(trace.status)) return null;
  const card = (title, ...content) =>
    h("section.card.outcome", { "aria-label": "Outcome", "data-state": trace.status }, h("h2", null, title), content);
  const [key, { result }] = [`${trace.run}/result`, trace];
  if (trace.status !== "completed") return card(capital(trace.status), causeView(trace, key), retryView(shown));
  const rules =
    trace.usage.models.includes("demo-rules") &&
    h("span.badge", { "data-state": "replan" }, "Demo mode: rules, not a model");
  const left =
    trace.left_standing &&
    h("p.error.left-standing", null, `Done, not needed and not undone: ${trace.left_standing.join(", ")}`);
  const fields = isObject(result) ? Object.keys(result).join() : "";
  if (
    typeof result?.text === "string" &&
    (fields === "text" || (trace.agent === "assistant" && fields === "text,mode"))
  ) {
    return card([fields === "text" ? "Result" : "Reply", rules], longText(key, "p.prose.reply", result.text), left);
  }
  return card(
    ["Result", rules],
    result == null ? h("p.hint", null, "The goal holds. It has no message to show.") : valueView(key, result),
    left,
  );
}

// A stuck run's reason starts with what the planner lacks. Its cause is the failure that left the planner without it.
function causeView(trace, key) {
  const changed = changedCallOf(trace);
  if (changed) return changedCallView(trace, key, changed);
  const reason = longText(key, "p.prose.reason", trace.reason ?? "No reason was recorded.");
  const latest = [...new Map(trace.steps.map((step) => [step.action, step])).values()];
  const failed = trace.status === "stuck" ? latest.filter((step) => step.status === "failed") : [];
  if (!failed.length) return reason;
  const cause = (step) =>
    h(
      "li.reason.prose",
      null,
      h("strong", null, `${step.action} failed: `),
      clip(step.error, 600),
      step.where && h("p.hint", null, step.where),
    );
  return [
    h("ul.causes", null, paged(`${key}/causes`, failed, 3, cause)),
    fold(`${key}/reason`, "hint", `No other route reaches the goal “${trace.goal.name}”`, () => reason),
  ];
}

// The rows add up to the total.
function costView(trace) {
  const { usage } = trace;
  const steps = withSubRuns(trace).flatMap(stepsAndItems);
  const calls = steps
    .flatMap((step) => step.calls)
    .filter((call) => call.type !== "model_called" || call.ran !== false);
  const models = calls.filter((call) => call.type === "model_called").length;
  const spent = steps.flatMap((step) => step.spent ?? []).reduce((sum, one) => sum + one.usd, 0);
  const earlier = trace.earlier_usage;
  const rows = [
    ...Object.entries(trace.usage_by_model).map(([name, used]) => [name, tokens(used), used.cost_usd]),
    spent > 0 && ["Other spend", "", spent],
    earlier && ["Earlier attempts", earlier.models.length ? tokens(earlier) : "", earlier.cost_usd],
  ].filter(Boolean);
  const row = ([name, used, cost]) =>
    h("tr", null, h("th", { scope: "row" }, name), h("td", null, used), h("td", null, dollars(cost)));
  const made = `${count(models, "model call")}, ${count(calls.length - models, "tool call")}`;
  return h(
    "section.card.cost",
    { "aria-label": "Cost" },
    h("h2", null, isOpen(trace.status) ? "Cost so far" : "Cost"),
    h("p.total", null, usage.cost_usd == null ? "Unknown" : dollars(usage.cost_usd)),
    usage.cost_usd == null && h("p.hint", null, "A price or a token count is missing, so there is no total."),
    h("p.hint", null, earlier ? `${made} in this attempt` : made),
    rows.length > 0 && h("table", { "aria-label": "Tokens and cost by model" }, rows.map(row)),
  );
}

// Green would read as praise, so a whole record of a run that did not complete is grey.
function checksView({ status, checks, checks_note }) {
  const passed = checks.filter((check) => check.passed).length;
  const stateOf = (isPassed) => (!isPassed ? "failed" : status === "completed" ? "completed" : "unused");
  const item = (check) =>
    h(
      "li",
      { "data-state": stateOf(check.passed) },
      h("span.tick", { role: "img", "aria-label": check.passed ? "passed" : "failed" }, check.passed ? "✓" : "✕"),
      capital(check.name.replaceAll("_", " ")),
    );
  const score = h(
    "span.badge",
    { "data-state": stateOf(passed === checks.length) },
    `${passed} of ${checks.length} pass`,
  );
  return h(
    "section.card.checks",
    { "aria-label": "Checks" },
    h("h2", null, "Checks of the record", score),
    h("ul", null, checks.map(item)),
    h("p.hint", null, checks_note),
  );
}
