// Names come from bundles and users, so they reach the document only as text nodes.

const MORE = [202, 58, 44];
const LESS = [38, 104, 188];
const ALLOWED = "rgb(0 200 120)";
const PAPER = 245;
const MOST_BARS = 16;

const byId = (id) => document.getElementById(id);
const modelName = () => encodeURIComponent(byId("model").value);
const takesRegion = () => inputsOf[byId("method").value]?.includes("region") ?? false;

let file = null;
let region = null;
let inputsOf = {};
let pending = new AbortController();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

async function call(path, options = {}) {
  const token = byId("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers, signal: pending.signal });
  if (response.status === 401) {
    byId("login").hidden = false;
    throw new Error(token ? "That token is wrong." : "This server needs a token.");
  }
  // A proxy in front of the server may refuse in HTML.
  const isJson = response.headers.get("Content-Type") === "application/json";
  const fields = isJson ? await response.json() : { error: `HTTP status ${response.status}` };
  if (!response.ok) throw new Error(fields.error);
  return fields;
}

// Each action cancels the last, so a slow answer never replaces a newer one.
async function act(action) {
  pending.abort();
  pending = new AbortController();
  byId("error").hidden = true;
  byId("answer").ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    Object.assign(byId("error"), { hidden: false, textContent: error.message });
    byId("answer").hidden = true;
  }
  byId("answer").ariaBusy = "false";
}

async function connect() {
  const { models } = await call("v2/models");
  byId("model").replaceChildren(...models.map((name) => new Option(name, name)));
  byId("login").hidden = true;
  await explain();
  byId("question").hidden = false;
}

async function listTargets() {
  const target = byId("target");
  if (target.dataset.model === modelName()) return;
  target.replaceChildren();
  delete target.dataset.model;
  const { classes, multi_label, methods } = await call(`v2/models/${modelName()}`);
  inputsOf = methods;
  byId("method").replaceChildren(...Object.keys(methods).map((name) => new Option(name, name)));
  byId("methods").hidden = byId("method").length < 2;
  const options = classes.map((name, index) => {
    const shared = classes.indexOf(name) !== classes.lastIndexOf(name);
    return new Option(shared ? `${name} (${index})` : name, index);
  });
  const nearest = multi_label ? "the label nearest its threshold" : "the runner-up";
  target.replaceChildren(new Option(nearest, ""), ...options);
  target.dataset.model = modelName();
}

async function explain() {
  await listTargets();
  byId("regions").hidden = !(file && takesRegion());
  byId("anywhere").hidden = !region;
  byId("region-name").textContent = region
    ? "Only the region may change."
    : "To limit the change, drag a rectangle on the whole picture.";
  if (!file) return;
  const query = new URLSearchParams({ originals: true, preprocessed: byId("preprocessed").checked });
  if (byId("target").value) query.set("target_index", byId("target").value);
  query.set("method", byId("method").value);
  const masks = region && takesRegion() ? [region] : [];
  if (masks.length) query.set("region_bytes", region.size);
  const body = new Blob([file, ...masks]);
  show(await call(`explain/${modelName()}?${query}`, { method: "POST", body }));
}

function show(result) {
  const { status, source, target, steps, original, reconstruction, image, whole, mask } = result;
  const found = result.source_index === result.target_index ? target : `${target}, not ${source}`;
  const claims = { found, already_target: `Already ${target}` };
  byId("claim").textContent =
    claims[status] ?? `No way found from ${source} to ${target} (${status.replace("_", " ")})`;
  byId("facts").textContent = [
    `probability ${result.probability?.toFixed(3) ?? "unknown"} for ${target}`,
    `${steps} ${steps === 1 ? "step" : "steps"}`,
    `${(result.seconds * 1000).toFixed(1)} ms on the server`,
  ].join(" · ");
  byId("warnings").replaceChildren(...result.warnings.map((text) => element("li", "", text)));
  const evidence = [];
  if (whole) {
    const key = [
      mask ? "orange: edited" : `classified as ${source}`,
      region && takesRegion() && "green: allowed",
      `${result.box}` !== `0,0,${result.size}` && "faded: not seen",
    ];
    evidence.push(picture(whole, "whole picture", key.filter(Boolean).join("; ")));
    if (takesRegion()) drawRegionsOn(evidence[0].firstChild, result.size);
  }
  if (mask || !whole) evidence.push(picture(original, "original", `classified as ${source}`));
  if (image && status !== "already_target") {
    const redrawn = result.compared_with === "reconstruction";
    if (redrawn) evidence.push(picture(reconstruction, "reconstruction", "before any step"));
    const change = difference(image, redrawn ? reconstruction : original);
    evidence.push(
      picture(image, status === "found" ? "counterfactual" : "best attempt", `toward ${target}`),
      picture(change, "difference", `from the ${result.compared_with}: red brighter, blue darker`),
    );
  }
  if (result.concepts.length) evidence.push(bars(result.concepts));
  byId("evidence").replaceChildren(...evidence);
  byId("answer").hidden = false;
}

