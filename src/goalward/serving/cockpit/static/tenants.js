// Goalward viewer: the filter by tenant, and each tenant's spend against its limit.
"use strict";

// Those that have a limit or have called a model, and those of any run that this page has listed.
const tenantNames = new Set();
const isOfChosenTenant = ({ tenant }) => !view.tenant || tenant === view.tenant;

async function loadTenantNames() {
  for (const { tenant } of await source.limits({ tenant: null })) tenantNames.add(tenant);
}

function drawTenantFilter(screen) {
  const listed = [source.summaries, page.runs, Array.isArray(page.loaded) && page.loaded].filter(Boolean).flat();
  for (const one of [...listed, view]) if (one.tenant) tenantNames.add(one.tenant);
  const names = [...new Set([...(page.me?.tenants ?? tenantNames), view.tenant])].filter(Boolean).sort();
  const change = ({ target }) => (location.hash = linkTo({ ...address(), older: null, tenant: target.value }));
  const options = names.map((name) => h("option", { key: name }, name));
  const select = h(
    "select",
    { "aria-label": "Show the tenant", on: { change } },
    h("option", { value: "" }, "All tenants"),
    options,
  );
  const hasChoice = names.length > (page.me?.tenants ? 1 : 0);
  render(byId("tenant"), hasChoice && !screen.ignoresTenant && select);
  for (const shown of byId("tenant").children) shown.value = view.tenant ?? "";
  for (const note of document.querySelectorAll(".for-tenant"))
    render(note, view.tenant && `For the tenant ${view.tenant}.`);
  for (const field of document.querySelectorAll(".of-tenant")) followTenantFilter(field);
}

// A form's field for the tenant changes with the filter, and can then be set otherwise.
function followTenantFilter(field) {
  if (field.dataset.filter === (view.tenant ?? "")) return;
  field.dataset.filter = view.tenant ?? "";
  if (!page.me.tenants?.includes(view.tenant)) return;
  field.value = view.tenant;
  saveDraft(field.form);
}

const tenantsScreen = {
  load: () => source.limits(),
  pause: () => 5000,
  title: () => "Tenants",
  draw: (limits, _, refusal) =>
    screen(
      "Tenants",
      h(
        "p.hint",
        null,
        "What each tenant’s model calls have cost, with those of open runs. Set a limit with ",
        h("code", null, "goalward limit"),
        ".",
      ),
      insteadOf(limits, refusal, "No tenant has a limit or has called a model.") ??
        h("ol.card.rows", null, paged("tenants", limits, 50, limitRow)),
    ),
};

function limitRow({ tenant, usd, per, spent_usd, reserved_usd, resets_at, calls_at_once, calls_under_way }) {
  const share = usd == null ? null : usd ? spent_usd / usd : 1;
  const [state, words] =
    share == null
      ? ["unused", "No limit"]
      : [share >= 1 ? "failed" : share >= 0.8 ? "waiting" : "completed", percent(share)];
  const period = per === "total" ? "in all" : per === "day" ? "today" : `this ${per}`;
  const facts = [
    `${dollars(spent_usd)}${usd == null ? "" : ` of ${dollars(usd)}`} ${period}`,
    reserved_usd > 0 && `${dollars(reserved_usd)} reserved`,
    `${calls_at_once == null ? count(calls_under_way, "call") : `${calls_under_way} of ${count(calls_at_once, "call")}`} under way`,
  ];
  const bar = (selector, part) => h(selector, { width: svgShare(Math.min(1, part)), height: 8, rx: 2 });
  const details = [
    h("p", null, facts.filter(Boolean).join(" · ")),
    share != null &&
      h(
        "div.chart",
        { "data-state": state },
        h(
          "svg",
          { height: 8, "aria-hidden": "true" },
          bar("rect.pale", share + (usd && reserved_usd / usd)),
          bar("rect", share),
        ),
      ),
  ];
  const aside = resets_at && h("span", null, "resets ", when(resets_at));
  return row(
    tenant,
    h("span.badge", { "data-state": state }, words),
    linkTo({ view: "runs", tenant }),
    tenant,
    details,
    aside,
  );
}
