// Goalward viewer: the bar of filters above a list or the statistics. Their values live in the address.
"use strict";

const STATES = ["running", "waiting", "completed", "failed", "stuck", "cancelled", "stopped", "blocked"];
const TIME_FILTERS = ["since", "before"];

// The address has an instant, and the control the reader's local time.
function localTime(at) {
  const date = new Date(at);
  return isNaN(date) ? "" : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

function filterBar(wanted, { agents, states, hasSearch }) {
  const apply = (event) => {
    event.preventDefault();
    const value = ({ name, value }) => [
      name,
      value && TIME_FILTERS.includes(name) ? new Date(value).toISOString() : value.trim(),
    ];
    const controls = [...event.currentTarget.querySelectorAll("[name]")];
    const link = linkTo({ view: address().view, ...Object.fromEntries(controls.map(value)) });
    if (link === linkTo(address())) return;
    // Unlike setting the hash, this lets the page follow at once, before more can be typed and then overwritten.
    history.pushState(null, "", link);
    followAddress();
  };
  const select = (name, any, options, words = (option) => option) =>
    h(
      "select",
      { name },
      h("option", { value: "" }, any),
      options.map((option) =>
        h("option", { key: option, value: option, selected: option === wanted[name] }, words(option)),
      ),
    );
  const named = (label, control) => h("label", { "data-filter": control.name }, h("span.hint", null, label), control);
  const names = [...new Set([...agents, wanted.agent].filter(Boolean))].sort();
  return h(
    "form.filters",
    { role: "search", on: { submit: apply, change: apply } },
    hasSearch &&
      named("Search", h("input", { name: "q", type: "search", placeholder: "An id, the start of an input, a reason" })),
    named("Agent", select("agent", "Any", names)),
    named("State", select("state", "Any", states, capital)),
    named("Tag", h("input", { name: "tag", placeholder: "name=value" })),
    named("From", h("input", { name: "since", type: "datetime-local" })),
    named("Before", h("input", { name: "before", type: "datetime-local" })),
    h("button", { type: "submit", hidden: true }),
  );
}

// Called when the address changes, and not on a refresh, which would undo what is being typed.
function fillFilters(wanted) {
  for (const control of document.querySelectorAll(".filters [name]")) {
    const given = wanted[control.name] ?? "";
    const value = TIME_FILTERS.includes(control.name) ? localTime(given) : given;
    if (control.value.trim() !== value) control.value = value;
  }
}

const filtersIn = ({ q, agent, state, tag, since, before }) => ({ q, agent, state, tag, since, before });
