// A customer and a member of staff use the support example through AG-UI's own client. Prints what each has seen.
import { createRequire } from "node:module";

const [packages, url, thread] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${packages}/`)("@ag-ui/client");
const as = (user) => new HttpAgent({ url, threadId: thread, headers: { Authorization: `Bearer ${user}-token` } });
const seen = (agent) =>
  agent.messages.map(({ role, content, toolCalls }) => [role, content ?? toolCalls[0].function.name]);

const ada = as("ada");
const report = {};

ada.addMessage({ id: "m1", role: "user", content: "Hello" });
const drop = {
  onTextMessageContentEvent({ event }) {
    report.beforeDrop = event.delta;
    setTimeout(() => ada.abortRun());
  },
};
await ada.runAgent({}, drop).catch(() => {});
console.error("dropped");
await ada.runAgent();
report.afterDrop = seen(ada);

ada.addMessage({ id: "m2", role: "user", content: "My lamp is broken" });
let waits;
const isWaiting = new Promise((resolve) => (waits = resolve));
const steps = [];
const turn = ada.runAgent({}, { onCustomEvent: () => waits(), onStepStartedEvent: ({ event }) => void steps.push(event.stepName) });
await isWaiting;

const staff = as("staff");
await staff.runAgent({}, { onRunFinishedEvent: ({ event }) => void (report.interrupts = event.outcome.interrupts) });
const payload = { approved: true, editedArgs: { order: "A-1", amount: 100 } };
await staff.runAgent({ resume: [{ interruptId: report.interrupts[0].id, status: "resolved", payload }] });
report.result = (await turn).result;

const reloaded = as("ada");
await reloaded.runAgent();
console.log(JSON.stringify({ ...report, steps, ada: seen(ada), staff: seen(staff), reloaded: seen(reloaded) }));
