// Goalward viewer: recent runs and saved facts.
"use strict";

// An open run has not reported all that it has spent. Its own page has the figure.
const costOf = (run) => (isOpen(run.state) ? "" : dollars(run.usage.cost_usd));

// A reason starts with the agent's name, and a stuck run's goes on with what is missing. What failed tells more.
function reasonOf({ agent, state, reason }) {
  const said = (reason ?? "").replace(`${agent}: `, "");
  return (state === "stuck" && /(?:: |; )(\S+ failed \(.*)/s.exec(said)?.[1]) || said;
}

function tagsOf(tags) {
  const link = (pair) => h("a.tag", { href: linkTo({ view: "runs", tag: pair.join("=") }) }, pair.join("="));
  return isObject(tags) && isNested(tags) && Object.entries(tags).map(link);
}

function runCards(runs, current) {
  if (!runs.length) return h("p.hint", null, "No runs yet.");
  const card = (run) =>
    h(
      "li",
      { key: run.run },
      h(
        "a.run-card",
        { href: addressOf(run.run), "aria-current": run.run === current && "page" },
        h("span.line", null, h("strong", null, run.agent), badge(run.state)),
        h("span.gist", null, gistOfHeadline(run.headline)),
        run.reason && h("span.gist.error", { title: run.reason }, reasonOf(run)),
        h("code.hint", null, run.run),
        h("span.line.hint", null, when(run.started_at), costOf(run)),
      ),
    );
  return h("ul.run-cards", null, runs.map(card));
}

function factList(facts) {
  if (!facts.length) return h("p.hint", null, "Nothing is saved yet.");
  const item = ({ scope: own, conversation, tenant, name, value, saved_at }) => {
    const scope = conversation ? `${own} in ${conversation}` : tenant ? `${own} of ${tenant}` : own;
    const key = `fact ${JSON.stringify([scope, name])}`;
    const summary = [h("strong", null, name), h("span.said", null, clip(asText(value), 120))];
    const body = () => [valueView(`${key}/value`, value), h("p.hint", null, `${scope} · `, when(saved_at))];
    return h("li", { key }, fold(key, "fact", summary, body));
  };
  const newest = facts.toSorted((a, b) => new Date(b.saved_at) - new Date(a.saved_at));
  return h("ul.card.fact-list", null, paged("facts", newest, 10, item));
}
