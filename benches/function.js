// Both sides of the `node` benchmark. Run by itself, it answers lines, and times each answer.
"use strict";

const { createHash } = require("node:crypto");
const { deflateSync } = require("node:zlib");

function numbers(seed, length) {
  return Array.from({ length }, () => (seed = (seed * 48271 + 1) % 2147483647));
}

function spread(ranks, links) {
  const next = new Float64Array(ranks.length).fill(0.15);
  for (let at = 0; at < links.length; at++) {
    next[links[at] % ranks.length] += 0.085 * ranks[at % ranks.length];
  }
  return next;
}

const functions = {
  sort: (seed) => numbers(seed, 50_000).map(String).sort()[25_000],
  json(seed) {
    const rows = numbers(seed, 30_000).map((id) => ({ id, name: `n${id}`, tags: [id % 7] }));
    return JSON.parse(JSON.stringify(rows)).filter((row) => row.tags[0] === 3).length;
  },
  html(seed) {
    const items = numbers(seed, 60_000).map((it) => `<li>${it}</li>`);
    return createHash("sha256").update(items.join("").replace(/\b1(\d+)/g, "<b>$1</b>")).digest("hex");
  },
  deflate: (seed) => deflateSync(numbers(seed, 60_000).join()).length,
  pagerank(seed) {
    const links = Int32Array.from(numbers(seed, 200_000));
    let ranks = new Float64Array(20_000).fill(1);
    for (let round = 0; round < 40; round++) ranks = spread(ranks, links);
    return ranks[0];
  },
};

exports.handler = ({ name, seed, number }) => (name ? functions[name](seed) : { next: number + 1 });

if (require.main === module) {
  require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
    const start = process.hrtime.bigint();
    const result = JSON.stringify(exports.handler(JSON.parse(line)));
    process.stdout.write(`${process.hrtime.bigint() - start} ${result}\n`);
  });
}