const channels = (pixel) => (Array.isArray(pixel) ? pixel : [pixel, pixel, pixel]);

function picture(rows, name, caption) {
  const [width, height] = [rows[0].length, rows.length];
  const canvas = element("canvas", "");
  Object.assign(canvas, { width, height, role: "img", ariaLabel: name });
  const values = rows.flat().flatMap((pixel) => [...channels(pixel), 255]);
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(values), width), 0, 0);
  const words = element("figcaption", "", name, element("small", "", caption));
  return element("figure", "", canvas, words);
}

// Strength shows the channel that changed most, so a change of hue alone is seen too.
function difference(after, before) {
  const shade = (pixel, old) => {
    const change = channels(pixel).map((value, channel) => value - channels(old)[channel]);
    const colour = change[0] + change[1] + change[2] > 0 ? MORE : LESS;
    const strength = Math.max(...change.map(Math.abs)) / 255;
    return colour.map((value) => PAPER + (value - PAPER) * strength);
  };
  return after.map((row, y) => row.map((pixel, x) => shade(pixel, before[y][x])));
}

function bars(concepts) {
  const chart = element("div", "bars", element("b", "less", "less"), element("b", "more", "more"));
  for (const [name, weight] of concepts.slice(0, MOST_BARS).sort((a, b) => b[1] - a[1])) {
    const bar = element("div", weight > 0 ? "bar more" : "bar less");
    bar.style.width = `${Math.abs(weight / concepts[0][1]) * 100}%`;
    const amount = `${weight > 0 ? "+" : ""}${weight.toPrecision(2)}`;
    const label = element("span", "concept", `${amount} ${name}`);
    chart.append(...(weight > 0 ? [label, bar] : [bar, label]));
  }
  const rest = concepts.length - MOST_BARS;
  if (rest > 0) chart.append(element("p", "", `and ${rest} smaller changes`));
  return chart;
}

// A dragged rectangle becomes a mask picture of the image's own size.
function drawRegionsOn(canvas, [width, height]) {
  const pen = canvas.getContext("2d");
  const clean = pen.getImageData(0, 0, canvas.width, canvas.height);
  const place = (event) => [event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight];
  let start = null;
  const rectangle = (event, size) => {
    const [from, to] = [start, place(event)].map((at) => at.map((x, i) => Math.round(x * size[i])));
    return [...from, to[0] - from[0], to[1] - from[1]];
  };
  canvas.className = "draws";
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
    const mask = Object.assign(element("canvas", ""), { width, height });
    Object.assign(mask.getContext("2d"), { fillStyle: "white" }).fillRect(...area);
    mask.toBlob(limitTo);
  };
}

function limitTo(mask) {
  region = mask;
  byId("region").value = "";
  act(explain);
}

function choose(files) {
  if (!files.length) return;
  [file, region] = [files[0], null];
  byId("file-name").textContent = `${file.name} (drop another, or click to choose)`;
  byId("file").value = ""; // Lets the same file be chosen again after an edit.
  act(explain);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  act(connect);
});
byId("model").addEventListener("change", () => act(explain));
byId("method").addEventListener("change", () => act(explain));
byId("region").addEventListener("change", (event) => limitTo(event.target.files[0]));
byId("anywhere").addEventListener("click", () => limitTo(null));
byId("target").addEventListener("change", () => act(explain));
byId("preprocessed").addEventListener("change", () => act(explain));
byId("file").addEventListener("change", (event) => choose(event.target.files));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  if (!byId("question").hidden) choose(event.dataTransfer.files);
});
act(connect);
