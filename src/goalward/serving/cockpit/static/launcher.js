// Goalward viewer: starts a run, from the assistant's task box or from a form for any other agent.
"use strict";

const SAMPLE_TASKS = [
  ["Calculate and save", "Calculate 17 × 23 and save it as launch score"],
  ["Recall", "What is my launch score?"],
  ["1 ÷ 0", "Calculate 1 ÷ 0 and save it as broken score"],
];
const MODES = {
  demo: "Demo mode uses rules, not a model. It needs no key.",
  live: "Live mode calls the model that the worker is set up with, and may cost money.",
};

// By all that an agent says of itself. So what was typed stays when another agent is picked, or another has changed.
const startForms = new Map();

function drawLauncher(agents, started) {
  const holder = h("div");
  const keys = agents.map((agent) => JSON.stringify([agent, page.me]));
  // If a change is taken back, the form from before it would lack what has been typed since.
  for (const key of startForms.keys()) if (!keys.includes(key)) startForms.delete(key);
  const show = () => {
    const [agent, key] = [agents[picker.selectedIndex], keys[picker.selectedIndex]];
    if (!startForms.has(key)) startForms.set(key, startForm(agent, started));
    holder.replaceChildren(startForms.get(key));
    sessionStorage.setItem(`${DRAFT}agent`, agent.name);
    view.redraw();
  };
  const picked =
    agents.find(({ name }) => name === sessionStorage.getItem(`${DRAFT}agent`)) ?? agents.find(isAssistant);
  const options = agents.map((agent) => h("option", { selected: agent === picked }, agent.name));
  const picker = h("select", { "aria-label": "Agent", on: { change: show } }, options);
  const focused = document.activeElement;
  byId("launcher").replaceChildren(h("div.heading", null, h("h2", null, "New run"), picker), holder);
  show();
  focused.focus({ preventScroll: true });
}

function isAssistant({ name, input_schema: { properties = {} } }) {
  return (
    name === "assistant" &&
    Object.keys(properties).join() === "task,mode" &&
    properties.mode.enum?.join() === "demo,live"
  );
}

// By agent, the last start that this page has made: {asked, id, at}. While the form says the same, a press shows that run.
const lastStarts = new Map();
const DOUBLE_CLICK_MS = 700;
const hasEnded = (id) =>
  source.run(id).then(
    ({ trace }) => !isOpen(trace.status),
    (error) => error.status === 404,
  );

function startForm(agent, started) {
  const input = isAssistant(agent) ? taskBox() : schemaForm(agent.input_schema);
  const goal = agent.goals.length > 1 ? choiceField("Goal", {}, agent.default_goal, agent.goals) : null;
  const tenant = tenantChooser();
  const aboutGoal = h("p.hint", { "aria-live": "polite" });
  const describeGoal = () => {
    const text = new Map(Object.entries(agent.goal_descriptions)).get(goal ? goal.read() : agent.default_goal);
    aboutGoal.textContent = text ? `Goal: ${text}` : "";
    aboutGoal.hidden = !text;
  };
  goal?.control.addEventListener("change", describeGoal);
  describeGoal();
  const send = (isAnother) => {
    const start = async () => {
      const asked = { agent: agent.name, input: input.read(), options: { goal: goal?.read(), tenant: tenant.read() } };
      const post = (id) => source.send("runs", { ...asked, id: `${agent.name}-${id}` });
      if (isAnother) lastStarts.delete(agent.name);
      const last = lastStarts.get(agent.name);
      // The answer to a question can change, so the assistant is asked anew once it has answered.
      const isOver = isAssistant(agent) && last && Date.now() - last.at > DOUBLE_CLICK_MS && (await hasEnded(last.id));
      repeated.hidden = true;
      const isSame = sameJson(asked, last?.asked) && !isOver;
      const { id, repeat } = isSame ? { id: last.id, repeat: true } : await sendOnce(asked, post);
      lastStarts.set(agent.name, { asked, id, at: isSame ? last.at : Date.now() });
      repeated.hidden = !repeat;
      started(id);
    };
    submitting(form, start, () => input);
  };
  const another = button("button.link", "Start another like it", () => send(true));
  const repeated = h("p.hint", { hidden: true }, "This run was started already. ", another);
  const form = keptForm(
    agent.name,
    () => send(false),
    agent.description && h("p.hint", null, agent.description),
    input.node,
    tenant.node,
    goal?.node,
    aboutGoal,
    h("button.primary", { type: "submit" }, "Start run"),
    problemLine(),
    repeated,
  );
  form.onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    send(false);
  };
  return form;
}

// Enter sends a text area's form, and Shift+Enter makes a new line.
function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

function taskBox() {
  const task = h("textarea.task", {
    rows: 3,
    "aria-label": "Task",
    placeholder: "What should it do?",
    on: { keydown: sendOnEnter },
  });
  const sample = ([label, text]) => {
    const click = () => {
      task.value = text;
      task.focus();
      saveDraft(task.form);
    };
    return button("button.chip", label, click, { title: text });
  };
  let mode = "demo";
  const note = h("p.hint", { id: newId() }, MODES[mode]);
  const choice = (name) => {
    const change = () => {
      mode = name;
      note.textContent = MODES[name];
    };
    return h(
      "label",
      null,
      h("input", { type: "radio", name: "mode", checked: name === mode, on: { change } }),
      capital(name),
    );
  };
  const group = { role: "radiogroup", "aria-label": "Mode", "aria-describedby": note.id };
  return {
    node: [
      task,
      h("div.chips", null, SAMPLE_TASKS.map(sample)),
      h("div.segments", group, Object.keys(MODES).map(choice)),
      note,
    ],
    read() {
      if (!task.value.trim()) throw new FieldError(task, "Write a task first.");
      return { task: task.value, mode };
    },
  };
}
