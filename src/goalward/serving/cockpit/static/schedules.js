// Goalward viewer: the schedules, with their next and last firings.
"use strict";

// By schedule, "sending" while this page pauses or resumes it, and then any refusal.
const scheduleChanges = new Map();

const schedulesScreen = {
  load: () => source.schedules(),
  pause: () => 5000,
  title: () => "Schedules",
  draw: (schedules, _, refusal) =>
    screen(
      "Schedules",
      h(
        "p.hint",
        null,
        "Times are in your own time zone. Add a schedule with ",
        h("code", null, "goalward schedule add"),
        ".",
      ),
      insteadOf(schedules, refusal, "There is no schedule.") ??
        h("ol.card.rows", null, paged("schedules", schedules, 50, scheduleRow)),
    ),
};

function scheduleRow({ id, agent, cron, timezone, is_paused, next_at, last_at, last_run, missed }) {
  const [verb, change] = [is_paused ? "resume" : "pause", scheduleChanges.get(id)];
  // The button changes its meaning only once the list shows the change, so a double click cannot undo it.
  const click = async (event) => {
    if (scheduleChanges.get(id)?.isSending || event.detail > 1) return;
    scheduleChanges.set(id, { isSending: true });
    view.redraw();
    const refusal = await source.send(`schedule/${verb}`, { id }).then(
      () => null,
      (error) => error.message,
    );
    await view.refresh();
    scheduleChanges.set(id, { refusal });
    view.redraw();
  };
  const firings = [
    next_at ? ["Next ", when(next_at)] : "No next firing",
    " · ",
    last_run ? h("a", { href: addressOf(last_run) }, "Last ", when(last_at)) : "It has not fired yet",
    missed > 0 && ` · ${count(missed, "firing")} missed`,
  ];
  const details = [
    h("p", null, firings),
    h("p.hint", null, `${agent} · `, h("code", null, cron), ` in ${timezone}`),
    change?.refusal && h("p.problem", { role: "alert" }, change.refusal),
  ];
  const state = h("span.badge", { "data-state": is_paused ? "waiting" : "completed" }, is_paused ? "Paused" : "Active");
  const control = may("operate") && button("button", capital(verb), click, { "aria-label": `${capital(verb)} ${id}` });
  const aside = h("span", { "aria-busy": String(Boolean(change?.isSending)) }, control);
  return row(id, state, linkTo({ view: "runs", q: `${id}-` }), id, details, aside);
}
