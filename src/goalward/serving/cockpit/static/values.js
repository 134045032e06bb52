// Goalward viewer: a message or any other JSON value, laid out as fields, lists and tables.
"use strict";

const LONGEST_TEXT = 4000;
const FIRST_ITEMS = 10;
const FIRST_FIELDS = 40;
const MOST_COLUMNS = 6;
const DEEPEST_VALUE = 3;

function longText(key, selector, text) {
  const whole = text.length <= LONGEST_TEXT || view.open.has(key);
  const label = whole ? "Show less" : `Show all ${count(text.length, "character")}`;
  return [
    h(selector, null, whole ? text : clip(text, LONGEST_TEXT)),
    text.length > LONGEST_TEXT && button("button.link", label, () => toggle(key)),
  ];
}

// `marked` names the fields that are to stand out.
const valueView = (key, value, marked = []) => h("div.value", null, laidOut(key, value, 0, marked));
const isNested = (value) => (isObject(value) || Array.isArray(value)) && Object.keys(value).length > 0;

// An amount or an id stays on one line, and its frame scrolls if need be. Only a word as long as an address may break.
function wrapping(text) {
  if (/\S{49}/.test(text)) return ".breakable";
  return /^\S*$/.test(text) || (text.length <= 42 && /^\S*\s?[\d\s.,'-]*\d\S*\s?\S*$/.test(text)) ? ".unbroken" : "";
}

function laidOut(key, value, depth, marked = []) {
  if (isAttachment(value)) return attachmentView(value);
  if (typeof value === "string") return longText(key, `div.prose${wrapping(value)}`, value || '""');
  if (!isNested(value)) return h("code.unbroken", null, JSON.stringify(value ?? null));
  if (depth > DEEPEST_VALUE)
    return [longText(key, "pre", JSON.stringify(withLabels(value), null, 2)), attachmentViews(key, value)];
  const inner = (name, item) => laidOut(`${key}/${name}`, item, depth + 1);
  if (isObject(value)) {
    const field = ([name, item]) => {
      const wide = { class: isNested(item) && !isAttachment(item) && "nested" };
      return [h("dt", wide, marked.includes(name) ? h("mark", null, name) : name), h("dd", wide, inner(name, item))];
    };
    return firstFew(key, Object.entries(value), FIRST_FIELDS, "field", (shown) => h("dl", null, shown.map(field)));
  }
  const columns = columnsOf(value);
  const row = (item, index) =>
    h(
      "tr",
      null,
      columns.map((name) => h("td", null, inner(`${index}/${name}`, item[name]))),
    );
  const records = (shown) =>
    h(
      "table",
      null,
      h(
        "tr",
        null,
        columns.map((name) => h("th", { scope: "col" }, name)),
      ),
      shown.map(row),
    );
  const list = (shown) =>
    h(
      "ol",
      null,
      shown.map((item, index) => h("li", null, inner(index, item))),
    );
  return firstFew(key, value, FIRST_ITEMS, "item", columns ? records : list);
}

// The fields of a list whose items all have the same few, with plain values. Null for any other list.
function columnsOf(items) {
  const names = isObject(items[0]) && !isAttachment(items[0]) ? Object.keys(items[0]) : [];
  const fits = (item) => isObject(item) && sameJson(Object.keys(item), names) && !Object.values(item).some(isNested);
  return names.length > 0 && names.length <= MOST_COLUMNS && items.every(fits) ? names : null;
}

function firstFew(key, items, few, noun, draw) {
  if (items.length <= few) return draw(items);
  const whole = view.open.has(key);
  const label = whole ? `Show only the first ${few}` : `Show all ${count(items.length, noun)}`;
  return [
    draw(whole ? items : items.slice(0, few)),
    h(
      "p.hint",
      null,
      !whole && `${(items.length - few).toLocaleString("en")} more are not shown. `,
      button("button.link", label, () => toggle(key)),
    ),
  ];
}

// A goal's message or an input as something said: its "text", or its one field if that is text. Else null.
function textOf(value) {
  const fields = isObject(value) ? value : { text: value };
  const text = fields.text ?? (Object.keys(fields).length === 1 ? Object.values(fields)[0] : null);
  return typeof text === "string" ? text : null;
}

// A message of a conversation: its text, and then any other fields that are set.
function saidView(key, input) {
  const text = textOf(input);
  if (text == null) return valueView(key, input);
  const isSet = (value) => value !== text && value != null && !sameJson(value, []);
  const others = Object.entries(isObject(input) ? input : {}).filter(([, value]) => isSet(value));
  return [longText(key, "p.prose", text), others.length > 0 && valueView(`${key}/others`, Object.fromEntries(others))];
}

function part(label, ...content) {
  return h("div.part", { key: label }, h("div.label", null, label), content);
}
