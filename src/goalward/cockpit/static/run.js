// Goalward viewer: the page of one run.
"use strict";

function runView({ trace, activities, ui_url }) {
  return h(
    "article.run",
    { key: trace.run, "data-status": trace.status },
    runHeader(trace, ui_url),
    waitingView(trace),
    trace.delay && h("section.card", { role: "status" }, h("h2", null, "Delayed"), h("p.prose", null, trace.delay)),
    activities.filter((one) => one.text).map((one) => liveText(trace, one)),
    outcome(trace),
    h(
      "div.story",
      null,
      graphView(trace),
      h(
        "section.card.steps",
        { "aria-label": "Steps" },
        h("h2", null, "Plans and steps"),
        timeline(trace, activities),
        inputView(trace),
      ),
    ),
    h("div.pair.totals", null, costView(trace), checksView(trace)),
  );
}

function runHeader(trace, uiUrl) {
  const replans = trace.plans.filter((plan) => plan.type === "replanned").length;
  const took = trace.ended_at || source.live ? duration(secondsBetween(trace.started_at, trace.ended_at)) : "";
  const facts = [
    trace.goal && ["goal ", h("code", null, trace.goal.name)],
    when(trace.started_at),
    took,
    count(trace.steps.length, "step"),
    replans > 0 && count(replans, "replan"),
    dollars(trace.usage.cost_usd),
    trace.retry_of && source.live && h("a", { href: addressOf(trace.retry_of) }, "retries an earlier run"),
  ];
  return h(
    "header.run-header",
    null,
    h(
      "div.run-top",
      null,
      h("div.run-name", null, badge(trace.status), h("strong", null, trace.agent), h("code", null, trace.run)),
      h(
        "div.buttons",
        null,
        source.live && isOpen(trace.status) && cancelForm(trace.run),
        h("button", { type: "button", on: { click: () => download(trace) } }, "Export JSON"),
        uiUrl &&
          h(
            "a.button",
            { href: uiUrl, target: "_blank", rel: "noreferrer" },
            "Temporal UI",
            h("span", { "aria-hidden": "true" }, " ↗"),
          ),
      ),
    ),
    h("h1", null, clip(gist(trace.input), 180) || trace.agent),
    h(
      "ul.facts-line",
      null,
      facts.filter(Boolean).map((fact) => h("li", null, fact)),
    ),
  );
}

function download(trace) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(trace, null, 2)], { type: "application/json" }));
  h("a", { href, download: `${trace.run.replace(/[^\w.-]+/g, "_").slice(0, 100)}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function liveText(trace, activity) {
  return h(
    "section.card.live",
    { key: `${activity.run} ${activity.id}`, "aria-label": "Live model text", "data-state": "running" },
    h(
      "h2",
      null,
      "The model is writing",
      activity.run !== trace.run && h("span.hint", null, `in the sub-run ${activity.run}`),
    ),
    h("p.prose.reply", null, activity.text),
  );
}

function outcome(trace) {
  if (isOpen(trace.status)) return null;
  const card = (title, ...content) =>
    h("section.card.outcome", { "aria-label": "Outcome", "data-state": trace.status }, h("h2", null, title), content);
  const [key, { result }] = [`${trace.run}/result`, trace];
  if (trace.status !== "completed")
    return card(capital(trace.status), longText(key, "p.prose.reason", trace.reason ?? "No reason was recorded."));
  const rules =
    trace.usage.models.includes("demo-rules") &&
    h("span.badge", { "data-state": "replan" }, "Demo mode: rules, not a model");
  const fields = isObject(result) ? Object.keys(result).join() : "";
  if (
    typeof result?.text === "string" &&
    (fields === "text" || (trace.agent === "assistant" && fields === "text,mode"))
  ) {
    return card([fields === "text" ? "Result" : "Reply", rules], longText(key, "p.prose.reply", result.text));
  }
  return card(
    ["Result", rules],
    result == null ? h("p.hint", null, "The goal holds. It has no message to show.") : valueView(key, result),
  );
}

function inputView(trace) {
  const key = `${trace.run}/input`;
  return fold(key, "given", "The run’s input", () => [
    valueView(`${key}/value`, trace.input),
    trace.options && part("Options", valueView(`${key}/options`, trace.options)),
  ]);
}

function costView(trace) {
  const { usage } = trace;
  const calls = withSubRuns(trace)
    .flatMap(stepsAndItems)
    .flatMap((step) => step.calls)
    .filter((call) => call.type !== "model_called" || call.ran !== false);
  const models = calls.filter((call) => call.type === "model_called").length;
  const row = ([name, used]) =>
    h("tr", null, h("th", { scope: "row" }, name), h("td", null, tokens(used)), h("td", null, dollars(used.cost_usd)));
  return h(
    "section.card.cost",
    { "aria-label": "Cost" },
    h("h2", null, "Cost"),
    h("p.total", null, usage.cost_usd == null ? "Unknown" : dollars(usage.cost_usd)),
    usage.cost_usd == null && h("p.hint", null, "A price or a token count is missing, so there is no total."),
    h("p.hint", null, `${count(models, "model call")}, ${count(calls.length - models, "tool call")}`),
    usage.models.length > 0 &&
      h("table", { "aria-label": "Tokens and cost by model" }, Object.entries(trace.usage_by_model).map(row)),
  );
}

function checksView({ checks, checks_note }) {
  const passed = checks.filter((check) => check.passed).length;
  const item = (check) =>
    h(
      "li",
      { "data-state": check.passed ? "completed" : "failed" },
      h("span.tick", { role: "img", "aria-label": check.passed ? "passed" : "failed" }, check.passed ? "✓" : "✕"),
      capital(check.name.replaceAll("_", " ")),
    );
  return h(
    "section.card.checks",
    { "aria-label": "Checks" },
    h(
      "h2",
      null,
      "Checks",
      h(
        "span.badge",
        { "data-state": passed === checks.length ? "completed" : "failed" },
        `${passed} of ${checks.length} pass`,
      ),
    ),
    h("ul", null, checks.map(item)),
    h("p.hint", null, checks_note),
  );
}

function emptyView(title, text) {
  return h(
    "div.empty",
    null,
    h("img", { src: "icon.svg", alt: "", width: 44, height: 44 }),
    h("h1", null, title),
    h("p.prose", null, text),
  );
}
