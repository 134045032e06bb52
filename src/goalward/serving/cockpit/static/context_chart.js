// Goalward viewer: how the context of a long loop grows from request to request, and where it was compacted.
"use strict";

const FEWEST_REQUESTS = 8;
const MOST_CHARTS = 3;

function contextCharts(trace) {
  const loops = stepsAndItems(trace).filter((step) => step.compactions || step.calls.length >= FEWEST_REQUESTS);
  return loops.slice(-MOST_CHARTS).map((step) => contextChart(trace, step));
}

// With `isPartial`, the step has only its latest calls. Their numbers are not known, so the chart leads nowhere.
function contextChart(trace, step, { isPartial = false } = {}) {
  const rows = rowsOf(trace, step);
  const requests = [];
  const compactions = [];
  rows.forEach(({ call }, position) => {
    if (call.type === "compacted") compactions.push(requests.length);
    else if (call.type === "model_called" && call.purpose !== "summary" && call.ran !== false && !call.error)
      requests.push({ call, position, size: call.spend.usage.input_tokens });
  });
  if (requests.length < (compactions.length ? 1 : FEWEST_REQUESTS)) return null;
  const known = requests.map(({ size }, index) => [index, size]).filter(([, size]) => size != null);
  const most = known.reduce((largest, [, size]) => Math.max(largest, size), 1);
  const facts = [
    `${isPartial ? "the latest " : ""}${count(requests.length, "request")}`,
    count(compactions.length, "compaction"),
    known.length ? `${count(known.at(-1)[1], "token")} in the latest` : "the model does not report its tokens",
  ].join(" · ");
  const goTo = (index) => {
    const { call, position } = requests[Math.max(0, Math.min(requests.length - 1, index))];
    const key = stepKey(trace, step);
    showStep(trace, step);
    revealCalls(key, position - 3, position + 6);
    document.querySelector(`[data-fold="${CSS.escape(callKey(key, call))}"] > summary`)?.focus();
  };
  const click = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    goTo(Math.floor(((clientX - left) / width) * requests.length));
  };
  const outline = known.map(([index, size]) => `H${index}V${most - size}h1`).join("");
  return h(
    "section.card.context",
    { key: stepKey(trace, step), "aria-label": "Context" },
    h(
      "h2",
      null,
      "Context",
      h("span.hint", null, `of ${step.action}${step.item ? `, item ${step.item}` : ""} · ${facts}`),
    ),
    h(
      "div.axis.above",
      null,
      known.length > 0 && count(most, "token"),
      compactions.length > 0 && h("span.why", null, "| compacted"),
    ),
    h(
      "svg",
      {
        viewBox: `0 0 ${requests.length} ${most * 1.1}`,
        preserveAspectRatio: "none",
        "aria-hidden": "true",
        on: isPartial ? {} : { click },
      },
      h("path.size", { d: `M0 ${most}${outline}V${most}Z` }),
      h("path.compactions", { d: compactions.map((index) => `M${index} ${most * 1.02}V${most * 1.1}`).join("") }),
    ),
    !isPartial && [
      h(
        "div.axis",
        { "aria-hidden": "true" },
        h("span", null, "request 1"),
        h("span", null, requests.length.toLocaleString("en")),
      ),
      goToForm((number) => goTo(number - 1)),
    ],
  );
}

// It is drawn anew with its chart, so that it knows the latest requests. What is typed stays, as the field does.
function goToForm(goTo) {
  const submit = (event) => {
    event.preventDefault();
    goTo(Number(event.currentTarget.elements.request.value));
  };
  const field = h("input", { name: "request", type: "number", min: 1, required: true });
  return h(
    "form.buttons",
    { on: { submit } },
    h("label.hint", null, "Go to request ", field),
    h("button", { type: "submit" }, "Go"),
  );
}
