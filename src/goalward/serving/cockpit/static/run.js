// Goalward viewer: the page of one run.
"use strict";

const runScreen = {
  hasSidebar: true,
  load: ({ run }, before) => (run ? source.run(run, !before) : null),
  // An ended run can still be retried under the same id.
  pause: (shown) => (shown?.is_partial ? 0 : ({ running: 350, waiting: 1000 }[shown?.trace.status] ?? 10_000)),
  title: (shown) => shown && `${capital(shown.trace.status)} · ${shown.trace.agent}`,
  draw(shown, { run }, refusal) {
    if (shown) return shown.is_partial ? partialView(shown) : runView(shown);
    if (refusal) return emptyView("This run cannot be shown", refusal);
    if (run) return h("p.empty", null, "Loading the run…");
    const invitation = "Start a run, or open a recent one, to see its plan, each step and call, and what it cost.";
    return emptyView("Every run explains itself", invitation);
  },
  drawn: (shown) => shown && !shown.is_partial && followInGraph(shown.trace),
};

// False in an export and in an evaluation, whose runs only their records remain of.
const isLivePage = () => source.live && address().view !== "trial";

// A declared agent has one step and no choice of route, so its calls get the graph's room.
const isDeclared = ({ domain }) => domain?.actions.length === 1 && domain.actions[0].name === "answer";

function runView(shown) {
  const { trace, activities, ui_url } = shown;
  return h(
    "article.run",
    { key: trace.run, "data-status": trace.status },
    runHeader(trace, ui_url),
    requestCards(shown),
    laterMessages(shown),
    notices(shown),
    steeringCard(shown),
    caseView(trace),
    activities
      .filter((one) => one.text)
      .slice(0, 3)
      .map((one) => liveText(trace, one)),
    outcome(shown),
    contextCharts(trace),
    timelineView(trace),
    h(
      "div.story",
      { class: view.open.has("wide graph") && "stacked" },
      !isDeclared(trace) && graphView(trace),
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

// What is sure of a very long run while its history is being read. Its cards stand where `runView` has them.
function partialView(shown) {
  const { trace, ui_url } = shown;
  const step = stepsAndItems(trace).findLast(({ calls }) => calls.length);
  const lacksRequest = trace.status === "waiting" && trace.requests.every(({ answer }) => answer);
  const next = lacksRequest ? "what it waits for, and all else" : "all else";
  return h(
    "article.run",
    { key: trace.run, "data-status": trace.status },
    runHeader(trace, ui_url, { isPartial: true }),
    requestCards(shown),
    laterMessages(shown),
    steeringCard(shown),
    notice("running", "Reading a long history", `Here is its end. In a few seconds this page has ${next}.`),
    trace.reason && notice(trace.status, capital(trace.status), trace.reason),
    trace.result != null &&
      h("section.card", { key: "result" }, h("h2", null, "Result"), valueView(`${trace.run}/result`, trace.result)),
    step && contextChart(trace, step, { isPartial: true }),
    step &&
      h(
        "section.card",
        { key: "latest" },
        h("h2", null, `The latest calls of ${step.action}`),
        callList(`${trace.run}/latest`, rowsOf(trace, step).slice(-LATEST_CALLS)),
      ),
  );
}

function notice(state, title, text) {
  const props = { key: title, role: "status", "data-state": state };
  return h("section.card.notice", props, h("h2", null, title), h("p.prose", null, text));
}

function notices({ trace, unserved }) {
  return [
    unserved && notice("failed", "No worker is working on this run", unserved),
    endingNotice(trace),
    trace.delay && notice("waiting", "Delayed", trace.delay),
  ];
}

// An approver must be able to read what the customer has written since.
function laterMessages({ trace, later_messages: inputs }) {
  const message = (input, index) => h("li", null, saidView(`${trace.run}/later/${index}`, input));
  return (
    inputs?.length > 0 &&
    h(
      "section.card.notice",
      { key: "later", "aria-label": "Later messages", "data-state": "waiting" },
      h("h2", null, `${count(inputs.length, "later message")} behind this turn`),
      h("ol.causes", null, paged(`${trace.run}/later`, inputs, 10, message)),
    )
  );
}

function runHeader(trace, uiUrl, { isPartial = false } = {}) {
  const replans = trace.plans.filter((plan) => plan.type === "replanned").length;
  const took = trace.ended_at || source.live ? duration(secondsBetween(trace.started_at, trace.ended_at)) : "";
  const linkToRun = (id, words) => id && canShow(id) && h("a", { href: addressOf(id) }, words);
  const isPinned = isLivePage() && address().run !== trace.run;
  const chat = trace.conversation && address().view !== "trial" && conversationOf(trace);
  const handedTo = stepsAndItems(trace)
    .flatMap((step) => step.calls.filter((call) => call.hands_to))
    .at(-1)?.hands_to;
  const facts = [
    trace.goal && ["goal ", h("code", null, trace.goal.name), trace.goal.description && `: ${trace.goal.description}`],
    trace.planner && ["planner ", h("code", null, trace.planner)],
    trace.beliefs && ["beliefs ", h("code", null, trace.beliefs)],
    tenantOf(trace.run) && ["tenant ", h("code", null, tenantOf(trace.run))],
    handedTo && ["handed over to ", h("code", null, handedTo)],
    !isPartial && when(trace.started_at),
    !isPartial && took,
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
        isOpen(trace.status) && [endButton(trace, "stop"), endButton(trace, "cancel")],
        keepAsCaseButton(trace),
        button("button", "Export JSON", () => exportTrace(trace)),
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

// The live page has its calls only in brief, so it asks for the whole trace.
async function exportTrace(shown) {
  try {
    const { trace } = isLivePage() ? await source.get("run", { id: address().run }) : { trace: shown };
    download(JSON.stringify(trace, null, 2), trace.run, "json");
  } catch (error) {
    alert(error.message);
  }
}

function download(text, name, extension) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  h("a", { href, download: `${name.replace(/[^\w.-]+/g, "_").slice(0, 100)}.${extension}` }).click();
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
