// Goalward viewer: evaluations, from their variants down to a case's trace, and a run as a new case.
"use strict";

const scoreText = (score) => (score == null ? "none" : score.toFixed(3));
const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(3)}`;
// A report never changes, so it is read once.
const REPORT_SCREEN = { ignoresTenant: true, pause: () => 60_000, title: () => "Evaluation" };

const evaluationsScreen = {
  ignoresTenant: true,
  load: () => source.get("evaluations"),
  pause: () => 5000,
  title: () => "Evaluations",
  draw(found, _, refusal) {
    const reportRow = ({ name, agent, ended_at, cases, scores, failures }) => {
      const state = h(
        "span.badge",
        { "data-state": failures.length ? "failed" : "completed" },
        failures.length ? "Failed" : "Completed",
      );
      const details = h("p.hint", null, scores.map(([variant, score]) => `${variant} ${scoreText(score)}`).join(" · "));
      const title = `${agent}, on ${count(cases, "case")}`;
      return row(name, state, linkTo({ view: "evaluation", name }), title, details, when(ended_at));
    };
    return screen(
      "Evaluations",
      h(
        "p.hint",
        null,
        "The last 20 that ",
        h("code", null, "goalward eval"),
        " has finished in this cockpit’s folder.",
      ),
      insteadOf(found, refusal, "There is no evaluation yet.") ?? h("ol.card.rows", null, found.map(reportRow)),
    );
  },
};

const evaluationScreen = {
  ...REPORT_SCREEN,
  load: ({ name }, before) => before ?? source.get("evaluation", { name }),
  draw(shown, { name }, refusal) {
    if (!shown) return screen("Evaluation", insteadOf(null, refusal));
    const { summary, report } = shown;
    return screen(
      `Evaluation of ${summary.agent}`,
      h("p.hint", null, when(summary.ended_at), ` · paid ${dollars(report.paid_usd)}`),
      report.failures.map((text) => h("p.problem", null, text)),
      variantsView(report),
      casesView(name, report.variants),
    );
  },
};

const trialScreen = {
  ...REPORT_SCREEN,
  load: async ({ name, run }, before) =>
    before ?? { ...(await source.get("evaluation/run", { name, id: run })), activities: [] },
  draw: (shown, wanted, refusal) => [
    h("p.back", null, h("a", { href: linkTo({ view: "evaluation", name: wanted.name }) }, "← Back to the evaluation")),
    runScreen.draw(shown, wanted, refusal),
  ],
};

function variantsView({ variants, comparisons }) {
  const top = Math.max(1, ...variants.map(({ score }) => score ?? 0));
  const bar = ({ score }) =>
    h(
      "svg.score",
      { height: 8, "aria-hidden": "true" },
      h("rect", { width: svgShare(Math.max(0, score ?? 0) / top), height: 8, rx: 2 }),
    );
  const line = (one) => [
    [one.name, bar(one)],
    scoreText(one.score),
    one.errors,
    dollars(one.cost_usd),
    duration(one.seconds),
  ];
  const difference = ({ variant, against, cases, difference, low, high, verdict }) =>
    h(
      "p",
      null,
      h(
        "span.badge",
        { "data-state": { worse: "failed", better: "completed" }[verdict] ?? "unused" },
        capital(verdict),
      ),
      ` ${variant} against ${against}: ${signed(difference)} (95%: ${signed(low)} to ${signed(high)}, ${count(cases, "case")})`,
    );
  return h(
    "section.card.figures",
    { key: "variants", "aria-label": "Variants" },
    h("h2", null, "Variants"),
    table("Variants", ["Name", "Score", "Errors", "Cost of a try", "Time of a try"], variants.map(line)),
    comparisons.map(difference),
  );
}

// Errors come first, then the cases on which the variants differ most, then the lowest scores.
function casesView(name, variants) {
  const rows = variants[0].cases.map((_, index) => {
    const cases = variants.map((variant) => variant.cases[index]);
    const scores = cases.map(({ score }) => score ?? 0);
    const hasError = cases.some(({ trials }) => trials.some(({ error }) => error));
    return { cases, hasError, low: Math.min(...scores), spread: Math.max(...scores) - Math.min(...scores) };
  });
  rows.sort((a, b) => b.hasError - a.hasError || b.spread - a.spread || a.low - b.low);
  const cell = ({ score, trials }, index) => {
    const runs = trials.flatMap((trial) => trial.runs);
    const link = (run, n) => [
      " ",
      h("a", { href: linkTo({ view: "trial", name, run }) }, runs.length > 1 ? `trace ${n + 1}` : "trace"),
    ];
    const error = trials.find((trial) => trial.error)?.error;
    const worst = trials.find(({ scores }) => Object.values(scores).some((one) => one < 1));
    const why = worst && [
      Object.entries(worst.scores)
        .map((pair) => pair.join(" scores "))
        .join(", "),
      worst.remark && `. ${worst.remark}`,
    ];
    const state = error ? "failed" : score < 1 ? "waiting" : "completed";
    return h(
      "div",
      null,
      h("div.label", null, variants[index].name),
      h("span.badge", { "data-state": state }, score == null ? "Error" : scoreText(score)),
      runs.map(link),
      (error || why) && h(error ? "p.error" : "p.hint", null, error ?? why),
    );
  };
  const line = ({ cases: [{ id, where }], cases }) =>
    h("li.case", { key: id }, h("div", null, h("strong", null, id), h("p.hint", null, where)), cases.map(cell));
  return h(
    "section.card",
    { key: "cases", "aria-label": "Cases" },
    h("h2", null, "Cases"),
    h("ol", null, paged(`${name}/cases`, rows, 50, line)),
  );
}

// By execution: what has come of this page's request for the run as a case.
const keptCases = new Map();

function keepAsCaseButton(trace) {
  const click = async () => {
    keptCases.set(trace.execution, {});
    view.redraw();
    const outcome = await source.get("run/case", { id: address().run }).then(
      (made) => ({ made }),
      (error) => ({ refusal: error.message }),
    );
    keptCases.set(trace.execution, outcome);
    view.redraw();
  };
  return isLivePage() && !isOpen(trace.status) && !trace.parent && button("button", "Keep as a case", click);
}

function caseView(trace) {
  const { made, refusal } = keptCases.get(trace.execution) ?? {};
  if (!keptCases.has(trace.execution)) return null;
  const card = (...content) =>
    h("section.card", { key: "case", "aria-label": "Case" }, h("h2", null, "This run as a case"), content);
  if (!made) return card(insteadOf(null, refusal));
  const key = `${trace.execution}/expects`;
  const line = `${JSON.stringify(view.open.has(key) ? { ...made, expected: trace.result } : made)}\n`;
  const expects = h("input", { type: "checkbox", checked: view.open.has(key), on: { change: () => toggle(key) } });
  return card(
    h(
      "p.hint",
      null,
      "It has the input, the tools’ results and people’s answers. Add this line to your file of cases.",
    ),
    trace.result != null && h("label", null, expects, "Expect this very result"),
    h("div.value.source", { tabindex: 0 }, longText(`${trace.execution}/case`, "pre", line)),
    h(
      "div.buttons",
      null,
      button("button", "Download the case", () => download(line, trace.run, "jsonl")),
    ),
  );
}
