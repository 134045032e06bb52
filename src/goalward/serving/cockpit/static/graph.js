// Goalward viewer: the action graph. Boxes are actions, pills are messages and flags, and the run is drawn on top.
"use strict";

const MOST_ACTIONS = 24;
const LONGEST_NAME = 64;
const TONES = ["unused", "planned", "completed", "running", "waiting", "failed", "undone", "replan"];

// Long names tend to differ at their ends.
const nameInGraph = (name) => (name.length > LONGEST_NAME ? `${clip(name, 32)}${name.slice(-32)}` : name);

// By run: how large the reader wants its graph, where 1 is its own size.
const zooms = new Map();

function zoomButtons(run, width) {
  const set = (zoom) => () => {
    zooms.set(run, Math.min(2, zoom(document.querySelector(".canvas svg").getBoundingClientRect().width / width)));
    view.redraw();
  };
  const fit = () => Math.min(1, document.querySelector(".canvas").clientWidth / width);
  return h(
    "div.zoom",
    null,
    button(
      "button.quiet",
      "−",
      set((now) => now / 1.4),
      { "aria-label": "Zoom out" },
    ),
    button(
      "button.quiet",
      "+",
      set((now) => now * 1.4),
      { "aria-label": "Zoom in" },
    ),
    button("button.quiet", "Fit", set(fit)),
    button("button.quiet.widen", view.open.has("wide graph") ? "Narrow" : "Widen", () => toggle("wide graph")),
  );
}

function graphView(trace) {
  const all = trace.domain?.actions ?? [];
  if (!all.length) return null;
  const fates = fatesOf(trace);
  const key = `${trace.run}/whole-graph`;
  const actions = all.length <= MOST_ACTIONS || view.open.has(key) ? all : nearest(trace, fates);
  const { nodes, edges } = graphOf(trace, actions, fates);
  const { width, height } = layOut(nodes, edges);
  const zoom = zooms.get(trace.run);
  const turns = replanArrows(trace, nodes);
  edges.sort((a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone));
  const tones = new Set([...nodes.filter((node) => node.action).map((node) => node.tone), turns.length && "replan"]);
  const names = { unused: "not used", replan: "replanned", undone: "undone or interrupted" };
  return h(
    "section.card.graph",
    { "aria-label": "Action graph" },
    h("div.line", null, h("h2", null, "Action graph"), zoomButtons(trace.run, width)),
    h(
      "div.canvas",
      { tabindex: 0, role: "group", "aria-label": "The graph; the steps list says the same in words" },
      h(
        "svg",
        {
          viewBox: `0 0 ${width} ${height}`,
          width: width * (zoom ?? 1),
          height: height * (zoom ?? 1),
          class: !zoom && width < 560 && "fits",
        },
        h("defs", null, TONES.map(arrowhead)),
        edges.map((edge) => line(edge.path, edge.tone, edge.condition)),
        turns,
        nodes.map((node) => (node.action ? actionNode(trace, node) : messageNode(node))),
      ),
    ),
    h(
      "ul.legend",
      null,
      TONES.filter((tone) => tones.has(tone)).map((tone) => h("li", { "data-state": tone }, names[tone] ?? tone)),
      edges.some((edge) => edge.condition) && h("li.condition", { "data-state": "unused" }, "condition"),
    ),
    all.length > MOST_ACTIONS &&
      h(
        "p.hint",
        null,
        `Showing ${actions.length} of ${count(all.length, "action")}. `,
        button("button.link", view.open.has(key) ? "Show fewer" : "Show all", () => toggle(key)),
      ),
  );
}

// A graph that is larger than its frame moves to each new step, and otherwise stays where the reader put it.
function followInGraph(trace) {
  const [canvas, step] = [document.querySelector(".canvas"), trace.steps.at(-1)];
  const box = step && canvas?.querySelector(`[data-action="${CSS.escape(step.action)}"]`);
  if (!box || canvas.followed === step.number) return;
  canvas.followed = step.number;
  const [inner, outer] = [box.getBoundingClientRect(), canvas.getBoundingClientRect()];
  canvas.scrollBy(
    inner.x - outer.x - (outer.width - inner.width) / 2,
    inner.y - outer.y - (outer.height - inner.height) / 2,
  );
}

