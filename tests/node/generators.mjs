// Draws from each generator at the top level, and again in every call.

import crypto, { randomInt, randomUUID } from "node:crypto";
import vm from "node:vm";
import { Worker } from "node:worker_threads";

const context = vm.createContext();
const inWorker = "require('worker_threads').parentPort.postMessage(Math.random())";
const generators = {
  math: Math.random,
  bytes: () => crypto.randomBytes(16).toString("hex"),
  uuid: randomUUID,
  integer: () => randomInt(2 ** 47),
  webUuid: () => crypto.webcrypto.randomUUID(),
  webValues: () => crypto.webcrypto.getRandomValues(new Uint32Array(4)).join(),
  key: () => crypto.generateKeyPairSync("x25519").publicKey.export({ format: "jwk" }).x,
  inPool: () => new Promise((done) => crypto.randomBytes(16, (_, it) => done(it.toString("hex")))),
  oldContext: () => vm.runInContext("Math.random()", context),
  newContext: () => vm.runInNewContext("Math.random()"),
  compiled: () => vm.compileFunction("return Math.random()", [], { parsingContext: vm.createContext() })(),
  worker: () => new Promise((done) => new Worker(inWorker, { eval: true }).on("message", done)),
};

async function draw() {
  const drawn = {};
  for (const [name, generator] of Object.entries(generators)) drawn[name] = await generator();
  return drawn;
}

await draw();

export const handler = async (_, { awsRequestId }) => [{ ...(await draw()), awsRequestId }, {}];
