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

function launcher(agents, started) {
  const forms = new Map(); // What was typed stays when another agent is picked.
  const holder = h("div");
  const show = () => {
    const agent = agents[picker.selectedIndex];
    if (!forms.has(agent)) forms.set(agent, startForm(agent, started));
    holder.replaceChildren(forms.get(agent));
  };
  const options = agents.map((agent) => h("option", { selected: isAssistant(agent) }, agent.name));
  const picker = h("select", { "aria-label": "Agent", on: { change: show } }, options);
  show();
  return [h("div.heading", null, h("h2", null, "New run"), picker), holder];
}

function isAssistant({ name, input_schema: { properties = {} } }) {
  return (
    name === "assistant" &&
    Object.keys(properties).join() === "task,mode" &&
    properties.mode.enum?.join() === "demo,live"
  );
}

// A request keeps its run's id for as long as the form says the same. So a double click starts one run, and so does
// a second press after a reply was lost.
function startForm(agent, started) {
  const input = isAssistant(agent) ? taskBox() : schemaForm(agent.input_schema);
  const goal = agent.goals.length > 1 ? choiceField("Goal", {}, agent.default_goal, agent.goals) : null;
  const ids = new Map();
  let confirmed = null;
  const send = (isAnother) => {
    const start = async () => {
      const asked = { agent: agent.name, input: input.read(), options: goal ? { goal: goal.read() } : {} };
      const said = JSON.stringify(asked);
      if (isAnother || said !== confirmed) ids.delete(confirmed);
      if (!ids.has(said)) ids.set(said, `${agent.name}-${randomId()}`);
      const isRepeat = said === confirmed && !isAnother;
      [confirmed, repeated.hidden] = [isRepeat ? said : null, true];
      const { id } = await source.send("runs", { ...asked, id: ids.get(said) });
      [confirmed, repeated.hidden] = [said, !isRepeat];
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
    goal?.node,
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
