// Goalward viewer: builds and refreshes the page. Strings only ever become text nodes.
"use strict";

const SVG_TAGS = new Set(["svg", "g", "path", "line", "rect", "circle", "text", "title", "defs", "marker"]);

// Beside attributes, `props` takes `on` (listeners), `key` (identity among siblings across refreshes)
// and `keep` (refreshes leave its contents alone, as a form that is being filled in needs, until its value differs).
function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const { on = {}, key, keep, class: more, ...attributes } = props ?? {};
  if (classes.length || more) node.setAttribute("class", [...classes, more ?? ""].join(" ").trim());
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  for (const [type, listener] of Object.entries(on)) node[`on${type}`] = listener;
  node.viewer = { key: `${selector} ${key ?? ""}`, keep, on };
  for (const child of nodes(children)) node.append(child);
  return node;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

// Changes only what differs, so that focus, selection and scrolling outlive a live refresh.
function render(parent, ...children) {
  const keyOf = (node) => node.viewer?.key ?? node.nodeName;
  const spare = Map.groupBy(parent.childNodes, keyOf);
  const wanted = nodes(children).map((fresh) => {
    const old = spare.get(keyOf(fresh))?.shift();
    return old ? patch(old, fresh) : fresh;
  });
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (old.viewer.keep) {
    if (old.viewer.keep === fresh.viewer.keep) return old;
    old.replaceWith(fresh);
    return fresh;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const type of Object.keys({ ...old.viewer.on, ...fresh.viewer.on })) {
    old[`on${type}`] = fresh.viewer.on[type] ?? null;
  }
  old.viewer = fresh.viewer;
  render(old, [...fresh.childNodes]);
  return old;
}

// What the reader has opened, and the tenant that they have chosen. main.js supplies `redraw`, and `refresh`, which first asks for news.
const view = { open: new Set(), pages: new Map(), tenant: undefined, redraw() {}, refresh() {} };

// Its body is built only while it is open, which keeps long runs light.
function fold(key, className, summary, body) {
  const open = view.open.has(key);
  const click = (event) => {
    event.preventDefault();
    toggle(key);
  };
  return h(
    "details",
    { key, open, class: className, "data-fold": key },
    h("summary", { on: { click } }, summary),
    open && h("div.fold-body", null, body()),
  );
}

const button = (selector, label, click, props) => h(selector, { type: "button", on: { click }, ...props }, label);

function toggle(key) {
  if (!view.open.delete(key)) view.open.add(key);
  view.redraw();
}

// A page of `items`, the first or the last, and a button for more.
function paged(key, items, size, draw, { fromEnd = false } = {}) {
  const shown = size * (view.pages.get(key) ?? 1);
  if (items.length <= shown) return items.map(draw);
  const click = () => {
    view.pages.set(key, (view.pages.get(key) ?? 1) * 2);
    view.redraw();
  };
  const left = items.length - shown;
  const label = `Show ${fromEnd ? "earlier" : "more"} (${left.toLocaleString("en")} hidden)`;
  const more = h("li.more", null, button("button.quiet", label, click));
  return fromEnd ? [more, items.slice(left).map(draw)] : [items.slice(0, shown).map(draw), more];
}

// `rows` are lists of cells, of which the first names its row.
function table(label, headings, rows) {
  const head = headings.map((name) => h("th", { scope: "col" }, name));
  const line = ([name, ...cells]) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, name),
      cells.map((cell) => h("td", null, cell)),
    );
  return h("div.scrolls", { tabindex: 0 }, h("table", { "aria-label": label }, h("tr", null, head), rows.map(line)));
}

let lastId = 0;
const newId = () => `control-${++lastId}`;
const byId = (id) => document.getElementById(id);
