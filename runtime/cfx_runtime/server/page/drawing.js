// Elements and canvases. Names come from bundles and users, so they are only ever text nodes.

const MORE = [202, 58, 44];
const LESS = [38, 104, 188];
const PAPER = 245;
const COARSE_WIDTH = 100;
// A difference is stretched to its strongest pixel, unless that is too weak to matter.
const LEAST_FULL_CHANGE = 48;
// A shorter drag, in the screen's pixels, is a click that slipped.
const LEAST_DRAG = 8;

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
  const lines = caption.map((line) => element("small", "", line));
  return element("figure", "", canvas, element("figcaption", "", name, ...lines));
}

const pixelsOf = (canvas) => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);

// Strength shows the channel that changed most, so a change of hue alone is seen too.
export function difference(after, before) {
  const [pixels, old] = [after, before].map(pixelsOf);
  const full = old.data.reduce((most, value, at) => Math.max(most, Math.abs(pixels.data[at] - value)), LEAST_FULL_CHANGE);
  for (let at = 0; at < old.data.length; at += 4) {
    const change = [0, 1, 2].map((channel) => pixels.data[at + channel] - old.data[at + channel]);
    const colour = change[0] + change[1] + change[2] > 0 ? MORE : LESS;
    const strength = Math.max(...change.map(Math.abs)) / full;
    pixels.data.set(colour.map((value) => PAPER + (value - PAPER) * strength), at);
  }
  const canvas = blank(after.width, after.height);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

// A dragged rectangle becomes a mask picture of the image's own size.
export function drawRegionsOn(canvas, size, onRegion) {
  const band = Object.assign(element("div", "dragged"), { hidden: true });
  const shownSize = () => [canvas.clientWidth, canvas.clientHeight];
  const place = (event) => [event.offsetX, event.offsetY].map((x, i) => Math.min(Math.max(x, 0), shownSize()[i]));
  let start = null;
  // Left, top, width and height, in the screen's pixels.
  const rectangle = (end) => [...start.map((x, i) => Math.min(x, end[i])), ...start.map((x, i) => Math.abs(end[i] - x))];
  canvas.classList.add("draws");
  canvas.after(band);
  canvas.onpointerdown = (event) => {
    if (event.button !== 0 || event.ctrlKey || !event.isPrimary) return;
    start = place(event);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!start) return;
    const [left, top, width, height] = rectangle(place(event)).map((x) => `${x}px`);
    Object.assign(band.style, { left, top, width, height });
    band.hidden = false;
  };
  canvas.onpointercancel = () => ([start, band.hidden] = [null, true]);
  canvas.onpointerup = (event) => {
    if (!start) return;
    const [left, top, width, height] = rectangle(place(event));
    canvas.onpointercancel();
    if (Math.min(width, height) < LEAST_DRAG) return;
    const edges = [left, top, left + width, top + height];
    const [x, y, right, bottom] = edges.map((at, i) => Math.round((at * size[i % 2]) / shownSize()[i % 2]));
    if (right === x || bottom === y) return;
    const mask = blank(...size);
    Object.assign(mask.getContext("2d"), { fillStyle: "white" }).fillRect(x, y, right - x, bottom - y);
    mask.toBlob(onRegion);
  };
}
