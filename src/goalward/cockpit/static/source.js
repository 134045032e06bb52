// Goalward viewer: where runs come from, the cockpit's API or the file that an export wrote.
"use strict";

function liveSource() {
  async function call(path, body) {
    const sending = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    let response, answer;
    try {
      response = await fetch(`api/${path}`, body && sending);
      answer = parseJson(await response.text());
    } catch {
      throw new Error("The cockpit does not answer. Is `goalward dev` running?");
    }
    if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
    return answer;
  }
  return {
    live: true,
    agents: () => call("agents"),
    facts: () => call("facts"),
    runs: (state, limit) => call(`runs?${new URLSearchParams(state ? { state, limit } : { limit })}`),
    run: (id) => call(`run?${new URLSearchParams({ id })}`),
    start: (agent, input, options) => call("runs", { agent, input, options }),
    send: (verb, body) => call(`run/${verb}`, body),
  };
}

function recordedSource(traces) {
  const known = new Map();
  const add = (trace) => {
    // A retried run has several executions under one id.
    const id = known.has(trace.run) ? `${trace.run}@${trace.execution}` : trace.run;
    known.set(id, trace).set(`${trace.run}@${trace.execution}`, trace);
    return id;
  };
  const summaries = traces.map((trace) => ({
    run: add(trace),
    agent: trace.agent,
    state: trace.status,
    headline: JSON.stringify(clip(gist(trace.input), 200)),
    usage: trace.usage,
    started_at: trace.started_at,
  }));
  traces.flatMap(withSubRuns).forEach(add);
  return {
    live: false,
    runs: async (state, limit) => summaries.filter((run) => !state || run.state === state).slice(0, limit),
    async run(id) {
      if (!known.has(id)) throw Object.assign(new Error(`This export has no run "${id}".`), { status: 404 });
      return { trace: known.get(id), activities: [], ui_url: null };
    },
  };
}

const stepsAndItems = (trace) => trace.steps.flatMap((step) => [step, ...(step.items ?? [])]);

function withSubRuns(trace) {
  const inner = stepsAndItems(trace)
    .flatMap((step) => step.sub_runs)
    .filter((sub) => sub.trace);
  return [trace, ...inner.flatMap((sub) => withSubRuns(sub.trace))];
}

const source = RECORDED === null ? liveSource() : recordedSource(parseJson(RECORDED));
