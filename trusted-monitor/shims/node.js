// Turns Node.js into a runtime: loads one function, then answers its calls.
"use strict";

const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const { parse: parsePath } = require("node:path");
const { pathToFileURL } = require("node:url");
const { inspect, types } = require("node:util");
const generators = require("./generators.js");

// The library OS's end of this exchange is described in its `step` module.
const CHANNEL = 1 << 30;
const [SUCCESS, FAILURE, RAW_SUCCESS] = [0, 1, 3];
const [LOAD, CALL, RAW_CALL] = [1, 2, 3];
const [TAG, FORKED, SEED, INPUT] = [0, 1, 2, 34];
const INBOX_SIZE = 16 << 10;

const FOLDER = "/function";
const NOTHING = [SUCCESS, Buffer.alloc(0)];
const utf8 = new TextDecoder("utf-8", { fatal: true });

/** A step failed, and this is all that there is to say. */
class Failure extends Error {}

class Context {
  #requestId;

  constructor(functionName) {
    this.functionName = functionName;
  }

  get awsRequestId() {
    return (this.#requestId ??= randomUUID());
  }
}

function parse(data) {
  try {
    return JSON.parse(utf8.decode(data));
  } catch (error) {
    throw new Failure(`the input is not JSON: ${error.message}`);
  }
}

/** The event of a stage in a chain. */
function parseValues(data) {
  let end = data.indexOf("\n") + 1;
  const events = parse(data.subarray(0, end)).map(([name, isRaw, size]) => {
    const value = data.subarray(end, (end += size));
    return [name, isRaw ? value : parse(value)];
  });
  return events.length > 1 ? Object.fromEntries(events) : events[0][1];
}

function serialise(result) {
  if (ArrayBuffer.isView(result)) return [RAW_SUCCESS, result];
  if (types.isAnyArrayBuffer(result)) return [RAW_SUCCESS, Buffer.from(result)];
  try {
    return [SUCCESS, Buffer.from(JSON.stringify(result) ?? "null")];
  } catch (error) {
    throw new Failure(`the result is not JSON: ${error.message}`);
  }
}

async function call({ handler, name }, kind, data) {
  const event = kind === CALL ? parse(data) : kind === RAW_CALL ? data : parseValues(data);
  const result = await new Promise((resolve, reject) => {
    const callback = (error, value) => (error ? reject(error) : resolve(value));
    const returned = handler(event, new Context(name), callback);
    // Not `resolve(returned)`, which would shut out a callback that comes first.
    if (typeof returned?.then === "function") returned.then(resolve, reject);
    else if (handler.length < 3) resolve(returned);
  });
  return serialise(result);
}

async function load(fileName) {
  const path = `${FOLDER}/${fileName}`;
  if (["fffe", "feff"].includes(fs.readFileSync(path).toString("hex", 0, 2))) {
    throw new Failure(`${fileName} is saved as UTF-16, which Node.js cannot read: save it as UTF-8`);
  }
  // Node.js remembers its working directory, which the library OS has just changed.
  process.chdir(FOLDER);
  // CommonJS's exports are the default export.
  const { default: whole, ...named } = await import(pathToFileURL(path));
  const candidates = ["handler", "main"].flatMap((key) => [[whole, key], [named, key]]);
  candidates.push([{ whole }, "whole"], [whole, "default"]);
  const [owner, key] = candidates.find(([it, key]) => typeof it?.[key] === "function") ?? [];
  const handler = owner?.[key].bind(owner);
  if (!handler) {
    throw new Failure(`${fileName} has no handler: export handler(event), main or a default function`);
  }
  return { handler, name: parsePath(fileName).name };
}

function describe(error) {
  if (error instanceof Failure) return error.message;
  const isOurs = (line) => /^\s+at .*(node:internal\/|\/usr\/lib\/hushfire\/).*[^{]$/.test(line);
  return inspect(error).split("\n").filter((line) => !isOurs(line)).join("\n");
}

/** Runs what every load and call runs, so that its one-time work is done before the fork. */
async function warmUp() {
  await import(pathToFileURL(require.resolve("./generators.js")));
  console.log("");
  console.error("");
  for (let round = 0; round < 16; round++) {
    await call({ handler: (event) => event }, CALL, Buffer.from('{"a": [1, 2.5, "b", null]}'));
  }
}

/** The step's input, in memory that the function may keep. */
function input(inbox, size) {
  if (INPUT + size <= INBOX_SIZE) return Buffer.from(inbox.subarray(INPUT, INPUT + size));
  const data = Buffer.allocUnsafeSlow(size);
  fs.readSync(CHANNEL, data);
  return data;
}

async function serve() {
  await warmUp();
  let loaded, failStep;
  process.on("uncaughtException", (error) => failStep(error));
  // Scheduled, so that the event loop goes on to the next step.
  process.on("beforeExit", () =>
    setImmediate(failStep, new Failure("the function is waiting for something that cannot happen")),
  );

  const inbox = Buffer.alloc(INBOX_SIZE);
  for (let [outcome, output] = NOTHING; ; ) {
    inbox[TAG] = outcome;
    const data = input(inbox, fs.readvSync(CHANNEL, [inbox, output]));
    if (inbox[FORKED]) generators.afterFork(inbox.subarray(SEED, INPUT));
    try {
      [outcome, output] = await new Promise((resolve, reject) => {
        failStep = reject;
        const step =
          inbox[TAG] === LOAD
            ? load(data.toString()).then((it) => ((loaded = it), NOTHING))
            : call(loaded, inbox[TAG], data);
        // After a tick, by when streams have written what they were given.
        step.then((result) => process.nextTick(resolve, result), reject);
      });
    } catch (error) {
      [outcome, output] = [FAILURE, Buffer.from(describe(error))];
    }
  }
}

serve();
