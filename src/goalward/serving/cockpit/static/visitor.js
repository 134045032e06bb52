// Goalward viewer: who is logged in, and what their role lets the page offer. The server checks it again.
"use strict";

const ROLES = ["view", "approve", "operate"];
const may = (role) => ROLES.indexOf(page.me?.role) >= ROLES.indexOf(role);
const loginLink = (login) => `${login}?${new URLSearchParams({ at: location.hash.slice(1) })}`;

// A page that has just opened goes to the login. One in use only offers it, since leaving would lose what was typed.
async function loadVisitor() {
  try {
    return await source.me();
  } catch (error) {
    if (error.login && !page.me) location.replace(loginLink(error.login));
    page.login = error.login;
    throw error;
  }
}

function visitorView() {
  if (page.login) return h("a", { href: loginLink(page.login) }, "Log in");
  if (!page.me?.name) return null;
  const { name, role, tenants, logout } = page.me;
  const logOut = async () => {
    await fetch("logout", { method: "POST" });
    forgetAllDrafts();
    for (const name of ["runs", "facts", "inbox", "loaded"]) page[name] = null;
    Object.values(polls).forEach((now) => now());
  };
  const about = `${name}: ${role}, ${clip(tenants?.join(", ") ?? "all tenants", 60)}`;
  return [h("span.hint", null, about), logout && button("button.quiet", "Log out", logOut)];
}

// The tenant of something new: a field for a person who has several, and for one who has all, that of the filter.
function tenantChooser() {
  if (!page.me?.tenants) return { node: h("p.hint.for-tenant"), read: () => view.tenant };
  const options = page.me.tenants.map((name) => h("option", { selected: name === view.tenant }, name));
  const select = options.length > 1 && h("select.of-tenant", { "data-filter": view.tenant ?? "" }, options);
  return { node: select && labelled("Tenant", {}, select), read: () => (select ? select.value : undefined) };
}
