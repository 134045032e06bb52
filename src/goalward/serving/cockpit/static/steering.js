// Goalward viewer: telling a run's model something while it works.
"use strict";

// The runs whose box has been on show. It stays when the run ends, since something may be typed in it.
const steerable = new Set();

const steer = (run, { text, id }) => source.send("run/steer", { id: run, text, message_id: id });

function steeringCard({ trace, activities }) {
  const asksModel = () =>
    activities.some(({ name }) => name === "model") ||
    stepsAndItems(trace).some((step) => step.calls.some((call) => call.type === "model_called"));
  const isOffered = isLivePage() && may("operate") && isOpen(trace.status) && (steerable.has(trace.run) || asksModel());
  if (isOffered) steerable.add(trace.run);
  const box = document.querySelector(`.steering[data-run="${CSS.escape(trace.run)}"] textarea`);
  // A text that is on its way comes back into the box if it is refused.
  const isInUse = box?.value || box?.form.ariaBusy === "true";
  const unread = (trace.unread_steering ?? []).map((text, index) =>
    part(
      "Sent. The model gets this before its next request",
      longText(`${trace.run}/unread/${index}`, "p.prose", text),
    ),
  );
  const form = (isOffered || isInUse) && steeringForm(trace.run);
  const props = { key: "steering", "aria-label": "Steering", "data-run": trace.run };
  return (form || unread.length > 0) && h("section.card.steering", props, form, unread);
}

function steeringForm(id) {
  const box = textBox("Tell the model something");
  const controls = h("div.in-a-row", null, box.node, h("button", { type: "submit" }, "Steer"));
  const send = sendingInOrder(box, (message) => steer(id, message));
  return keptForm("steer", send, controls, problemLine());
}
