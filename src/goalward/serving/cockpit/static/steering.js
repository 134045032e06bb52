// Goalward viewer: telling a run's model something while it works.
"use strict";

// The runs whose box has been on show. It stays when the run ends, since something may be typed in it.
const steerable = new Set();

const steer = (id, text) => sendOnce({ id, text }, (once) => source.send("run/steer", { id, text, message_id: once }));

function steeringCard({ trace, activities }) {
  const asksModel = () =>
    activities.some(({ name }) => name === "model") ||
    stepsAndItems(trace).some((step) => step.calls.some((call) => call.type === "model_called"));
  const isOffered = isLivePage() && may("operate") && isOpen(trace.status) && (steerable.has(trace.run) || asksModel());
  if (isOffered) steerable.add(trace.run);
  const isInUse = document.querySelector(`.steering[data-run="${CSS.escape(trace.run)}"] textarea`)?.value;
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
  const send = sendingInOrder(box, ({ text }) => steer(id, text));
  return keptForm("steer", send, controls, problemLine());
}
