// Goalward viewer: the box in which a message is written, and how it is sent without losing a key press.
"use strict";

// The messages that have left a box and have not reached the cockpit.
let messagesOnTheirWay = 0;
addEventListener("beforeunload", (event) => messagesOnTheirWay > 0 && event.preventDefault());

function textBox(label) {
  const box = h("textarea", { rows: 1, "aria-label": label, placeholder: label, on: { keydown: sendOnEnter } });
  const isEmpty = () => !box.value.trim();
  const take = () => {
    if (isEmpty()) throw new FieldError(box, "Write a message first.");
    const text = box.value;
    box.value = "";
    saveDraft(box.form);
    box.focus();
    return text;
  };
  // The reader may have left the screen and come back, and then has another box for the same draft.
  const putBack = (texts) => {
    const shown = formOnShow(box.form)?.querySelector("textarea") ?? box;
    shown.value = [...texts, shown.value].filter(Boolean).join("\n");
    saveDraft(shown.form);
  };
  return { node: box, isEmpty, take, putBack };
}

// The messages in a box's text. One that got no reply may have arrived, so it goes again as it was, with its id, and
// what has been typed behind it goes on its own.
function messagesIn(text, steers, unconfirmed) {
  const fresh = (text) => ({ text, steers, id: randomId() });
  if (!unconfirmed || !`${text}\n`.startsWith(`${unconfirmed.text}\n`)) return [fresh(text)];
  const rest = text.slice(unconfirmed.text.length + 1);
  return rest.trim() ? [unconfirmed, fresh(rest)] : [unconfirmed];
}

// Returns what a box's form does when it is submitted. A message leaves the box at once, since the next may be typed
// while it is on its way. They are posted in order, and those that fail go back into the box. Only the latest can be
// unconfirmed: in a chat, the same words later on are another message.
function sendingInOrder(box, post) {
  const unsent = [];
  let key;
  const take = (submitter) => {
    key = `${draftKey(box.node.form)} unconfirmed`;
    const unconfirmed = !unsent.length && JSON.parse(sessionStorage.getItem(key));
    const messages = messagesIn(box.take(), submitter?.dataset.steers, unconfirmed);
    unsent.push(...messages);
    messagesOnTheirWay += messages.length;
  };
  const postAll = async () => {
    try {
      for (; unsent.length; unsent.shift(), messagesOnTheirWay--) {
        sessionStorage.setItem(key, JSON.stringify(unsent[0]));
        await post(unsent[0]);
        sessionStorage.removeItem(key);
        view.refresh();
      }
    } catch (error) {
      if (error.status === 409) sessionStorage.removeItem(key); // A turn that has ended cannot be steered again.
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
  const to = { agent: agent.name, conversation, tenant };
  const post = async (input, id) => {
    await source.send("conversation/send", { ...to, input, message_id: id });
    sentMessages++;
  };
  const [name, ...others] = agent.input_schema.required ?? ["text"];
  const box = !others.length && agent.input_schema.properties?.[name]?.type === "string" && textBox("Message");
  const { node, send } = box
    ? {
        node: box.node,
        send: sendingInOrder(box, (one) => (one.steers ? steer(one.steers, one) : post({ [name]: one.text }, one.id))),
      }
    : inputForm(agent.input_schema, (input) => sendOnce({ ...to, input }, (id) => post(input, id)));
  const controls = h("div.in-a-row", null, node, h("button.primary", { type: "submit" }, "Send"));
  const form = madeFrom(agent.input_schema, keptForm("composer", send, controls, problemLine()));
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
    const focused = document.activeElement;
    holder.inert = true;
    await post(said).finally(() => {
      holder.inert = false;
      if (document.activeElement === document.body) focused.focus();
    });
    clear();
    holder.querySelector("textarea, input, select")?.focus();
    view.refresh();
  };
  clear();
  return { node: holder, send: (form) => submitting(form, work, () => input) };
}
