// Keeps forks of Node.js from sharing random numbers. OpenSSL notices a fork by itself.
"use strict";

const crypto = require("node:crypto");
const vm = require("node:vm");

// V8 has no way to reseed `Math.random`, so it is replaced: by Chris Doty-Humphrey's SFC32.
const state = new Int32Array(4);

function next() {
  const result = (state[0] + state[1] + state[3]++) | 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] + (state[2] << 3);
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + result;
  return result;
}

Math.random = () => ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;

// Each context has a `Math` of its own, which V8 would seed alike in every fork.
const { runInContext } = vm.Script.prototype;
const { compileFunction } = vm;
const install = new vm.Script(`(random) => {
  if (String(Math?.random).includes("[native code]")) Math.random = () => random();
}`);
const [ourRandom, mended] = [Math.random, new WeakSet()];

function mend(context) {
  if (mended.has(context)) return;
  runInContext.call(install, context)(ourRandom);
  mended.add(context);
}

vm.Script.prototype.runInContext = function (context, options) {
  mend(context);
  return runInContext.call(this, context, options);
};
vm.compileFunction = (code, parameters, options) => {
  if (options?.parsingContext) mend(options.parsingContext);
  return compileFunction(code, parameters, options);
};

// Node.js draws for these two in batches, and a fork would inherit the rest of a batch.
const { randomInt, randomUUID } = crypto;
const INTEGERS_IN_BATCH = 1024;
let hasBatch = false;
crypto.randomUUID = () => randomUUID({ disableEntropyCache: true });
Object.getPrototypeOf(crypto.webcrypto).randomUUID = crypto.randomUUID;
crypto.randomInt = (...range) => {
  hasBatch = true;
  return randomInt(...range);
};

exports.afterFork = (seed) => {
  seed.copy(new Uint8Array(state.buffer));
  for (let drawn = 0; hasBatch && drawn < INTEGERS_IN_BATCH; drawn++) randomInt(2);
};
