// AG-UI's own client edits, regenerates, tries again and shares a thread with another tab. Prints what it has seen.
import { createRequire } from "node:module";

const [packages, url] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${packages}/`)("@ag-ui/client");
const seen = (agent) => agent.messages.map(({ content, toolCalls }) => content || toolCalls[0].function.name);
const report = {};

// Returns how a request has ended: with its error's code, its HTTP status, or "ok".
async function ending(agent, parameters = {}) {
  let code = "ok";
  await agent
    .runAgent(parameters, { onRunErrorEvent: ({ event }) => void (code = event.code) })
    .catch((error) => (code = error.status ?? error.message));
  return code;
}

const tab = new HttpAgent({ url, threadId: "one" });
const hello = { id: "m1", role: "user", content: "Hello" };
tab.setMessages([hello]);
report.tries = [await ending(tab), await ending(tab), seen(tab)];
tab.setMessages([hello]);
report.regenerated = [await ending(tab), seen(tab)];
tab.setMessages([{ ...hello, content: "Goodbye" }]);
report.edited = await ending(tab);

for (const withMessage of [false, true]) {
  const [first, second] = [0, 1].map(() => new HttpAgent({ url, threadId: `shared ${withMessage}` }));
  first.addMessage({ id: "m1", role: "user", content: "Refund" });
  await first.runAgent();
  await second.runAgent();
  const interruptId = first.pendingInterrupts[0].id;
  await second.runAgent({ resume: [{ interruptId, status: "resolved", payload: { approved: true } }] });
  const thanks = { id: "m2", role: "user", content: "Thanks" };
  if (withMessage) first.addMessage(thanks);
  const endings = [await ending(first, { resume: [{ interruptId, status: "cancelled" }] })];
  if (!withMessage) first.addMessage(thanks), endings.push(await ending(first));
  const reloaded = new HttpAgent({ url, threadId: first.threadId });
  await reloaded.runAgent();
  const sameIds = `${reloaded.messages.map(({ id }) => id)}` === `${first.messages.map(({ id }) => id)}`;
  report[first.threadId] = { endings: [...new Set(endings)], seen: seen(first), sameIds };
}
console.log(JSON.stringify(report));
