// Names come from bundles and users, so they reach the document only as text nodes.

const MORE = [202, 58, 44];
const LESS = [38, 104, 188];
const PAPER = 245;
const MOST_BARS = 16;

const byId = (id) => document.getElementById(id);
const modelName = () => encodeURIComponent(byId("model").value);

let file = null;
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
  const { classes, multi_label } = await call(`v2/models/${modelName()}`);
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
  if (!file) return;
  const query = new URLSearchParams({ originals: true, preprocessed: byId("preprocessed").checked });
  if (byId("target").value) query.set("target_index", byId("target").value);
  show(await call(`explain/${modelName()}?${query}`, { method: "POST", body: file }));
}

function show(result) {
  const { status, source, target, steps, original, reconstruction, image } = result;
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
  const evidence = [picture(original, "original", `classified as ${source}`)];
  if (image && status !== "already_target") {
    if (reconstruction) evidence.push(picture(reconstruction, "reconstruction", "before any step"));
    const change = difference(image, reconstruction ?? original);
    evidence.push(
      picture(image, status === "found" ? "counterfactual" : "best attempt", `toward ${target}`),
      picture(change, "difference", "red brighter, blue darker"),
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

function choose(files) {
  if (!files.length) return;
  [file] = files;
  byId("file-name").textContent = `${file.name} (drop another, or click to choose)`;
  byId("file").value = ""; // Lets the same file be chosen again after an edit.
  act(explain);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  act(connect);
});
byId("model").addEventListener("change", () => act(explain));
byId("target").addEventListener("change", () => act(explain));
byId("preprocessed").addEventListener("change", () => act(explain));
byId("file").addEventListener("change", (event) => choose(event.target.files));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  if (!byId("question").hidden) choose(event.dataTransfer.files);
});
act(connect);
