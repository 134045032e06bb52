// Goalward viewer: the address picks the screen, and polling keeps it live.
"use strict";

// A screen has `load`, the `pause` before it loads again, a `title` and `draw`. It lists only the chosen tenant's
// things, unless it has `ignoresTenant`.
const SCREENS = {
  runs: runsScreen,
  conversations: conversationsScreen,
  chat: chatScreen,
  stats: statsScreen,
  ...(source.live && {
    inbox: inboxScreen,
    tenants: tenantsScreen,
    schedules: schedulesScreen,
    evaluations: evaluationsScreen,
    evaluation: evaluationScreen,
    trial: trialScreen,
  }),
};
const LISTED_UNDER = { chat: "conversations", evaluation: "evaluations", trial: "evaluations" };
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
  isStale: false,
};

function draw() {
  const { screen, loaded, wanted } = page;
  const wasAtEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 40;
  byId("columns").classList.toggle("alone", !screen.hasSidebar);
  if (screen.hasSidebar) drawSidebar(loaded?.trace);
  render(byId("main"), screen.draw(loaded, wanted, page.refusal));
  byId("main").classList.toggle("stale", page.isStale);
  restoreDrafts();
  drawTenantFilter(screen);
  screen.drawn?.(loaded);
  if (wasAtEnd && screen.followsEnd?.(loaded)) scrollTo(0, document.documentElement.scrollHeight);
  document.title = [screen.title(loaded), "Goalward"].filter(Boolean).join(" · ");
  render(byId("visitor"), visitorView());
  byId("evaluations").hidden = !source.live || Boolean(page.me?.tenants);
  render(byId("waiting"), page.inbox?.length > 0 && page.inbox.length.toLocaleString("en"));
  const trouble = [...new Set(troubles.values())].join(" ");
  render(byId("trouble"), trouble && `${trouble} This page keeps trying.`);
  byId("trouble").hidden = !trouble;
}

// The list lags behind the run on show, which is read from its history.
function drawSidebar(trace) {
  const id = page.wanted.run;
  const runs = page.runs?.map((run) =>
    trace && run.run === id ? { ...run, state: trace.status, usage: trace.usage, reason: trace.reason } : run,
  );
  render(byId("runs"), runs && runCards(runs, id));
  render(byId("facts"), page.facts && factList(page.facts));
}

async function loadScreen() {
  try {
    return { loaded: await page.screen.load(page.wanted, page.loaded), refusal: null };
  } catch (error) {
    if (error.status >= 400 && error.status < 500) return { loaded: null, refusal: error.message };
    if (page.isStale) page.loaded = null;
    throw error;
  }
}

function applyScreen({ loaded, refusal }) {
  const status = loaded?.trace?.status;
  if (status && status !== page.status) {
    byId("announcer").textContent = `The run is ${status}.`;
    if (page.status) refreshLists();
  }
  Object.assign(page, { loaded, refusal, status, isStale: false });
  return refusal ? 10_000 : page.screen.pause(loaded);
}

function applyAgents([me, agents]) {
  page.login = null;
  if (!sameJson([me, agents], [page.me, page.agents])) {
    Object.assign(page, { me, agents });
    byId("launcher").hidden = !(agents.length && may("operate"));
    if (agents.length) drawLauncher(agents, (id) => (location.hash = addressOf(id)));
  }
  return 15_000;
}

function keeping(name, pause) {
  return (value) => {
    page[name] = value;
    return pause;
  };
}

// Loads a part of the sidebar only while that is on show.
const inSidebar = (name, load) => async () => (page.screen.hasSidebar ? load() : page[name]);
const recentRuns = () => source.summaries?.filter(isOfChosenTenant) ?? source.runs({ limit: RECENT_RUNS });

const polls = {
  screen: poll("screen", loadScreen, applyScreen),
  runs: poll("runs", inSidebar("runs", recentRuns), keeping("runs", 4000)),
  ...(source.live && {
    facts: poll("facts", inSidebar("facts", source.facts), keeping("facts", 20_000)),
    agents: poll("agents", () => Promise.all([loadVisitor(), source.agents()]), applyAgents),
    inbox: poll("inbox", source.inbox, keeping("inbox", 15_000)),
    tenants: poll("tenants", loadTenantNames, () => 60_000),
  }),
};

function refreshLists() {
  for (const name of ["runs", "facts", "inbox"]) polls[name]?.();
}

// With `isFiltering`, the reader is typing in a filter. The old list then stays, dimmed, until the new one is there.
async function followAddress({ isFiltering = false } = {}) {
  const wanted = address();
  const screen = Object.hasOwn(SCREENS, wanted.view) ? SCREENS[wanted.view] : runScreen;
  const isChosen = Boolean(wanted.run);
  if (screen === runScreen) wanted.run ||= source.summaries?.[0].run;
  const loaded = isFiltering ? page.loaded : null;
  Object.assign(page, { screen, wanted, loaded, isStale: Boolean(loaded), refusal: null, status: null });
  const hasOtherTenant = !screen.ignoresTenant && view.tenant !== wanted.tenant;
  if (hasOtherTenant) {
    view.tenant = wanted.tenant;
    for (const name of ["runs", "facts", "inbox"]) page[name] = null;
  }
  wake();
  source.forget();
  shownRequests.clear();
  for (const link of document.querySelectorAll("a[data-view]")) {
    link.href = linkTo({ view: link.dataset.view });
    const isCurrent = link.dataset.view === (LISTED_UNDER[wanted.view] ?? wanted.view ?? "");
    link.ariaCurrent = isCurrent ? "page" : null;
  }
  if (screen !== runScreen) scrollTo(0, 0);
  draw();
  if (!isFiltering) fillFilters(wanted);
  await Promise.all([polls.screen(), polls.runs(), polls.facts?.(), hasOtherTenant && polls.inbox?.()]);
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

function refreshScreen() {
  wake();
  return polls.screen();
}

function refreshAll() {
  if (!document.hidden && isIdle()) Object.values(polls).forEach((now) => now());
  wake();
}

Object.assign(view, { redraw: draw, refresh: refreshScreen });
setUpTheme();
byId("skip").onclick = () => byId("main").focus();
if (!source.live) {
  byId("edition").textContent = "Recorded runs";
  byId("runs-title").textContent = "Runs";
  for (const part of document.querySelectorAll(".live-only")) part.hidden = true;
}
addEventListener("hashchange", () => followAddress());
addEventListener("focus", refreshAll);
document.addEventListener("visibilitychange", refreshAll);
followAddress();
for (const name of ["agents", "inbox", "tenants"]) polls[name]?.();
