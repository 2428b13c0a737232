"use strict";

const find = (selector) => document.querySelector(selector);
const [input, photo, canvas, reading] = ["input", "img", "canvas", "output"].map(find);
const percent = (share) => (share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);
const pen = canvas.getContext("2d");
let latest = 0;
let current; // the answer on show, with its file's name

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const colour = ([red, green, blue, opacity]) => `rgb(${red} ${green} ${blue} / ${opacity / 255})`;

function heatAt(level) {
  const place = level * (current.heat.length - 1);
  const [low, high] = [Math.floor, Math.ceil].map((round) => current.heat[round(place)]);
  return low.map((value, channel) => value + (place % 1) * (high[channel] - value));
}

function tint({ grid, boxes }, levels) {
  const area = ([x1, y1, x2, y2]) => [x1, y1, x2 - x1, y2 - y1].map((share) => Math.round(share * canvas.width));
  if (grid) {
    // A pixel for each cell, which the browser smooths as it enlarges them.
    const cells = element("canvas", { height: grid[0], width: grid[1] });
    const pixels = new ImageData(new Uint8ClampedArray(levels.flatMap(heatAt)), cells.width);
    cells.getContext("2d").putImageData(pixels, 0, 0);
    return pen.drawImage(cells, ...area([...boxes[0].slice(0, 2), ...boxes.at(-1).slice(2)]));
  }
  for (const slot of [...levels.keys()].sort((a, b) => levels[a] - levels[b])) {
    pen.clearRect(...area(boxes[slot]));
    pen.fillStyle = colour(heatAt(levels[slot]));
    pen.fillRect(...area(boxes[slot]));
  }
}

function clear() {
  find(".shown")?.classList.remove("shown");
  pen.clearRect(0, 0, canvas.width, canvas.height);
  reading.textContent = "";
}

function showFocused() {
  (document.activeElement.showAttention ?? clear)();
}

function wordButton(caption, step) {
  const [word, probability] = [caption.words[step], caption.probabilities[step]];
  const button = element("button", { className: "word", onblur: showFocused }, word);
  button.style.setProperty("--probability", `${100 * probability}%`);
  button.onpointerenter = button.onfocus = button.showAttention = () => {
    clear();
    button.classList.add("shown");
    tint(caption, caption.levels[step]);
    const extras = Object.entries(caption.extras).map(([n, weights]) => `, ${n} ${percent(weights[step])}`);
    reading.append(element("strong", {}, word), `: probability ${percent(probability)}`, ...extras);
  };
  button.onclick = () => button.focus(); // Safari does not focus a clicked button
  button.onkeydown = ({ key }) => void (key === "Escape" && button.blur());
  return button;
}

function modelCard({ name, captions }) {
  const lines = captions.map((caption) => {
    const gap = (step) => (caption.joined.includes(step) || !step ? "" : " ");
    const words = caption.words.flatMap((_, step) => [gap(step), wordButton(caption, step)]);
    return element("p", { className: "caption", dir: "auto" }, ...words);
  });
  if (lines.length > 1) lines.splice(1, 0, element("h3", {}, "Next best"));
  // Clearing between words would flicker. A finger leaves as soon as it has tapped.
  const onpointerleave = ({ pointerType }) => pointerType === "touch" || showFocused();
  return element("article", { onpointerleave }, element("h2", {}, name), ...lines);
}

async function ask(file) {
  const { megabytes } = input.dataset;
  if (file.size > megabytes * 1e6) return { error: `larger than the limit of ${megabytes} MB` };
  try {
    return await (await fetch("caption", { method: "POST", body: file })).json();
  } catch {
    return { error: "no answer. Is this a file, and is attncap serve still running?" };
  }
}

async function upload(file) {
  if (!file) return;
  const request = ++latest;
  find("#error").textContent = "";
  find("#status").textContent = `Captioning ${file.name}…`;
  const answer = await ask(file);
  if (request !== latest) return;
  if (!answer.error) current = { ...answer, name: file.name };
  find("#status").textContent = current?.name ?? "";
  if (answer.error) {
    find("#error").textContent = `${file.name}: ${answer.error.replace(/^the upload: /, "")}`;
    return;
  }
  find("main").hidden = false;
  find("#welcome").hidden = true;
  find("main").style.setProperty("--saturation", answer.saturation);
  find("main").style.setProperty("--ramp", `linear-gradient(to right, ${answer.heat.map(colour)})`);
  Object.assign(photo, { src: answer.photo, alt: answer.models[0].captions[0].text });
  find("#models").replaceChildren(...answer.models.map(modelCard));
  clear();
}

input.addEventListener("change", () => {
  upload(input.files[0]);
  input.value = "";
});
document.addEventListener("paste", (event) => upload(event.clipboardData.files[0]));
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") upload(event.dataTransfer.files[0]);
  });
}
