// Goalward viewer: statistics across runs, as charts by action and as tables.
"use strict";

const CHART_ROWS = 10;

const statsScreen = {
  load: (wanted) => source.stats({ ...filtersIn(wanted), q: null }),
  pause: () => 15_000,
  title: () => "Statistics",
  ignoresTenant: !source.live, // An export has only the figures of all its runs.
  draw(stats, wanted, refusal) {
    const agents = [...(page.agents ?? []), ...(stats?.agents ?? [])].map(({ name }) => name);
    return screen(
      "Statistics",
      source.live && filterBar(wanted, { agents, states: STATES.filter((state) => !isOpen(state)) }),
      h("p.hint", null, "These are the runs that have ended. What open runs have spent so far is not counted."),
      stats?.unreadable > 0 &&
        h("p.error", null, `${count(stats.unreadable, "run")} could not be read, perhaps for lack of a codec.`),
      insteadOf(stats?.agents, filterProblem() ?? refusal, "No run that has ended matches.") ?? statsView(stats),
    );
  },
};

const spendOf = (one) => (one.spend_usd == null ? `over ${dollars(one.known_spend_usd)}` : dollars(one.spend_usd));
const failuresOf = (one) => Math.round(one.failure_rate * one.count);

function statsView({ agents, actions, tools, models }) {
  const time = (one) => `${duration(one.median_seconds)} / ${duration(one.p95_seconds)}`;
  const failures = (one) =>
    `${failuresOf(one).toLocaleString("en")} of ${one.count.toLocaleString("en")} (${percent(one.failure_rate)})`;
  return [
    h(
      "div.charts",
      null,
      chart("Spend by action", "in all", "planned", actions, (one) => [one.known_spend_usd], spendOf),
      chart("Time by action", "median / p95", "running", actions, (one) => [one.p95_seconds, one.median_seconds], time),
      chart("Failures by action", "share of its steps", "failed", actions, (one) => [one.failure_rate], failures),
    ),
    Object.entries({ Agents: agents, Actions: actions, Tools: tools, Models: models }).map(
      ([title, rows]) => rows.length > 0 && statsTable(title, rows),
    ),
  ];
}

// One bar for each action, largest first. `lengths` gives one value, or a pale one and then a solid one.
function chart(title, unit, state, actions, lengths, words) {
  const rows = actions.filter((one) => lengths(one)[0] > 0).sort((a, b) => lengths(b)[0] - lengths(a)[0]);
  const bar = (length, index, all) =>
    h("rect", {
      width: svgShare(length / lengths(rows[0])[0]),
      height: 8,
      rx: 2,
      class: index < all.length - 1 && "pale",
    });
  const draw = (one) =>
    h(
      "li",
      null,
      h(
        "div.line",
        null,
        h("span", null, one.name, h("span.hint", null, ` ${one.agent}`)),
        h("span.aside", null, words(one)),
      ),
      h("svg", { height: 8, "aria-hidden": "true" }, lengths(one).map(bar)),
    );
  return h(
    "section.card.chart",
    { "aria-label": title, "data-state": state },
    h("h2", null, title, h("span.hint", null, unit)),
    rows.length ? h("ol", null, paged(title, rows, CHART_ROWS, draw)) : h("p.hint", null, "None recorded."),
  );
}

function statsTable(title, rows) {
  const columns = [
    ["Count", (one) => one.count.toLocaleString("en")],
    ["Failed", (one) => percent(one.failure_rate)],
    title !== "Tools" && ["Fell back", (one) => percent(one.fallback_rate)],
    ["Median", (one) => duration(one.median_seconds)],
    ["p95", (one) => duration(one.p95_seconds)],
    ["Spend", spendOf],
    ["Each", (one) => dollars(one.measured_cost_usd)],
    title === "Actions" && ["Declared cost", (one) => (one.declared_cost == null ? "" : figure(one.declared_cost))],
  ].filter(Boolean);
  const line = (one) => [
    [one.name, one.agent && h("span.hint", null, ` ${one.agent}`)],
    ...columns.map(([, cell]) => cell(one)),
  ];
  return h(
    "section.card.figures",
    { key: title, "aria-label": title },
    h("h2", null, title),
    table(title, ["Name", ...columns.map(([name]) => name)], rows.map(line)),
  );
}
