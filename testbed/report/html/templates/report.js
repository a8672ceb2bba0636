"use strict";

// A table shows one page of its records, and reads them only when it is first opened.
function page(records) {
  const all = JSON.parse(records.querySelector("script").textContent);
  const [pager, search, kind, place, body] = [".pager", "input", "select", "output", "tbody"].map(
    (name) => records.querySelector(name),
  );
  const [previous, next] = pager.querySelectorAll("button");
  const size = body.rows.length;
  let found = all;
  let first = 0;

  function show() {
    body.replaceChildren();
    for (const record of found.slice(first, first + size)) {
      const row = body.insertRow();
      for (const text of record) row.insertCell().textContent = text;
    }
    const [from, to, of] = [first + 1, first + body.rows.length, found.length].map((n) => n.toLocaleString("en"));
    place.textContent = found.length ? `${from} to ${to} of ${of}` : "No record matches.";
    previous.disabled = first === 0;
    next.disabled = first + size >= found.length;
  }

  pager.addEventListener("input", () => {
    const words = search.value.toLowerCase();
    found = all.filter(
      (record) => (!kind.value || record[2] === kind.value) && record.join(" ").toLowerCase().includes(words),
    );
    first = 0;
    show();
  });
  for (const button of [previous, next]) {
    button.addEventListener("click", () => {
      first += size * Number(button.dataset.move);
      show();
    });
  }
  pager.hidden = false;
  show();
}

for (const records of document.querySelectorAll("details.records")) {
  if (records.querySelector(".pager")) records.addEventListener("toggle", () => page(records), { once: true });
}

// A link opens whatever hides its target.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  for (let node = target; node; node = node.parentElement) {
    if (node.tagName === "DETAILS") node.open = true;
  }
  target?.scrollIntoView();
}

addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
