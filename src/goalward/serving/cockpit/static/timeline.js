// Goalward viewer: a run's steps, items, calls and waits as bars over time, so that what overlaps can be seen.
"use strict";

const TIMELINE_ROWS = 20;
const MOST_CALL_BARS = 1000; // More would be thinner than a pixel.
const BAR = { height: 12, lane: 5, tallest: 120 };

function timelineView(trace) {
  const rows = timelineRows(trace);
  if (!rows.length) return null;
  const start = Date.parse(trace.started_at);
  const latest = source.live || trace.ended_at ? Date.now() : Date.parse(trace.events.at(-1).at);
  const length = Math.max(1, (trace.ended_at ? Date.parse(trace.ended_at) : latest) - start);
  // A bar's place, as shares of the run's length. One that has not ended reaches to the right edge.
  const share = (at) => (at ? Math.min(1, Math.max(0, (Date.parse(at) - start) / length)) : 1);
  const tick = (part) => h("span", null, duration((length * part) / 1000));
  return h(
    "section.card.timeline",
    { "aria-label": "Timeline" },
    h("h2", null, "Timeline"),
    h(
      "ol",
      null,
      paged(`${trace.run}/timeline`, rows, TIMELINE_ROWS, (row) => timelineRow(row, share), { fromEnd: true }),
    ),
    h("div.timeline-row", { "aria-hidden": "true" }, h("span"), h("div.axis", null, [0, 0.5, 1].map(tick))),
  );
}

function timelineRows(trace) {
  const steps = trace.steps
    .filter((step) => step.started_at)
    .map((step) => ({
      key: step.number,
      label: button("button.link", `${step.number}. ${step.action}`, () => revealStep(trace, step)),
      bar: { name: step.action, from: step.started_at, to: step.ended_at, state: step.status },
      parts: partsOf(step),
    }));
  const waits = [...Map.groupBy(trace.requests, ({ request }) => request.step).values()].map((asked) => {
    const bars = asked.map(({ request, at, answer }) => ({
      name: request.name,
      from: at,
      to: answer?.at,
      state: "waiting",
    }));
    const { request } = asked[0];
    const label = h("span.hint", null, `${request.step}. waits for ${awaited(request)}`);
    return {
      key: `wait ${request.step}`,
      label,
      bar: bars.length === 1 ? bars[0] : null,
      parts: bars.length > 1 ? bars : [],
    };
  });
  const began = (row) => (row.bar ?? row.parts[0]).from;
  return [...waits, ...steps].sort((a, b) => secondsBetween(began(b), began(a)));
}

// What a step's time went on: its items, or else its calls and sub-runs.
function partsOf(step) {
  const item = (one) => ({ name: `Item ${one.item}`, from: one.started_at, to: one.ended_at, state: one.status });
  const call = (one) => ({
    name: one.tool ?? one.model,
    from: one.started_at,
    to: one.at,
    state: one.error ? "failed" : "planned",
  });
  const subRun = ({ agent, trace }) =>
    trace && { name: agent, from: trace.started_at, to: trace.ended_at, state: trace.status };
  return step.items?.length
    ? step.items.map(item)
    : [
        ...(step.calls.length > MOST_CALL_BARS ? [] : step.calls.map(call)),
        ...step.sub_runs.map(subRun).filter(Boolean),
      ];
}

// Each part goes into the first lane that is free, so the number of lanes is the most that ran at once.
function inLanes(parts, share) {
  const ends = [];
  const placed = parts
    .toSorted((a, b) => share(a.from) - share(b.from))
    .map((bar) => {
      const free = ends.findIndex((end) => end <= share(bar.from));
      const lane = free < 0 ? ends.length : free;
      ends[lane] = share(bar.to);
      return { bar, lane };
    });
  return { placed, lanes: ends.length };
}

function timelineRow({ key, label, bar, parts }, share) {
  const { placed, lanes } = inLanes(parts, share);
  const [top, step] = [bar ? BAR.height + 2 : 0, Math.min(BAR.lane, BAR.tallest / (lanes || 1))];
  const rect = (selector, { name, from, to, state }, y, height) => {
    const width = Math.max(0.002, share(to) - share(from));
    const place = { x: svgShare(Math.min(share(from), 1 - width)), width: svgShare(width), y, height, rx: 1.5 };
    return h(
      selector,
      { ...place, "data-state": state },
      h("title", null, to ? `${name}: ${duration(secondsBetween(from, to))}` : name),
    );
  };
  return h(
    "li.timeline-row",
    { key },
    h("span", null, label, lanes > 1 && h("span.hint", null, ` ${lanes.toLocaleString("en")} at once`)),
    h(
      "svg",
      { height: Math.ceil(top + lanes * step), "aria-hidden": "true" },
      bar && rect("rect.whole", bar, 0, BAR.height),
      placed.map(({ bar, lane }) => rect("rect.piece", bar, top + lane * step, step * 0.75)),
    ),
  );
}
