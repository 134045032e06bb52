// Goalward viewer: the page of one run.
"use strict";

const runScreen = {
  hasSidebar: true,
  load: ({ run }) => (run ? source.run(run) : null),
  // An ended run can still be retried under the same id.
  pause: (shown) => ({ running: 350, waiting: 1200 })[shown?.trace.status] ?? 10_000,
  title: (shown) => shown && `${capital(shown.trace.status)} · ${shown.trace.agent}`,
  draw(shown, { run }, refusal) {
    if (shown) return runView(shown);
    if (refusal) return emptyView("This run cannot be shown", refusal);
    if (run) return h("p.empty", null, "Loading the run…");
    const invitation = "Start a run, or open a recent one, to see its plan, each step and call, and what it cost.";
    return emptyView("Every run explains itself", invitation);
  },
  drawn: (shown) => shown && followInGraph(shown.trace),
};

function runView(shown) {
  const { trace, activities, ui_url } = shown;
  return h(
    "article.run",
    { key: trace.run, "data-status": trace.status },
    runHeader(trace, ui_url),
    requestCards(trace),
    notices(shown),
    activities
      .filter((one) => one.text)
      .slice(0, 3)
      .map((one) => liveText(trace, one)),
    outcome(trace),
    timelineView(trace),
    h(
      "div.story",
      { class: view.open.has("wide graph") && "stacked" },
      graphView(trace),
      h(
        "section.card.steps",
        { "aria-label": "Steps" },
        h("h2", null, "Plans and steps"),
        stepList(trace, activities),
        inputView(trace),
      ),
    ),
    h("div.pair.totals", null, costView(trace), checksView(trace)),
  );
}

function notice(state, title, text) {
  const props = { key: title, role: "status", "data-state": state };
  return h("section.card.notice", props, h("h2", null, title), h("p.prose", null, text));
}

function notices({ trace, unserved }) {
  return [
    unserved && notice("failed", "No worker is working on this run", unserved),
    cancelNotice(trace),
    trace.delay && notice("waiting", "Delayed", trace.delay),
  ];
}

function runHeader(trace, uiUrl) {
  const replans = trace.plans.filter((plan) => plan.type === "replanned").length;
  const took = trace.ended_at || source.live ? duration(secondsBetween(trace.started_at, trace.ended_at)) : "";
  const linkToRun = (id, words) => id && canShow(id) && h("a", { href: addressOf(id) }, words);
  const isPinned = source.live && address().run !== trace.run;
  const chat = trace.conversation && conversationOf(trace);
  const facts = [
    trace.goal && ["goal ", h("code", null, trace.goal.name), trace.goal.description && `: ${trace.goal.description}`],
    trace.planner && ["planner ", h("code", null, trace.planner)],
    trace.beliefs && ["beliefs ", h("code", null, trace.beliefs)],
    when(trace.started_at),
    took,
    count(trace.steps.length, "step"),
    replans > 0 && count(replans, "replan"),
    dollars(trace.usage.cost_usd),
    linkToRun(trace.parent, `sub-run of ${trace.parent}`),
    chat && h("a", { href: addressOfChat(chat) }, `in the conversation ${chat.id}`),
    linkToRun(trace.retry_of, "retries an earlier attempt"),
    isPinned && linkToRun(trace.run, "see the latest attempt"),
    tagsOf(trace.options?.tags),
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
        source.live && isOpen(trace.status) && cancelButton(trace),
        button("button", "Export JSON", () => download(trace)),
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

function inputView(trace) {
  const key = `${trace.run}/input`;
  return fold(key, "given", "The run’s input", () => [
    valueView(`${key}/value`, trace.input),
    trace.options && part("Options", valueView(`${key}/options`, trace.options)),
  ]);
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
