// Elements and canvases. Names come from bundles and users, so they are only ever text nodes.

const COARSE_WIDTH = 100;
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

// A dragged rectangle becomes a mask picture of the image's own size. A finger or a pen scrolls
// the page, unless the canvas is `ready`.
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
    if (event.pointerType !== "mouse" && !canvas.classList.contains("ready")) return;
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