// For each action that the run touched or still plans: its steps, and how the last one went.
function fatesOf(trace) {
  const fates = new Map();
  for (const [name, steps] of Map.groupBy(trace.steps, (step) => step.action)) {
    fates.set(name, { steps, state: steps.at(-1).status });
  }
  const mark = (name, state) => fates.set(name, { steps: [], ...fates.get(name), state });
  const plan = trace.plans.at(-1);
  if (plan && isOpen(trace.status)) {
    for (const name of plan.actions) {
      if (!fates.has(name)) mark(name, "planned");
    }
  }
  for (const { request, answer } of trace.requests) {
    // A tool asks from inside a step; an action asks before its step begins.
    const name = trace.steps.find((step) => step.number === request.step)?.action ?? request.name;
    if (!answer && isOpen(trace.status)) mark(name, "waiting");
    else if (["denied", "timed out"].includes(answer?.verdict) && !goesOnAfter(trace, request, answer))
      mark(name, "denied");
  }
  return fates;
}

// Of a large agent: the latest actions of the run and the next ones of its plan.
function nearest(trace, fates) {
  const ahead = [...fates]
    .filter(([, fate]) => !fate.steps.length)
    .map(([name]) => name)
    .slice(0, MOST_ACTIONS / 2);
  const latest = new Set(trace.steps.map((step) => step.action).reverse());
  const names = new Set([...ahead, ...latest].slice(0, MOST_ACTIONS));
  const near = trace.domain.actions.filter((action) => names.has(action.name));
  return near.length ? near : trace.domain.actions.slice(0, MOST_ACTIONS);
}

function graphOf(trace, actions, fates) {
  const { conditions, parents } = trace.domain;
  const above = (type) => (Object.hasOwn(parents, type) ? parents[type] : []);
  const messages = trace.steps.flatMap((step) => (step.output ? [...step.inputs, step.output] : step.inputs));
  const held = new Set(messages.flatMap(({ type }) => [type, ...above(type)]));
  const given = new Set(messages.filter((message) => message.step === 0).map((message) => message.type));
  const nodes = new Map();
  const edges = new Map();
  const pill = (name, flag = false) => {
    const id = `${flag ? "flag" : "message"} ${name}`;
    const goal = flag ? trace.goal?.requires.includes(name) : trace.goal?.type === name;
    const label = `${goal ? "Goal: " : ""}${flag ? "flag " : ""}${nameInGraph(name)}`;
    const tone = !flag && held.has(name) ? "completed" : "unused";
    if (!nodes.has(id)) nodes.set(id, { id, name, label, goal, tone, width: textWidth(label, 12) + 28, height: 26 });
    return nodes.get(id);
  };
  const join = (from, to, tone, condition) => {
    const id = JSON.stringify([from.id, to.id]);
    if (!edges.has(id)) edges.set(id, { from, to, tone, condition });
  };
  for (const action of actions) {
    const node = actionBox(action, fates.get(action.name) ?? { steps: [], state: "unused" });
    nodes.set(node.id, node);
    const read = new Set(node.steps.flatMap((step) => step.inputs).flatMap(({ type }) => [type, ...above(type)]));
    const made = new Set(node.steps.flatMap(({ output }) => (output ? [output.type, ...above(output.type)] : [])));
    const done = node.steps.some((step) => step.status === "completed");
    const next = ["running", "waiting", "planned"].includes(node.tone) ? "planned" : "unused";
    const kept = node.tone === "undone" ? "undone" : "completed";
    for (const type of action.inputs.flatMap((slot) => slot.types)) {
      join(pill(type), node, read.has(type) || !node.steps.length ? node.tone : "unused");
    }
    for (const name of action.requires) {
      const condition = conditions.find((one) => one.name === name);
      if (!condition) join(pill(name, true), node, node.tone);
      for (const type of condition?.inputs.flatMap((slot) => slot.types) ?? []) join(pill(type), node, node.tone, name);
    }
    for (const type of action.outputs) if (type) join(node, pill(type), made.has(type) ? kept : next);
    for (const flag of action.establishes) {
      join(node, pill(flag, true), done ? "completed" : next);
      if (done) pill(flag, true).tone = "completed";
    }
  }
  for (const [child, kinds] of Object.entries(parents)) {
    const shown = (name) => nodes.has(`message ${name}`) || name === trace.goal?.type;
    const parent = shown(child) && kinds.find(shown);
    if (parent) join(pill(child), pill(parent), held.has(child) ? "completed" : "unused");
  }
  const produced = new Set([...edges.values()].map((edge) => edge.to));
  const first = (node) => !node.action && (given.has(node.name) || !produced.has(node));
  return { nodes: [...nodes.values()].sort((a, b) => first(b) - first(a)), edges: [...edges.values()] };
}

