// Elements and canvases. Names come from bundles and users, so they are only ever text nodes.

const MORE = [202, 58, 44];
const LESS = [38, 104, 188];
const ALLOWED = "rgb(0 200 120)";
const PAPER = 245;
const COARSE_WIDTH = 100;

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function fileOf(base64) {
  return new Blob([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))]);
}

function blank(width, height) {
  return Object.assign(element("canvas", width < COARSE_WIDTH ? "coarse" : ""), { width, height });
}

// `crop` is left, top, right and bottom.
export async function canvasOf(base64, crop) {
  const picture = await createImageBitmap(fileOf(base64));
  const [left, top, right, bottom] = crop ?? [0, 0, picture.width, picture.height];
  const canvas = blank(right - left, bottom - top);
  canvas.getContext("2d").drawImage(picture, -left, -top);
  return canvas;
}

export function figure(canvas, name, caption) {
  Object.assign(canvas, { role: "img", ariaLabel: name });
  return element("figure", "", canvas, element("figcaption", "", name, element("small", "", caption)));
}

const pixelsOf = (canvas) => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);

// Strength shows the channel that changed most, so a change of hue alone is seen too.
export function difference(after, before) {
  const [pixels, old] = [after, before].map(pixelsOf);
  for (let at = 0; at < old.data.length; at += 4) {
    const change = [0, 1, 2].map((channel) => pixels.data[at + channel] - old.data[at + channel]);
    const colour = change[0] + change[1] + change[2] > 0 ? MORE : LESS;
    const strength = Math.max(...change.map(Math.abs)) / 255;
    pixels.data.set(colour.map((value) => PAPER + (value - PAPER) * strength), at);
  }
  const canvas = blank(after.width, after.height);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

// A dragged rectangle becomes a mask picture of the image's own size.
export function drawRegionsOn(canvas, [width, height], onRegion) {
  const [pen, clean] = [canvas.getContext("2d"), pixelsOf(canvas)];
  const place = (event) => [event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight];
  let start = null;
  const rectangle = (event, size) => {
    const [from, to] = [start, place(event)].map((at) => at.map((x, i) => Math.round(x * size[i])));
    return [...from, to[0] - from[0], to[1] - from[1]];
  };
  canvas.classList.add("draws");
  canvas.onpointerdown = (event) => {
    start = place(event);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!start) return;
    pen.putImageData(clean, 0, 0);
    Object.assign(pen, { strokeStyle: ALLOWED, lineWidth: 2 });
    pen.strokeRect(...rectangle(event, [canvas.width, canvas.height]));
  };
  canvas.onpointerup = (event) => {
    const area = start && rectangle(event, [width, height]);
    start = null;
    if (!area?.[2] || !area[3]) return;
    const mask = blank(width, height);
    Object.assign(mask.getContext("2d"), { fillStyle: "white" }).fillRect(...area);
    mask.toBlob(onRegion);
  };
}
