// Goalward viewer: lays a directed graph out in rows, top to bottom.
"use strict";

const GAP = { across: 40, beside: 18, down: 30, margin: 16 };
const MOST_BENDS = 3000;

// Nodes have a width and a height, and get x, y and row. Edges have `from` and `to`, and get `path`.
// The first nodes go on top, which decides where a loop is cut.
function layOut(nodes, edges) {
  for (const node of nodes) Object.assign(node, { row: 0, above: [], below: [] });
  assignRows(nodes, edges);
  const rows = [];
  for (const node of nodes) (rows[node.row] ??= []).push(node);
  addBends(rows, edges);
  order(rows);
  const size = place(rows, edges);
  spreadEnds(edges);
  for (const edge of edges) edge.path = pathOf(edge);
  return size;
}

function assignRows(nodes, edges) {
  const leaving = Map.groupBy(edges, (edge) => edge.from);
  const seen = new Map();
  const finished = [];
  const visit = (node) => {
    seen.set(node, "open");
    for (const edge of leaving.get(node) ?? []) {
      edge.back = seen.get(edge.to) === "open";
      if (!seen.has(edge.to)) visit(edge.to);
    }
    seen.set(node, "done");
    finished.push(node);
  };
  for (const node of nodes) if (!seen.has(node)) visit(node);
  for (const node of finished.reverse()) {
    for (const edge of leaving.get(node) ?? []) if (!edge.back) edge.to.row = Math.max(edge.to.row, node.row + 1);
  }
}

// An edge gets a lane in each row that it crosses, so that it passes between nodes and not behind them.
function addBends(rows, edges) {
  const lanes = edges.reduce((sum, { from, to }) => sum + Math.abs(from.row - to.row) - 1, 0) <= MOST_BENDS;
  for (const edge of edges) {
    const [top, bottom] = edge.back ? [edge.to, edge.from] : [edge.from, edge.to];
    edge.chain = [top];
    for (let row = top.row + 1; lanes && row < bottom.row; row++) {
      const bend = { row, width: 0, height: 0, above: [], below: [] };
      // Loops go round the left, and shortcuts round the right, unless that makes them cross.
      rows[row][edge.back ? "unshift" : "push"](bend);
      edge.chain.push(bend);
    }
    edge.chain.push(bottom);
    edge.chain.slice(1).forEach((node, index) => {
      node.above.push(edge.chain[index]);
      edge.chain[index].below.push(node);
    });
  }
}

const mean = (items, name, otherwise) =>
  items.length ? items.reduce((sum, item) => sum + item[name], 0) / items.length : otherwise;

function order(rows) {
  const rank = (row) => row.forEach((node, index) => (node.rank = index - (row.length - 1) / 2));
  rows.forEach(rank);
  for (const side of ["above", "below", "above", "below", "above"]) {
    for (const row of side === "above" ? rows : rows.toReversed()) {
      for (const node of row) node.pull = mean(node[side], "rank", node.rank);
      rank(row.sort((a, b) => a.pull - b.pull));
    }
  }
}

function place(rows, edges) {
  const apart = (a, b) => (a.width + b.width) / 2 + (a.width && b.width ? GAP.across : GAP.beside);
  // Each node goes as near to its wish as its neighbours allow: the mean of packing from either side.
  const settle = (row, wish) => {
    const [left, right] = [row.map(wish), row.map(wish)];
    for (let i = 1; i < row.length; i++) right[i] = Math.max(right[i], right[i - 1] + apart(row[i - 1], row[i]));
    for (let i = row.length - 2; i >= 0; i--) left[i] = Math.min(left[i], left[i + 1] - apart(row[i], row[i + 1]));
    row.forEach((node, i) => (node.x = (left[i] + right[i]) / 2));
  };
  rows.forEach((row) => settle(row, () => 0));
  for (let round = 0; round < 8; round++) {
    for (const row of rows) settle(row, (node) => mean([...node.above, ...node.below], "x", node.x));
  }
  // A lane runs straight where one of its own positions is free in every row.
  const isFree = (bend, x) => {
    const index = rows[bend.row].indexOf(bend);
    const [before, after] = [rows[bend.row][index - 1], rows[bend.row][index + 1]];
    return (!before || x - before.x >= apart(before, bend) - 1) && (!after || after.x - x >= apart(bend, after) - 1);
  };
  for (const { chain } of [...edges, ...edges]) {
    const bends = chain.slice(1, -1);
    const x = bends.map((bend) => bend.x).find((x) => bends.every((bend) => isFree(bend, x)));
    for (const bend of bends) bend.x = x ?? bend.x;
  }
  const all = rows.flat();
  const left = all.reduce((least, node) => Math.min(least, node.x - node.width / 2), Infinity);
  let [width, y] = [0, GAP.margin];
  for (const row of rows) {
    const height = Math.max(...row.map((node) => node.height));
    for (const node of row) {
      Object.assign(node, { x: node.x - left + GAP.margin, y: y + height / 2, height: node.height || height });
      width = Math.max(width, node.x + node.width / 2 + GAP.margin);
    }
    y += height + GAP.down;
  }
  return { width: Math.ceil(width), height: y - GAP.down + GAP.margin };
}

// Edges that meet at a node arrive side by side, so that each arrowhead can be seen.
function spreadEnds(edges) {
  for (const [name, end, next] of [
    ["topX", 0, 1],
    ["bottomX", -1, -2],
  ]) {
    for (const [node, meeting] of Map.groupBy(edges, (edge) => edge.chain.at(end))) {
      const step = Math.min(16, (node.width - 24) / meeting.length);
      meeting.sort((a, b) => a.chain.at(next).x - b.chain.at(next).x);
      meeting.forEach((edge, index) => (edge[name] = node.x + (index - (meeting.length - 1) / 2) * step));
    }
  }
}

function pathOf({ chain, back, topX, bottomX }) {
  const points = chain
    .flatMap(({ x, y, height }) => [
      [x, y - height / 2],
      [x, y + height / 2],
    ])
    .slice(1, -1);
  [points[0][0], points.at(-1)[0]] = [topX, bottomX];
  if (back) points.reverse();
  const [top, lane] = chain;
  const side = Math.sign(lane.x - top.x);
  // A loop comes back in from the side, clear of the edges that leave below.
  const sideways = back && chain.length > 2 && Math.abs(lane.x - top.x) > top.width / 2 + 20;
  if (sideways) {
    points.pop();
    return `${curveThrough(points)}Q${lane.x} ${top.y} ${top.x + side * (top.width / 2 + 10)} ${top.y}h${-side * 8}`;
  }
  // The curve ends short of the node, so that the arrowhead sits on a straight piece.
  const [endX, endY] = points.at(-1);
  points.at(-1)[1] += back ? 7 : -7;
  return `${curveThrough(points)}L${endX} ${endY + (back ? 1 : -1)}`;
}

function curveThrough(points) {
  const curves = points.slice(1).map(([x, y], index) => {
    const [lastX, lastY] = points[index];
    return `C${lastX} ${(lastY + y) / 2} ${x} ${(lastY + y) / 2} ${x} ${y}`;
  });
  return `M${points[0].join(" ")}${curves.join("")}`;
}
