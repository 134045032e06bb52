// Goalward viewer: the address picks the screen, and polling keeps it live.
"use strict";

// A screen has `load`, the `pause` before it loads again, a `title` and `draw`.
const SCREENS = {
  runs: runsScreen,
  conversations: conversationsScreen,
  chat: chatScreen,
  stats: statsScreen,
  ...(source.live && { inbox: inboxScreen }),
};
const RECENT_RUNS = 12;
const page = {
  screen: runScreen,
  wanted: {},
  loaded: null,
  refusal: null,
  me: null,
  login: null,
  agents: null,
  runs: null,
  facts: null,
  inbox: null,
  troubles: new Map(),
};

function draw() {
  const { screen, loaded, wanted } = page;
  const wasAtEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 40;
  byId("columns").classList.toggle("alone", !screen.hasSidebar);
  if (screen.hasSidebar) drawSidebar(loaded?.trace);
  render(byId("main"), screen.draw(loaded, wanted, page.refusal));
  screen.drawn?.(loaded);
  if (wasAtEnd && screen.followsEnd?.(loaded)) scrollTo(0, document.documentElement.scrollHeight);
  document.title = [screen.title(loaded), "Goalward"].filter(Boolean).join(" · ");
  render(byId("visitor"), visitorView());
  render(byId("waiting"), page.inbox?.length > 0 && page.inbox.length.toLocaleString("en"));
  const trouble = [...new Set(page.troubles.values())].join(" ");
  render(byId("trouble"), trouble && `${trouble} This page keeps trying.`);
  byId("trouble").hidden = !trouble;
}

// The list lags behind the run on show, which is read from its history.
function drawSidebar(trace) {
  const id = page.wanted.run;
  const runs = page.runs?.map((run) =>
    trace && run.run === id ? { ...run, state: trace.status, usage: trace.usage, reason: trace.reason } : run,
  );
  if (runs) render(byId("runs"), runCards(runs, id));
  if (page.facts) render(byId("facts"), factList(page.facts));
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
    // What is slow to load is loaded less often.
    const wait = Math.max(pause, error ? 0 : 3 * (performance.now() - began), document.hidden ? 15_000 : 0);
    if (source.live) timer = setTimeout(now, wait);
    draw();
  };
}

async function loadScreen() {
  try {
    return { loaded: await page.screen.load(page.wanted, page.loaded), refusal: null };
  } catch (error) {
    if (error.status >= 400 && error.status < 500) return { loaded: null, refusal: error.message };
    throw error;
  }
}

function applyScreen({ loaded, refusal }) {
  const status = loaded?.trace?.status;
  if (status && status !== page.status) {
    byId("announcer").textContent = `The run is ${status}.`;
    if (page.status) refreshLists();
  }
  Object.assign(page, { loaded, refusal, status });
  return refusal ? 10_000 : page.screen.pause(loaded);
}

function applyAgents([me, agents]) {
  page.login = null;
  if (!sameJson([me, agents], [page.me, page.agents])) {
    Object.assign(page, { me, agents });
    byId("launcher").hidden = !(agents.length && may("operate"));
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

// Loads a part of the sidebar only while that is on show.
const inSidebar = (name, load) => async () => (page.screen.hasSidebar ? load() : page[name]);
const recentRuns = () => source.summaries ?? source.runs({ limit: RECENT_RUNS });

const polls = {
  screen: poll("screen", loadScreen, applyScreen),
  runs: poll("runs", inSidebar("runs", recentRuns), keeping("runs", 2000)),
  ...(source.live && {
    facts: poll("facts", inSidebar("facts", source.facts), keeping("facts", 5000)),
    agents: poll("agents", () => Promise.all([loadVisitor(), source.agents()]), applyAgents),
    inbox: poll("inbox", source.inbox, keeping("inbox", 10_000)),
  }),
};

function refreshLists() {
  for (const name of ["runs", "facts", "inbox"]) polls[name]?.();
}

async function followAddress() {
  const wanted = address();
  const screen = Object.hasOwn(SCREENS, wanted.view) ? SCREENS[wanted.view] : runScreen;
  const isChosen = Boolean(wanted.run);
  if (screen === runScreen) wanted.run ||= source.summaries?.[0].run;
  Object.assign(page, { screen, wanted, loaded: null, refusal: null, status: null });
  source.forget();
  shownRequests.clear();
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent =
      link.hash === linkTo({ view: wanted.view === "chat" ? "conversations" : wanted.view }) ? "page" : null;
  }
  if (screen !== runScreen) scrollTo(0, 0);
  draw();
  fillFilters(wanted);
  await Promise.all([polls.screen(), polls.runs(), polls.facts?.()]);
  // On a narrow screen the run is below the form and the cards.
  const { top } = byId("main").getBoundingClientRect();
  if (isChosen && (top < 0 || top > innerHeight / 3)) byId("main").scrollIntoView();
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

Object.assign(view, { redraw: draw, refresh: polls.screen });
setUpTheme();
byId("skip").onclick = () => byId("main").focus();
if (!source.live) {
  byId("edition").textContent = "Recorded runs";
  byId("runs-title").textContent = "Runs";
  byId("memory").hidden = byId("inbox").hidden = true;
}
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => document.hidden || Object.values(polls).forEach((now) => now()));
followAddress();
polls.agents?.();
polls.inbox?.();
