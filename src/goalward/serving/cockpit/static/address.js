// Goalward viewer: the address holds what is on show and its filters, so that each view can be linked to.
"use strict";

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// The filter by tenant holds on every screen, so a link keeps it unless it names a tenant itself.
function linkTo(fields) {
  const all = "tenant" in fields ? fields : { ...fields, tenant: view.tenant };
  const given = Object.entries(all).filter(([, value]) => value);
  return `#${given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&")}`;
}

// An evaluation's runs are in its report alone.
const addressOf = (id) => linkTo(address().view === "trial" ? { ...address(), run: id } : { run: id });
const tenantOf = (id) => /^tenant=([^:/]+):/.exec(id)?.[1];
const addressOfChat = ({ agent, id, tenant }) => linkTo({ view: "chat", agent, id, tenant });

// A trace names its conversation as any tenant, the agent, a slash and the encoded id.
function conversationOf({ conversation }) {
  const [, tenant, agent, id] = conversation.match(/^(?:tenant=([^:/]+):)?([^/]*)\/(.*)/);
  return { agent, id: decodeURIComponent(id), tenant };
}
