// Goalward viewer: loads what is on show again and again, quickly while something happens and slowly when nothing does.
"use strict";

const AWAKE_MS = 3000;
const IDLE_MS_PER_REQUEST = 1100;
// Once the page is idle, no poll starts before `freeAt`, which each request puts off. `waiting` has those that are due.
const pace = { awakeUntil: performance.now() + AWAKE_MS, freeAt: 0, waiting: new Set(), timer: null };
const isIdle = () => performance.now() > pace.awakeUntil;
// By poll, why its last load has failed.
const troubles = new Map();

function noteRequest() {
  pace.freeAt = Math.max(performance.now(), isIdle() ? pace.freeAt : 0) + IDLE_MS_PER_REQUEST;
}

// Called when the run on show changes, or the reader acts.
function wake() {
  pace.awakeUntil = performance.now() + AWAKE_MS;
  queueMicrotask(startDuePolls);
}

function startDuePolls() {
  clearTimeout(pace.timer);
  for (const start of pace.waiting) {
    const early = pace.freeAt - performance.now();
    if (isIdle() && early > 0) return void (pace.timer = setTimeout(startDuePolls, early));
    start();
  }
}

// Calls `load` again after the pause that `apply` returns. The function returned loads at once.
function poll(name, load, apply) {
  let timer;
  let turn = 0;
  const becomeDue = () => {
    pace.waiting.add(now);
    startDuePolls();
  };
  async function now() {
    clearTimeout(timer);
    pace.waiting.delete(now);
    const [mine, began] = [++turn, performance.now()];
    const { value, error } = await load().then(
      (value) => ({ value }),
      (error) => ({ error }),
    );
    if (mine !== turn) return;
    if (error) troubles.set(name, error.message);
    else troubles.delete(name);
    const pause = error ? 1500 : apply(value);
    // What is slow to load is loaded less often.
    const slowness = error || !pause ? 0 : 2 * (performance.now() - began);
    if (source.live) timer = setTimeout(becomeDue, Math.max(pause, slowness, document.hidden ? 15_000 : 0));
    view.redraw();
  }
  return now;
}
