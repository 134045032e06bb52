// Goalward viewer: the address holds what is on show and its filters, so that each view can be linked to.
"use strict";

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function linkTo(fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  return `#${given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&")}`;
}

const addressOf = (id) => linkTo({ run: id });
const addressOfChat = ({ agent, id, tenant }) => linkTo({ view: "chat", agent, id, tenant });

// A trace names its conversation as any tenant, the agent, a slash and the encoded id.
function conversationOf({ conversation }) {
  const [, tenant, agent, id] = conversation.match(/^(?:tenant=([^:/]+):)?([^/]*)\/(.*)/);
  return { agent, id: decodeURIComponent(id), tenant };
}
