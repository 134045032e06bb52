// Goalward viewer: recent runs and saved facts.
"use strict";

function runCards(runs, current, more) {
  if (!runs.length) return h("p.hint", null, byId("state").value ? "No runs match." : "No runs yet.");
  const card = (run) =>
    h(
      "li",
      { key: run.run },
      h(
        "a.run-card",
        { href: addressOf(run.run), "aria-current": run.run === current && "page" },
        h("span.line", null, h("strong", null, run.agent), badge(run.state)),
        h("span.gist", null, gistOfHeadline(run.headline) || run.run),
        h("span.line.hint", null, when(run.started_at), run.state === "running" ? "" : dollars(run.usage.cost_usd)),
      ),
    );
  const button = more && h("li.more", null, h("button.quiet", { type: "button", on: { click: more } }, "Show more"));
  return h("ul.run-cards", null, runs.map(card), button);
}

function factList(facts) {
  if (!facts.length) return h("p.hint", null, "Nothing is saved yet.");
  const item = ({ scope, name, value, saved_at }) => {
    const key = `fact ${JSON.stringify([scope, name])}`;
    const summary = [h("strong", null, name), h("span.said", null, clip(asText(value), 120))];
    const body = () => [valueView(`${key}/value`, value), h("p.hint", null, `${scope} · `, when(saved_at))];
    return h("li", { key }, fold(key, "fact", summary, body));
  };
  const newest = facts.toSorted((a, b) => new Date(b.saved_at) - new Date(a.saved_at));
  return h("ul.card.fact-list", null, paged("facts", newest, 10, item));
}
