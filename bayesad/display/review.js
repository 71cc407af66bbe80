"use strict";
// The reviewer's marks. Each row's is stored by itself, so two open tabs do not overwrite each other's.
const review = document.getElementById("review");
const items = [...review.querySelectorAll("article")];
const prefix = `bayesad ${review.dataset.digest} `;
const LABELS = { w: "1", 1: "1", f: "0", 0: "0", u: "unsure" };
const marks = new Map();
let isStored = true;
let current = items[0];

function markOf(item) {
  return marks.get(item.dataset.row) ?? { label: "", comment: "" };
}

function show() {
  for (const item of items) {
    const { label, comment } = markOf(item);
    for (const button of item.querySelectorAll("button")) button.ariaPressed = button.value === label;
    const input = item.querySelector("input");
    if (input.value !== comment) input.value = comment;
  }
  const count = items.filter((item) => markOf(item).label).length;
  const warning = isStored ? "" : " This browser does not keep them, so save before you leave.";
  document.getElementById("progress").textContent = `${count} of ${items.length} marked.${warning}`;
}

// Marks from an earlier report on the same table are loaded too, so that they are saved again.
function load() {
  try {
    for (const [key, text] of Object.entries(localStorage)) {
      if (key.startsWith(prefix)) marks.set(key.slice(prefix.length), JSON.parse(text));
    }
  } catch {
    isStored = false;
  }
  show();
}

function change(item, update) {
  const mark = { ...markOf(item), ...update };
  marks.set(item.dataset.row, mark);
  try {
    localStorage.setItem(prefix + item.dataset.row, JSON.stringify(mark));
  } catch {
    isStored = false;
  }
  show();
}

function move(steps) {
  (items[items.indexOf(current) + steps] ?? current).focus();
}

// A spreadsheet would run a comment that begins as a formula does.
function quoted(comment) {
  return `"${comment.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
}

function save() {
  const lines = [...marks]
    .filter(([, mark]) => mark.label || mark.comment)
    .sort(([first], [second]) => first - second)
    .map(([row, mark]) => `${row},${mark.label || "unsure"},${quoted(mark.comment)}\r\n`);
  const link = document.createElement("a");
  const header = `\ufeff${review.dataset.key},label,reviewer's comment\r\n`;
  link.href = URL.createObjectURL(new Blob([header, ...lines], { type: "text/csv" }));
  link.download = "labels.csv";
  link.click();
}

for (const item of items) {
  item.addEventListener("focusin", () => (current = item));
  item.addEventListener("input", (event) => change(item, { comment: event.target.value }));
  for (const button of item.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      current = item;
      change(item, { label: markOf(item).label === button.value ? "" : button.value });
    });
  }
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input")) {
    if (key === "enter" || key === "escape") current.focus();
    return;
  }
  if (Object.hasOwn(LABELS, key)) {
    change(current, { label: LABELS[key] });
    move(1);
  } else if (key === "j") move(review.contains(document.activeElement) ? 1 : 0);
  else if (key === "k") move(-1);
  else if (key === "c") current.querySelector("input").focus();
  else if (key === "s") save();
  else return;
  event.preventDefault();
});
document.getElementById("save").addEventListener("click", save);
window.addEventListener("storage", load);
load();
