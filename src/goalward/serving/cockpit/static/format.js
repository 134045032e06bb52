// Goalward viewer: numbers, times and values as people read them.
"use strict";

const isOpen = (state) => state === "running" || state === "waiting";
const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const clip = (text, most) =>
  text.length > most ? `${text.slice(0, most - 1).replace(/[\ud800-\udbff]$/, "")}…` : text;
const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(withLabels(value)) ?? ""));
const figure = (number) => String(Number(number.toPrecision(6)));
const percent = (share) => `${Number((share * 100).toPrecision(3))}%`;
const sameJson = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const secondsBetween = (from, to) => ((to ? new Date(to) : new Date()) - new Date(from)) / 1000;

// JSON.parse alone would round a 64-bit id.
function parseJson(text) {
  if (!JSON.rawJSON || !/(?<![\w.])\d{16}/.test(text)) return JSON.parse(text);
  const isLong = (value, source) => typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return JSON.parse(text, (_, value, { source }) => (isLong(value, source) ? JSON.rawJSON(source) : value));
}

function dollars(amount) {
  if (amount == null) return "cost unknown";
  const [whole, fraction] = amount.toFixed(amount >= 1e-5 ? 6 : 12).split(".");
  return `$${whole}.${fraction.replace(/0+$/, "").padEnd(2, "0")}`;
}

function tokens({ input_tokens: read, output_tokens: written }) {
  if (read == null || written == null) return "tokens unknown";
  return `${read.toLocaleString("en")} in, ${written.toLocaleString("en")} out`;
}

function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

function when(at) {
  const date = new Date(at);
  const today = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], today ? { timeStyle: "short" } : { dateStyle: "medium", timeStyle: "short" });
  return h("time", { datetime: at, title: date.toString() }, text);
}

// The words of an input that tell one run from another.
function gist(value) {
  if (isAttachment(value)) return labelOf(value);
  if (!isObject(value)) return value == null ? "" : asText(value);
  const entries = Object.entries(value).filter(([name]) => name !== "$typed");
  if (entries.length === 1 && isObject(entries[0][1])) return gist(entries[0][1]);
  if (typeof entries[0]?.[1] === "string" && entries[0][1]) return entries[0][1];
  const brief = (item) => (Array.isArray(item) && item.length > 3 ? count(item.length, "item") : asText(item));
  return entries.map(([name, item]) => `${name}: ${brief(item)}`).join(", ");
}

// A headline is the start of the input's JSON, and may stop anywhere. As much of it is used as can be closed.
function gistOfHeadline(headline) {
  const isCut = headline.endsWith("…") && /^[[{]/.test(headline);
  for (let end = headline.length - isCut; end > 0; end = isCut ? end - 1 : 0) {
    try {
      return gist(parseJson(isCut ? closed(headline.slice(0, end)) : headline));
    } catch {
      // It ends inside a name, a number or an escape.
    }
  }
  return headline;
}

// A number at the end may lack digits, so it stays open and fails to parse.
function closed(start) {
  const outside = start.replace(/"(?:[^"\\]|\\.)*"/g, "");
  const [brackets, text] = outside.split('"');
  const open = [];
  for (const mark of brackets.replace(/[^[\]{}]/g, "")) "[{".includes(mark) ? open.unshift(mark) : open.shift();
  const ending = text !== undefined || /\d$/.test(start) ? '…"' : "";
  return start + ending + open.map((mark) => (mark === "[" ? "]" : "}")).join("");
}

function badge(state) {
  return h("span.badge", { "data-state": state }, capital(state));
}

// A length in a drawing that stretches with its frame. The page's policy allows no inline styles.
const svgShare = (share) => `${(share * 100).toFixed(2)}%`;