function actionBox(action, { steps, state }) {
  const tone = { interrupted: "undone", denied: "failed" }[state] ?? state;
  const numbers = steps.map((step) => step.number);
  const ran =
    numbers.length > 3 ? count(numbers.length, "step") : `step${numbers.length > 1 ? "s" : ""} ${numbers.join(", ")}`;
  const failures = steps.filter((step) => step.status === "failed").length;
  const news = state === "completed" ? failures > 0 && `${failures} failed` : state !== "unused" && state;
  const note = [numbers.length > 0 && ran, news, !(news && numbers.length) && `cost ${figure(action.cost)}`]
    .filter(Boolean)
    .join(" · ");
  const label = nameInGraph(action.name);
  const width = Math.max(textWidth(label, 13), textWidth(note, 11), 70) + 28;
  return { id: `action ${action.name}`, action, steps, tone, label, note, width, height: 48 };
}

const ruler = document.createElement("canvas").getContext("2d");
const fontFamily = getComputedStyle(document.body).fontFamily;

function textWidth(text, size) {
  ruler.font = `600 ${size}px ${fontFamily}`;
  return Math.ceil(ruler.measureText(text).width);
}

// From the action that a plan gave up to the one that the next plan begins with.
function replanArrows(trace, nodes) {
  const boxes = new Map(nodes.filter((node) => node.action).map((node) => [node.action.name, node]));
  const failed = new Map(
    trace.steps.filter((step) => step.status === "failed").map((step) => [step.number, step.action]),
  );
  const paths = new Set();
  trace.plans.forEach((plan, index) => {
    const before = trace.plans[index - 1];
    if (plan.type !== "replanned" || !before) return;
    const from = boxes.get(failed.get(plan.step - 1) ?? before.actions[plan.step - before.step]);
    const to = boxes.get(plan.actions[0]);
    if (!from || !to || from === to) return;
    const side = to.x >= from.x ? 1 : -1;
    const [start, end] = [from.x + (side * from.width) / 2, to.x - (side * to.width) / 2];
    if (from.row === to.row && Math.abs(end - start) > GAP.across * 2.5) {
      const [top, rise] = [from.y - from.height / 2, from.y - from.height / 2 - GAP.down];
      paths.add(`M${start - side * 14} ${top}C${start} ${rise} ${end} ${rise} ${end + side * 14} ${top - 1}`);
    } else if (side * (end - start) > 12) {
      paths.add(
        `M${start + side * 3} ${from.y}C${(start + end) / 2} ${from.y} ${(start + end) / 2} ${to.y} ${end - side * 3} ${to.y}`,
      );
    } else {
      const [a, b] = [from.x + from.width / 2, to.x + to.width / 2];
      const out = Math.max(a, b) + GAP.margin + 4;
      paths.add(`M${a} ${from.y}C${out} ${from.y} ${out} ${to.y} ${b + 2} ${to.y}`);
    }
  });
  return [...paths].map((path) => line(path, "replan"));
}

function arrowhead(tone) {
  const shape = { markerWidth: 8, markerHeight: 8, refX: 6, refY: 4, orient: "auto", markerUnits: "userSpaceOnUse" };
  return h("marker", { id: `arrow-${tone}`, "data-state": tone, ...shape }, h("path", { d: "M0 0L8 4L0 8z" }));
}

function line(d, tone, condition) {
  const props = { d, "data-state": tone, "marker-end": `url(#arrow-${tone})`, class: condition && "condition" };
  return h("path.edge", props, condition && h("title", null, `Only if ${condition}`));
}

function frame({ x, y, width, height }, rx) {
  return h("rect", { x: x - width / 2, y: y - height / 2, width, height, rx });
}

function messageNode(node) {
  return h(
    "g.message",
    { key: node.id, "data-state": node.tone, class: node.goal && "goal" },
    h("title", null, node.name),
    frame(node, 13),
    h("text", { x: node.x, y: node.y + 4 }, node.label),
  );
}

function actionNode(trace, node) {
  const { name, cost, requires } = node.action;
  const step = node.steps.at(-1);
  const described = Object.hasOwn(trace.descriptions, name) && trace.descriptions[name];
  const about = [`${name}, cost ${figure(cost)}`, described, ...requires.map((need) => `Only if ${need}`), step?.error];
  const click = () => revealStep(trace, step);
  const keydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    click();
  };
  const button = step && { tabindex: 0, role: "button", "aria-label": `${name}, ${node.note}`, on: { click, keydown } };
  return h(
    "g.action",
    { key: node.id, "data-state": node.tone, "data-action": name, ...button },
    h("title", null, about.filter(Boolean).join("\n")),
    frame(node, 10),
    h("text.name", { x: node.x, y: node.y - 3 }, node.label),
    h("text.note", { x: node.x, y: node.y + 14 }, node.note),
  );
}
