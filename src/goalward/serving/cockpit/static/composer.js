// Goalward viewer: the box in which a message is written, and how it is sent without losing a key press.
"use strict";

// The messages that have left a box and have not reached the cockpit.
let messagesOnTheirWay = 0;
addEventListener("beforeunload", (event) => messagesOnTheirWay > 1 && event.preventDefault());

function textBox(label) {
  const box = h("textarea", { rows: 1, "aria-label": label, placeholder: label, on: { keydown: sendOnEnter } });
  const show = (text) => {
    box.value = text;
    saveDraft(box.form);
  };
  const isEmpty = () => !box.value.trim();
  const take = () => {
    if (isEmpty()) throw new FieldError(box, "Write a message first.");
    const text = box.value;
    show("");
    box.focus();
    return text;
  };
  return { node: box, isEmpty, take, putBack: (texts) => show([...texts, box.value].filter(Boolean).join("\n")) };
}

// Returns what a box's form does when it is submitted. A message leaves the box at once, since the next may be typed
// while it is on its way. They are posted in order, and those that fail go back into the box.
function sendingInOrder(box, post) {
  const unsent = [];
  const take = (submitter) => {
    unsent.push({ text: box.take(), steers: submitter?.dataset.steers });
    messagesOnTheirWay++;
  };
  const postAll = async () => {
    try {
      for (; unsent.length; unsent.shift(), messagesOnTheirWay--) await post(unsent[0]).then(() => void view.refresh());
    } catch (error) {
      messagesOnTheirWay -= unsent.length;
      box.putBack(unsent.splice(0).map(({ text }) => text));
      throw error;
    }
  };
  return (form, submitter) => {
    if (unsent.length) return box.isEmpty() || take(submitter);
    return submitting(form, () => {
      take(submitter);
      return postAll();
    });
  };
}

// How many messages this page has sent. A change tells the chat that it has a new turn.
let sentMessages = 0;

// A text box for an input that needs only one text, and else the input's form. `open` is the turn under way, if any.
function composer(agent, conversation, tenant, open) {
  const post = async (input) => {
    const asked = { agent: agent.name, conversation, tenant, input };
    await sendOnce(asked, (id) => source.send("conversation/send", { ...asked, message_id: id }));
    sentMessages++;
  };
  const [name, ...others] = agent.input_schema.required ?? ["text"];
  const box = !others.length && agent.input_schema.properties?.[name]?.type === "string" && textBox("Message");
  const { node, send } = box
    ? {
        node: box.node,
        send: sendingInOrder(box, ({ text, steers }) => (steers ? steer(steers, text) : post({ [name]: text }))),
      }
    : inputForm(agent.input_schema, post);
  const controls = h("div.in-a-row", null, node, h("button.primary", { type: "submit" }, "Send"));
  const form = keptForm("composer", send, controls, problemLine());
  form.id = "composer";
  const steers = box && h("button", { type: "submit", form: form.id, "data-steers": open?.run }, "Steer this turn");
  const hint = h(
    "span.hint",
    null,
    "What you send waits for this turn to end.",
    box && " Steering goes into its model’s next request.",
  );
  return h("div.card.composer", null, form, open && h("div.buttons", null, steers, endButton(open, "stop"), hint));
}

// A form cannot be changed while it is being sent, so that clearing it loses nothing.
function inputForm(schema, post) {
  const holder = h("div.fields");
  let input;
  const clear = () => holder.replaceChildren(...nodes([(input = schemaForm(schema)).node]));
  const work = async () => {
    const said = input.read();
    holder.inert = true;
    await post(said).finally(() => (holder.inert = false));
    clear();
    holder.querySelector("textarea, input, select")?.focus();
    view.refresh();
  };
  clear();
  return { node: holder, send: (form) => submitting(form, work, () => input) };
}
