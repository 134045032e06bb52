// Goalward viewer: the address picks the run, and polling keeps the page live.
"use strict";

const MOST_RUNS = source.live ? 500 : Infinity;
const page = {
  id: null,
  shown: null,
  missing: null,
  agents: null,
  runs: null,
  facts: null,
  limit: 12,
  troubles: new Map(),
};

function draw() {
  const more = () => {
    page.limit = Math.min(page.limit * 2, MOST_RUNS);
    polls.runs();
  };
  // The list lags behind the run on show, which is read from its history.
  const trace = page.shown?.trace;
  const runs = page.runs?.map((run) =>
    trace && run.run === page.id ? { ...run, state: trace.status, usage: trace.usage } : run,
  );
  if (runs) render(byId("runs"), runCards(runs, page.id, runs.length >= page.limit && page.limit < MOST_RUNS && more));
  if (page.facts) render(byId("facts"), factList(page.facts));
  render(byId("main"), mainView());
  if (trace) followInGraph(trace);
  document.title = trace ? `${capital(trace.status)} · ${trace.agent} · Goalward` : "Goalward";
  const trouble = [...new Set(page.troubles.values())].join(" ");
  render(byId("trouble"), trouble && `${trouble} This page keeps trying.`);
  byId("trouble").hidden = !trouble;
}

function mainView() {
  if (page.shown) return runView(page.shown);
  if (page.missing) return emptyView("This run cannot be shown", page.missing);
  if (page.id) return h("p.empty", null, "Loading the run…");
  return emptyView(
    "Every run explains itself",
    "Start a run, or open a recent one, to see its plan, each step and call, and what it cost.",
  );
}

// Calls `load` again after the pause that `apply` returns. The function returned loads at once.
function poll(name, load, apply) {
  let timer;
  let turn = 0;
  return async function now() {
    clearTimeout(timer);
    const [mine, began] = [++turn, performance.now()];
    const { value, error } = await load().then(
      (value) => ({ value }),
      (error) => ({ error }),
    );
    if (mine !== turn) return;
    if (error) page.troubles.set(name, error.message);
    else page.troubles.delete(name);
    const pause = error ? 1500 : apply(value);
    // A long history is slow to read, so it is read less often.
    const wait = Math.max(pause, error ? 0 : 3 * (performance.now() - began), document.hidden ? 15_000 : 0);
    if (source.live) timer = setTimeout(now, wait);
    draw();
  };
}

async function loadRun() {
  try {
    return { shown: page.id ? await source.run(page.id) : null };
  } catch (error) {
    if (error.status >= 400 && error.status < 500) return { shown: null, missing: error.message };
    throw error;
  }
}

function applyRun({ shown, missing }) {
  const [before, status] = [page.shown?.trace.status, shown?.trace.status];
  Object.assign(page, { shown, missing });
  if (status && status !== before) {
    byId("announcer").textContent = `The run is ${status}.`;
    if (before) refreshLists();
  }
  // An ended run can still be retried under the same id.
  return { running: 350, waiting: 1200 }[status] ?? 10_000;
}

function applyAgents(agents) {
  const known = JSON.stringify(agents);
  if (known !== page.agents) {
    page.agents = known;
    byId("launcher").hidden = !agents.length;
    if (agents.length) byId("launcher").replaceChildren(...launcher(agents, (id) => (location.hash = addressOf(id))));
  }
  return 5000;
}

function keeping(name, pause) {
  return (value) => {
    page[name] = value;
    return pause;
  };
}

const polls = {
  run: poll("run", loadRun, applyRun),
  runs: poll("runs", () => source.runs(byId("state").value, page.limit), keeping("runs", 2000)),
  ...(source.live && {
    facts: poll("facts", source.facts, keeping("facts", 5000)),
    agents: poll("agents", source.agents, applyAgents),
  }),
};

function refreshLists() {
  polls.runs();
  polls.facts?.();
}

function refreshAll() {
  Object.values(polls).forEach((now) => now());
}

async function followAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1)).get("run");
  const id = wanted || (source.live ? null : (await source.runs("", 1))[0].run);
  Object.assign(page, { id, shown: null, missing: null });
  draw();
  await Promise.all([polls.run(), polls.runs(), polls.facts?.(), polls.agents?.()]);
  // On a narrow screen the run is below the form and the cards.
  const { top } = byId("main").getBoundingClientRect();
  if (wanted && (top < 0 || top > innerHeight / 3)) byId("main").scrollIntoView();
}

function setUpTheme() {
  const themes = ["auto", "light", "dark"];
  const set = (theme) => {
    document.documentElement.dataset.theme = theme;
    byId("theme").textContent = `Theme: ${theme}`;
  };
  // Storage throws where the browser blocks it, and the choice then lasts for this visit.
  const remembering = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  set(themes.find((theme) => theme === remembering((store) => store.getItem("goalward-theme"))) ?? "auto");
  byId("theme").onclick = () => {
    const next = themes[(themes.indexOf(document.documentElement.dataset.theme) + 1) % themes.length];
    set(next);
    remembering((store) => store.setItem("goalward-theme", next));
  };
}

view.redraw = draw;
setUpTheme();
byId("skip").onclick = () => byId("main").focus();
byId("state").onchange = polls.runs;
if (!source.live) {
  byId("edition").textContent = "Recorded runs";
  byId("runs-title").textContent = "Runs";
  byId("memory").hidden = true;
}
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => document.hidden || refreshAll());
followAddress();
