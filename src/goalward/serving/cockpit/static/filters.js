// Goalward viewer: the bar of filters above a list or the statistics. Their values live in the address.
"use strict";

const WENT_WRONG = "failed,stuck,blocked";
const STATES = ["running", "waiting", "completed", WENT_WRONG, "failed", "stuck", "cancelled", "stopped", "blocked"];
const PERIODS = {
  "1h": "The last hour",
  "24h": "The last 24 hours",
  "7d": "The last 7 days",
  "30d": "The last 30 days",
};
const TIME_FILTERS = { since: "From", before: "Before" };
const [FIRST_DAY, LAST_DAY] = ["1971-01-02", "2199-12-30"];
const TYPING_MS = 300;
let filterTimer;

// The address has an instant, and the controls the reader's local day and time. No time stands for the day's start.
function localDayAndTime(at) {
  const date = new Date(at);
  if (isNaN(date)) return ["", ""];
  const [day, time] = new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16).split("T");
  return [day, time === "00:00" ? "" : time];
}

// Why the bar does not say what to show. No results stand under it meanwhile, since they would not be what it says.
function filterProblem() {
  const controls = document.querySelector(".filters")?.elements;
  for (const [name, label] of controls ? Object.entries(TIME_FILTERS) : []) {
    const [day, time] = [controls[name], controls[`${name}-time`]];
    if (!day.validity.valid || (time.value && !day.value)) return `“${label}” needs a whole date, from 1971 to 2199.`;
    if (!time.validity.valid) return `The time of “${label}” is not whole. Finish it, or clear it.`;
  }
  return null;
}

function applyFilters(form) {
  clearTimeout(filterTimer);
  if (filterProblem()) return view.redraw();
  const { elements } = form;
  const instant = (name) =>
    elements[name].value &&
    new Date(`${elements[name].value}T${elements[`${name}-time`].value || "00:00"}`).toISOString();
  const typed = ["q", "agent", "state", "tag", "last"].map((name) => [name, elements[name]?.value.trim()]);
  const times = Object.keys(TIME_FILTERS).map((name) => [name, instant(name)]);
  const link = linkTo({ view: address().view, ...Object.fromEntries([...typed, ...times]) });
  if (link === linkTo({ ...address(), older: null })) return view.redraw();
  // Unlike setting the hash, this lets the page follow at once, and leaves alone what is typed meanwhile.
  history.pushState(null, "", link);
  followAddress({ isFiltering: true });
}

// A filter applies as it is typed. On leaving its field would be too late: the list would move under a click.
function filterBar(wanted, { agents, states, hasSearch }) {
  const input = ({ target, currentTarget: form }) => {
    if (target.name === "last") for (const one of form.querySelectorAll(".instant input")) one.value = "";
    else if (target.closest(".instant")) form.elements.last.value = "";
    clearTimeout(filterTimer);
    if (target.options) applyFilters(form);
    else filterTimer = setTimeout(() => applyFilters(form), TYPING_MS);
  };
  const submit = (event) => {
    event.preventDefault();
    applyFilters(event.currentTarget);
  };
  // A date that is only begun sends no "input".
  const keyup = (event) =>
    event.target.closest(".instant") && /^[\dap]$|Backspace|Delete|Arrow[UD]/.test(event.key) && input(event);
  const select = (name, any, options, words = (option) => option) =>
    h(
      "select",
      { name },
      h("option", { value: "" }, any),
      [...new Set([...options, wanted[name]].filter(Boolean))].map((option) =>
        h("option", { key: option, value: option, selected: option === wanted[name] }, words(option)),
      ),
    );
  const named = (label, control) => h("label", { "data-filter": control.name }, h("span.hint", null, label), control);
  const instant = ([name, label]) =>
    h(
      "div.instant",
      null,
      named(label, h("input", { name, type: "date", min: FIRST_DAY, max: LAST_DAY })),
      h("input", {
        name: `${name}-time`,
        type: "time",
        "aria-label": `${name === "since" ? "Start" : "End"} time, optional`,
      }),
    );
  return h(
    "form.filters",
    { role: "search", novalidate: true, on: { submit, input, keyup } },
    hasSearch &&
      named("Search", h("input", { name: "q", type: "search", placeholder: "Words of an id, an input or a reason" })),
    named("Agent", select("agent", "Any", agents.toSorted())),
    named(
      "State",
      select("state", "Any", states, (state) => (state === WENT_WRONG ? "Went wrong" : capital(state))),
    ),
    named("Tag", h("input", { name: "tag", placeholder: "name=value" })),
    named(
      "Started",
      select("last", "Any time", Object.keys(PERIODS), (period) => PERIODS[period] ?? period),
    ),
    Object.entries(TIME_FILTERS).map(instant),
    h("button", { type: "submit", hidden: true }),
  );
}

// Called when the address changes, and not on a refresh, which would undo what is being typed.
function fillFilters(wanted) {
  clearTimeout(filterTimer);
  const shown = { ...wanted };
  for (const name of Object.keys(TIME_FILTERS)) [shown[name], shown[`${name}-time`]] = localDayAndTime(wanted[name]);
  for (const control of document.querySelectorAll(".filters [name]")) control.value = shown[control.name] ?? "";
}

function filtersIn({ q, agent, state, tag, last, since, before }) {
  const [, number, unit] = /^(\d{1,4})([hd])$/.exec(last) ?? [];
  if (last && !unit)
    throw Object.assign(new Error(`A period is written as 24h or 7d, unlike "${last}".`), { status: 422 });
  const start = last && new Date(Date.now() - number * (unit === "d" ? 24 : 1) * 3_600_000).toISOString();
  return { q, agent, state, tag, since: start && !(secondsBetween(start, since ?? start) > 0) ? start : since, before };
}
