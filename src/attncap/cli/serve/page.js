"use strict";

const find = (selector) => document.querySelector(selector);
const [input, photo, canvas, reading] = ["input", "img", "canvas", "output"].map(find);
const percent = (share) => (share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);
const SHADE = 215; // the opacity over what the model ignores
let latest = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shade({ grid, boxes, levels }, step) {
  const pen = canvas.getContext("2d");
  const opacity = levels[step].map((level) => SHADE * (1 - level));
  if (grid) {
    // A pixel for each cell, which the browser smooths as it enlarges them.
    [canvas.height, canvas.width] = grid;
    const pixels = new Uint8ClampedArray(opacity.flatMap((alpha) => [0, 0, 0, alpha]));
    return pen.putImageData(new ImageData(pixels, canvas.width), 0, 0);
  }
  [canvas.width, canvas.height] = [photo.naturalWidth, photo.naturalHeight];
  const fill = ([x1, y1, x2, y2], alpha) => {
    const sides = [canvas.width, canvas.height];
    const box = [x1, y1, x2 - x1, y2 - y1].map((share, i) => Math.round(share * sides[i % 2]));
    pen.clearRect(...box);
    pen.fillStyle = `rgb(0 0 0 / ${alpha / 255})`;
    pen.fillRect(...box);
  };
  fill([0, 0, 1, 1], SHADE);
  const darkestFirst = [...opacity.keys()].sort((a, b) => opacity[b] - opacity[a]);
  for (const slot of darkestFirst) fill(boxes[slot], opacity[slot]);
}

function unshade() {
  find(".shown")?.classList.remove("shown");
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
  reading.textContent = "";
}

function wordButton(caption, step) {
  const [word, probability] = [caption.words[step], caption.probabilities[step]];
  const button = element("button", { className: "word" }, word);
  button.style.setProperty("--probability", `${100 * probability}%`);
  button.onpointerenter = button.onfocus = () => {
    unshade();
    button.classList.add("shown");
    shade(caption, step);
    const extras = Object.entries(caption.extras).map(([n, weights]) => `, ${n} ${percent(weights[step])}`);
    reading.append(element("strong", {}, word), `: probability ${percent(probability)}`, ...extras);
  };
  button.onblur = unshade;
  return button;
}

function modelCard({ name, captions }) {
  const lines = captions.map((caption) => {
    const gap = (step) => (caption.joined.includes(step) || !step ? "" : " ");
    const words = caption.words.flatMap((_, step) => [gap(step), wordButton(caption, step)]);
    return element("p", { className: "caption", dir: "auto" }, ...words);
  });
  // Clearing between words would flicker. A finger leaves as soon as it has tapped.
  const onpointerleave = ({ pointerType }) => pointerType === "touch" || unshade();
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
  find("main").hidden = Boolean(answer.error);
  find("#welcome").hidden = !answer.error;
  find("#status").textContent = answer.error ? "" : file.name;
  if (answer.error) {
    find("#error").textContent = `${file.name}: ${answer.error.replace(/^the upload: /, "")}`;
    return;
  }
  unshade();
  Object.assign(photo, { src: answer.photo, alt: answer.models[0].captions[0].text });
  find("#models").replaceChildren(...answer.models.map(modelCard));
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
