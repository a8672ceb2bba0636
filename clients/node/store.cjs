// It keeps each record in a file, and marks what it saves. With STYLE=hasty it leaves out the last sync.
"use strict";

const fs = require("node:fs");
const marks = require("./marks.cjs");

function sync(path) {
  const file = fs.openSync(path, "r");
  fs.fsyncSync(file);
  fs.closeSync(file);
}

// Null deletes the record.
async function save(key, value) {
  await marks.begin(key, value);
  if (value === null) {
    fs.unlinkSync(key);
  } else {
    fs.writeFileSync("new", value);
    sync("new");
    fs.renameSync("new", key);
  }
  if (process.env.STYLE !== "hasty") sync(".");
  await marks.ack(key, value);
}

async function main() {
  await save("colour", "dark red");
  await save("size", "large");
  await marks.point("both-saved");
  await save("colour", null);
}

main();
