// Marks for the power-loss testbed. Always await them: a mark is placed only once its promise has resolved.
//
// Outside the testbed they do nothing. A refused mark rejects.
"use strict";

const fs = require("node:fs");
const net = require("node:net");

const SOCKET = "/run/testbed/marks";

async function send(verb, key, value) {
  if (!/^\S+$/.test(key) || String(value).includes("\n")) {
    throw new Error("mark: a key is one word, and a value is one line");
  }
  if (!fs.existsSync(SOCKET)) return;
  const host = net.connect(SOCKET).setEncoding("utf8");
  host.write(`${verb} ${key} ${value}`.trimEnd() + "\n");
  let answer = "";
  for await (const piece of host) {
    answer += piece;
    if (answer.endsWith("\n")) break;
  }
  if (answer !== "ok\n") throw new Error(`mark: the host did not take it: ${answer}`);
}

/** This value is about to be stored. Null stands for a deletion. */
exports.begin = (key, value) => send("begin", key, value ?? "--deleted");

/** It is saved: from now on it must survive a crash. */
exports.ack = (key, value) => send("ack", key, value ?? "--deleted");

/** A named place, at which a plan can ask for a crash. */
exports.point = (name) => send("point", name, "");
