// Goalward viewer: the list of all runs, and the inbox of what waits for a person.
"use strict";

const RUNS_PER_PAGE = 50;

function screen(title, ...content) {
  return h("div.screen", { key: title }, h("h1", null, title), content);
}

// What stands in for a list that has nothing to show, or null if it has.
function insteadOf(items, refusal, none) {
  if (refusal) return h("p.problem", { role: "alert" }, refusal);
  return items?.length ? null : h("p.hint", null, items ? none : "Loading…");
}

// A page is named by the time of the last row before it, so that new rows do not shift it.
function pager(wanted, next) {
  return h(
    "div.buttons",
    null,
    wanted.older && h("a.button", { href: linkTo({ ...wanted, older: null }) }, "Newest"),
    next && h("a.button", { href: linkTo({ ...wanted, older: next }) }, "Older"),
  );
}

const runsScreen = {
  load: (wanted) =>
    source.runs({ ...filtersIn(wanted), before: wanted.older ?? wanted.before, limit: RUNS_PER_PAGE + 1 }),
  pause: () => 4000,
  title: () => "Runs",
  draw(runs, wanted, refusal) {
    const agents = [
      ...(page.agents ?? []).map(({ name }) => name),
      ...(source.summaries ?? runs ?? []).map(({ agent }) => agent),
    ];
    const shown = runs?.slice(0, RUNS_PER_PAGE);
    return screen(
      "Runs",
      filterBar(wanted, { agents, states: STATES, hasSearch: true }),
      insteadOf(runs, filterProblem() ?? refusal, "No runs match.") ?? h("ol.card.rows", null, shown.map(runRow)),
      wanted.state === "failed" &&
        h(
          "p.hint",
          null,
          "A run whose action raised, and that had no other route, is stuck. ",
          h("a", { href: linkTo({ ...wanted, older: null, state: WENT_WRONG }) }, "Show all that went wrong"),
        ),
      pager(wanted, runs?.length > RUNS_PER_PAGE && shown.at(-1).started_at),
    );
  },
};

function row(key, badge, href, title, details, aside) {
  const main = h("div.row-main", null, h("a.row-title", { href }, title), details);
  return h("li.row", { key }, h("div", null, badge), main, h("div.row-aside.hint", null, aside));
}

function runRow(run) {
  const about = [run.agent, run.is_sub_run && " (sub-run)", " · ", h("code", null, run.run), " ", tagsOf(run.tags)];
  const details = [run.reason && h("p.error", null, clip(reasonOf(run), 200)), h("p.hint", null, about)];
  const aside = [when(run.started_at), h("span", null, costOf(run))];
  return row(run.run, badge(run.state), addressOf(run.run), gistOfHeadline(run.headline) || run.run, details, aside);
}

// Rows only link to their runs. The list moves as requests are answered, and a request is shown whole on its card.
const inboxScreen = {
  load: async () => (page.inbox = await source.inbox()),
  pause: () => 3000,
  title: () => "Inbox",
  draw: (waiting, _, refusal) =>
    screen(
      "Inbox",
      h("p.hint", null, "Every approval and question that waits for a person, from the oldest run on."),
      insteadOf(waiting, refusal, "Nothing waits for a person.") ??
        h("ol.card.rows", null, paged("inbox", waiting, 50, inboxRow)),
    ),
};

function inboxRow({ run, agent, started_at, request }) {
  const kind = h("span.badge", { "data-state": "waiting" }, capital(request.kind));
  const [isApproval, text] = [request.kind === "approval", clip(request.text, 200)];
  const details = [isApproval && h("p.gist", null, text), h("p.hint", null, `${agent} · `, h("code", null, run))];
  const aside = [when(started_at), request.deadline && h("span", null, "until ", when(request.deadline))];
  return row(`${run} ${request.id}`, kind, addressOf(run), isApproval ? request.name : text, details, aside);
}
