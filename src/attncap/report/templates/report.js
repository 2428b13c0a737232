"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const percent = (share) => `${Math.round(100 * share)}%`;

// Numbers sort largest first, and missing ones last either way. Published rows stay apart.
function sortBy(heading) {
  const numeric = heading.classList.contains("number");
  const order = heading.getAttribute("aria-sort");
  const descending = order ? order === "ascending" : numeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const sign = descending ? -1 : 1;
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
    if (!numeric) return sign * a.textContent.localeCompare(b.textContent);
    const missing = ("value" in b.dataset) - ("value" in a.dataset);
    return missing || sign * (a.dataset.value - b.dataset.value) || 0;
  };
  for (const body of heading.closest("table").tBodies) body.append(...[...body.rows].sort(compare));
}

function tint(level) {
  const place = level * (data.heat.length - 1);
  const low = Math.min(Math.floor(place), data.heat.length - 2);
  return data.heat[low].map((value, i) => value + (place - low) * (data.heat[low + 1][i] - value));
}

function fill(pen, box, level) {
  const [red, green, blue, opacity] = tint(level);
  pen.clearRect(...box);
  pen.fillStyle = `rgb(${red} ${green} ${blue} / ${opacity / 255})`;
  pen.fillRect(...box);
}

function drawGrid(pen, [rows, columns], boxes, levels) {
  // A pixel for each cell, which the browser smooths as it enlarges them.
  const cells = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  const pixels = new ImageData(new Uint8ClampedArray(levels.flatMap(tint)), columns, rows);
  cells.getContext("2d").putImageData(pixels, 0, 0);
  const [left, top] = boxes[0];
  const [x, y, width, height] = boxes.at(-1);
  const extent = [left, top, x + width - left, y + height - top];
  pen.clearRect(...extent);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(cells, ...extent);
}

function drawRegions(pen, boxes, levels, weights, labels) {
  const slots = [...levels.keys()].sort((a, b) => levels[a] - levels[b] || b - a);
  for (const slot of slots) fill(pen, boxes[slot], levels[slot]);
  pen.font = "bold 24px sans-serif";
  for (const slot of slots.slice(-data.boxesShown).filter((slot) => levels[slot] > 0.1)) {
    const label = `${labels[slot] ?? ""} ${percent(weights[slot])}`.trim();
    const width = pen.measureText(label).width + 10;
    const left = Math.max(0, Math.min(boxes[slot][0], pen.canvas.width - width));
    const top = boxes[slot][1];
    const strongest = slot === slots.at(-1);
    pen.strokeStyle = pen.fillStyle = strongest ? "#ffe14d" : "white";
    pen.lineWidth = strongest ? 6 : 2;
    pen.strokeRect(...boxes[slot]);
    if (!strongest) continue;
    pen.fillRect(left, top, width, 30);
    pen.fillStyle = "#1f2933";
    pen.fillText(label, left + 5, top + 23);
  }
}

function draw(canvas, attention, step) {
  const [width, height] = [2 * canvas.clientWidth, 2 * canvas.clientHeight];
  const pen = Object.assign(canvas, { width, height }).getContext("2d");
  const boxes = attention.boxes.map((box) => {
    const [x1, y1, x2, y2] = box.map((edge, i) => Math.round(edge * (i % 2 ? height : width)));
    return [x1, y1, x2 - x1, y2 - y1];
  });
  if (attention.grid) drawGrid(pen, attention.grid, boxes, attention.levels[step]);
  else drawRegions(pen, boxes, attention.levels[step], attention.weights[step], attention.labels);
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function connect(exhibit, byVariant) {
  const canvas = exhibit.querySelector("canvas");
  const reading = exhibit.querySelector("output");

  function clear() {
    exhibit.querySelector(".shown")?.classList.remove("shown");
    canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
    reading.replaceChildren();
  }

  function show(word) {
    clear();
    const { variant } = word.parentElement.dataset;
    const attention = byVariant[variant];
    const step = [...word.parentElement.children].indexOf(word);
    word.classList.add("shown");
    draw(canvas, attention, step);
    reading.append(`${word.parentElement.previousElementSibling.textContent}: `, element("strong", word.textContent));
    for (const [name, weights] of Object.entries(attention.extras)) {
      const meter = Object.assign(element("meter"), { value: weights[step] });
      reading.append(element("label", `${name} ${percent(weights[step])}`, meter));
    }
  }

  function uncover(word) {
    const figure = exhibit.querySelector("figure");
    // The browser has brought the word alone into view. A pointer's page must not move under it.
    if (word.matches(":focus-visible")) for (const part of [figure, word]) part.scrollIntoView({ block: "nearest" });
    // On a phone the picture stays at the top, and the words scroll under it.
    const [box, picture] = [word, figure].map((e) => e.getBoundingClientRect());
    if (box.left < picture.right && box.top < picture.bottom) scrollBy(0, box.top - picture.bottom - 8);
  }

  const colours = data.heat.map(([red, green, blue, opacity]) => `rgb(${red} ${green} ${blue} / ${opacity / 255})`);
  exhibit.querySelector(".ramp").style.backgroundImage = `linear-gradient(to right, ${colours})`;

  for (const word of exhibit.querySelectorAll(".word")) {
    word.addEventListener("pointerenter", () => show(word));
    word.addEventListener("focus", () => {
      show(word);
      requestAnimationFrame(() => uncover(word));
    });
    word.addEventListener("blur", clear);
    word.addEventListener("keydown", ({ key }) => {
      if (key === "ArrowRight") word.nextElementSibling?.focus();
      if (key === "ArrowLeft") word.previousElementSibling?.focus();
    });
  }
  // Clearing between words would flicker. A finger leaves as soon as it has tapped.
  exhibit.querySelector("dl").addEventListener("pointerleave", ({ pointerType }) => {
    if (pointerType === "touch") return;
    const focused = exhibit.querySelector(".word:focus");
    if (focused) show(focused);
    else clear();
  });
}

// A phone hides its scroll bars, so the columns beyond the edge are named.
const widths = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    const beyond = [...target.querySelectorAll("th")].filter((th) => th.offsetLeft + th.offsetWidth > target.clientWidth + 1);
    const textContent = `Swipe for ${[...new Set(beyond.map((th) => th.textContent))].join(", ")} →`;
    Object.assign(target.previousElementSibling, { textContent, hidden: !beyond.length });
  }
});
for (const table of document.querySelectorAll(".scroll")) widths.observe(table);

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
document.querySelectorAll(".exhibit").forEach((exhibit, i) => connect(exhibit, data.attention[i]));
