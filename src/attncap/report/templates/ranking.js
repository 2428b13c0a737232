"use strict";

const AT_ONCE = 10;

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function startRanking(images) {
  const thumbnails = JSON.parse(document.getElementById("thumbnails").textContent);
  const [form, status, list, more] = ["form", "[role=status]", "ol", ".more"].map((selector) =>
    document.querySelector(`#ranking ${selector}`),
  );
  const { variant, against, metric, order, search } = form.elements;
  const styled = (className, ...parts) => Object.assign(element(...parts), { className });
  const figure = (value) => value.toFixed(1).replace("-", "−");
  let sides, found;
  const score = (side, image) => side.scores[metric.value][image];
  const direction = () => (images.lowerIsBetter.includes(metric.value) ? -1 : 1);
  const gap = (image) => score(sides[0], image) - score(sides.at(-1), image);

  function entry(image) {
    const [file, src] = [images.files[image], thumbnails[image]];
    const picture = src ? Object.assign(element("img"), { src, alt: "" }) : styled("absent", "span", "no picture");
    const captions = sides.flatMap((side) => [
      element("dt", `${side.name} · ${figure(score(side, image))}`),
      element("dd", side.captions[image] || "(an empty caption)"),
    ]);
    const lead = sides.length > 1 ? `${gap(image) > 0 ? "+" : ""}${figure(gap(image))} ` : "";
    const heading = element("div", styled("gap", "strong", lead), styled("file", "span", file));
    const references = element("ul", ...images.references[image].map((text) => element("li", text)));
    return styled("card", "li", picture, element("div", heading, element("dl", ...captions)), styled("references", "div", "References", references));
  }

  function showMore() {
    list.append(...found.slice(list.children.length, list.children.length + AT_ONCE).map(entry));
    more.hidden = list.children.length === found.length;
  }

  function rank() {
    sides = [...new Set([variant.value, against.value])].map((index) => images.variants[index]);
    const chosen = metric.value;
    const shared = Object.keys(images.metrics).filter((key) => sides.every((side) => key in side.scores && side.bases[key] === sides[0].bases[key]));
    metric.replaceChildren(...shared.map((key) => new Option(images.metrics[key], key, false, key === chosen)));
    const wanted = search.value.trim().toLowerCase();
    const texts = (image) => [images.files[image], ...images.references[image], ...sides.map((side) => side.captions[image])];
    const value = sides.length > 1 ? gap : (image) => score(sides[0], image);
    found = [...images.files.keys()]
      .filter((image) => !wanted || texts(image).some((text) => text.toLowerCase().includes(wanted)))
      .sort((a, b) => order.value * direction() * (value(a) - value(b)));
    const count = (sign) => found.filter((image) => direction() * Math.sign(gap(image)) === sign).length.toLocaleString("en");
    status.textContent = `${found.length.toLocaleString("en")} of ${images.files.length.toLocaleString("en")} images.`;
    if (sides.length > 1) {
      status.textContent += ` ${sides[0].name} is worse than ${sides[1].name} on ${count(-1)}, and better on ${count(1)}.`;
    }
    if (direction() < 0) status.textContent += " Lower is better.";
    list.replaceChildren();
    showMore();
  }

  [variant, against].forEach((select, side) => {
    select.append(...images.variants.map(({ name }, index) => new Option(name, index)));
    select.value = images.pair[side];
  });
  form.addEventListener("input", rank);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  rank();
}

unpack(document.getElementById("images").textContent).then(startRanking);
