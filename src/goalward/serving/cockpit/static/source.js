// Goalward viewer: where runs come from, the cockpit's API or the file that an export wrote.
"use strict";

function liveSource() {
  async function call(path, body) {
    noteRequest();
    const sending = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    let response, answer;
    try {
      response = await fetch(`api/${path}`, body && sending);
      answer = parseJson(await response.text());
    } catch {
      const doubt = "This may or may not have taken effect. Sending the same again from this tab is safe.";
      throw new Error(`The cockpit does not answer. ${body ? doubt : "Is `goalward dev` running?"}`);
    }
    const login = response.status === 401 && response.headers.get("Goalward-Login");
    if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status, login });
    return answer;
  }
  const get = (path, fields = {}) =>
    call(`${path}?${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`);
  // By id, the latest request for a run. Each waits for the one before, whose version it builds on.
  const reading = new Map();
  // By run or sub-run, the id under which it was read.
  const readAs = new Map();
  async function readOn(id, before, partial) {
    const known = await before?.catch(() => null);
    const { changes, ...shown } = await get("run", { id, since: known?.version, brief: true, partial });
    const writing = (one) => one?.activities.map(({ text }) => text);
    if (changes?.length !== 0 || !sameJson(writing(known), writing(shown))) wake();
    const trace = changes ? changes.reduce(withChange, known.trace) : shown.trace;
    for (const one of withSubRuns(trace)) readAs.set(one.run, id);
    return { ...shown, trace };
  }
  const list = (path) => (filters) => get(path, { tenant: view.tenant, ...filters });
  return {
    live: true,
    agents: () => get("agents"),
    me: () => get("me"),
    ...Object.fromEntries(
      ["facts", "runs", "inbox", "stats", "conversations", "limits", "schedules"].map((name) => [name, list(name)]),
    ),
    get,
    wholeCall: ({ run, ref, at }) => get("run/call", { id: readAs.get(run), run, ref, at }),
    turns: async (agent, id, tenant) => (await get("conversation", { agent, id, tenant })).runs,
    // With `partial`, a very long run that the cockpit has not read yet may come with only its latest calls.
    run: (id, partial) => reading.set(id, readOn(id, reading.get(id), partial)).get(id),
    forget: () => reading.clear(),
    send: call,
  };
}

function withChange(trace, [path, value]) {
  if (!path.length) return value;
  const holder = path.slice(0, -1).reduce((inner, name) => inner[name], trace);
  // An assignment would treat a field named "__proto__" as no field.
  Object.defineProperty(holder, path.at(-1), { value, writable: true, enumerable: true, configurable: true });
  return trace;
}

function recordedSource({ traces, stats }) {
  const known = new Map();
  const add = (trace) => {
    // A retried run has several executions under one id.
    const id = known.has(trace.run) ? `${trace.run}@${trace.execution}` : trace.run;
    known.set(id, trace).set(`${trace.run}@${trace.execution}`, trace);
    return id;
  };
  const summaries = traces.map((trace) => ({
    ...trace,
    run: add(trace),
    state: trace.status,
    headline: JSON.stringify(clip(gist(trace.input), 200)),
    tags: trace.options?.tags ?? {},
    tenant: tenantOf(trace.run),
  }));
  traces.flatMap(withSubRuns).forEach(add);
  const oldestFirst = summaries.toSorted((a, b) => secondsBetween(b.started_at, a.started_at));
  const chats = Map.groupBy(
    oldestFirst.filter((run) => run.conversation),
    (run) => run.conversation,
  );
  const fits = (run, { agent, state, tag, since, before, q = "" }) => {
    const tags = Object.entries(run.tags).map((pair) => pair.join("="));
    const said = [run.run, run.reason, ...tags, ...textsIn(run.input)].join("\n").toLowerCase();
    return (
      (!agent || run.agent === agent) &&
      (!view.tenant || run.tenant === view.tenant) &&
      (!state || state.split(",").includes(run.state)) &&
      (!tag || tags.includes(tag)) &&
      (!since || secondsBetween(since, run.started_at) >= 0) &&
      (!before || secondsBetween(before, run.started_at) < 0) &&
      q
        .toLowerCase()
        .split(/\s+/)
        .every((word) => said.includes(word.replace(/^["“”]+|["“”]+$/g, "")))
    );
  };
  return {
    live: false,
    summaries,
    has: (id) => known.has(id),
    runs: async (filters) =>
      oldestFirst
        .filter((run) => fits(run, filters))
        .reverse()
        .slice(0, filters.limit),
    stats: async () => stats,
    conversations: async () =>
      [...chats.values()]
        .filter(([run]) => fits(run, {}))
        .map((runs) => ({
          ...conversationOf(runs[0]),
          turns: runs.length,
          last_turn_at: runs.at(-1).started_at,
        })),
    turns: async (agent, id, tenant) =>
      [...chats.values()]
        .find(([run]) => addressOfChat(conversationOf(run)) === addressOfChat({ agent, id, tenant }))
        ?.map((run) => run.run) ?? [],
    async run(id) {
      if (!known.has(id)) throw Object.assign(new Error(`This export has no run "${id}".`), { status: 404 });
      return { trace: known.get(id), activities: [] };
    },
    forget() {},
  };
}

function textsIn(value) {
  if (isAttachment(value)) return [labelOf(value)];
  if (!isNested(value)) return [asText(value ?? "")];
  return (Array.isArray(value) ? value : Object.entries(value).flat()).flatMap(textsIn);
}

const stepsAndItems = (trace) => trace.steps.flatMap((step) => [step, ...(step.items ?? [])]);

function withSubRuns(trace) {
  const inner = stepsAndItems(trace)
    .flatMap((step) => step.sub_runs)
    .filter((sub) => sub.trace);
  return [trace, ...inner.flatMap((sub) => withSubRuns(sub.trace))];
}

const source = RECORDED === null ? liveSource() : recordedSource(parseJson(RECORDED));
const canShow = (id) => source.live || source.has(id);
