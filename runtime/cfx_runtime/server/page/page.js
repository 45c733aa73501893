// The question: the model, the picture and the target.

import { figuresOf, show } from "./answer.js";
import { call, contentOf, Problem, session } from "./calls.js";
import { byId, canvasOf, drawRegionsOn, element, fileOf } from "./drawing.js";

const REMEDIES = { retry: "Try again", choose: "Choose a file", mask: "Choose another mask", reload: "Reload the page" };
const METHODS = {
  patch: "erase or add real pixels",
  adjust: "change the light or the colour",
  edit: "a small edit",
  clarity: "redraw the picture",
  countex: "in words",
};
// The options that have a checkbox, and the label that holds it.
const SWITCHES = { grounded: "grounding", add: "adding" };
const HOW_TO_LIMIT = matchMedia("(any-pointer: coarse)").matches
  ? "To limit the change, press “Draw a region” and drag a rectangle on the original."
  : "To limit the change, drag a rectangle on the original.";

// `model` is the metadata of the model whose targets and examples are listed. `file` is a File, or
// an example's name and `path`.
let [model, file, region, shown] = [null, null, null, null];
// The control that had the keyboard's focus when the action in progress began.
let focused = null;

const modelName = () => encodeURIComponent(byId("model").value);
const takes = (option) => model?.methods[byId("method").value].includes(option) ?? false;
const isShown = (control) => control.getClientRects().length > 0;
const fill = (id, names, text = (name) => name) => byId(id).replaceChildren(...names.map((x) => new Option(text(x), x)));

// Each action cancels the last, so a slow answer never replaces a newer one.
async function act(action, words = "Explaining…") {
  session.pending.abort();
  const mine = (session.pending = new AbortController());
  if (document.activeElement !== document.body) focused = document.activeElement;
  byId("problem").hidden = true;
  setDrawing(false);
  setBusy(words);
  try {
    await action(mine.signal);
  } catch (error) {
    if (mine !== session.pending) return;
    byId("answer").hidden = true; // It answers an older question.
    setBusy("");
    report(error, () => act(action, words));
  }
  if (mine !== session.pending) return;
  setBusy("");
  keepFocus();
}

// A control loses the focus when it is hidden, which would send a keyboard back to the page's top.
function keepFocus() {
  const isLost = document.activeElement === document.body || !isShown(document.activeElement);
  const heirs = [focused, byId("retry"), byId("sentence"), byId("model")];
  if (focused && isLost) heirs.find(isShown)?.focus({ preventScroll: true });
  focused = null;
}

// While this is on, a finger on the original draws a region and does not scroll.
function setDrawing(isOn) {
  const original = document.querySelector(".draws");
  byId("draw-region").ariaPressed = isOn;
  original?.classList.toggle("ready", isOn);
  if (isOn) original.parentNode.scrollIntoView({ block: "center" });
}

function setBusy(words) {
  byId("busy-with").textContent = words;
  byId("busy").hidden = !words;
  byId("answer").ariaBusy = byId("answer").inert = Boolean(words);
}

function report(error, again) {
  if (error.remedy === "token") {
    byId("login").hidden = false;
    byId("token").select();
  }
  byId("error").textContent = error.message;
  byId("retry").textContent = REMEDIES[error.remedy] ?? "";
  byId("retry").hidden = !REMEDIES[error.remedy];
  byId("retry").onclick = {
    retry: again,
    choose: () => byId("file").click(),
    mask: () => byId("region").click(),
    reload: () => location.reload(),
  }[error.remedy];
  byId("problem").hidden = !error.message;
  byId("problem").scrollIntoView({ block: "nearest" });
  if (!(error instanceof Problem)) reportError(error);
}

async function connect(signal) {
  const [chosen, { models }] = [byId("model").value, await call("v2/models")];
  fill("model", models);
  if (models.includes(chosen)) byId("model").value = chosen;
  else startAfresh();
  byId("login").hidden = true;
  await explain(signal);
}

function startAfresh() {
  model = null;
  setFile(null);
  for (const id of ["method", "target", "examples"]) byId(id).replaceChildren();
  byId("preprocessed").checked = false;
  for (const id in SWITCHES) byId(id).checked = true;
  byId("answer").hidden = byId("regions").hidden = true;
}

async function openModel(signal) {
  const [opened, { examples }] = await Promise.all(["v2/models", "examples"].map((at) => call(`${at}/${modelName()}`)));
  const buttons = await Promise.all(examples.map(exampleButton));
  signal.throwIfAborted();
  const { classes, multi_label, methods } = (model = opened);
  session.seconds = model.timeout;
  fill("method", Object.keys(methods), (name) => (Object.hasOwn(METHODS, name) ? `${name}: ${METHODS[name]}` : name));
  byId("method").value = model.default_method;
  byId("methods").hidden = byId("method").length < 2;
  const options = classes.map((name, index) => {
    const shared = classes.indexOf(name) !== classes.lastIndexOf(name);
    return new Option(shared ? `${name} (${index})` : name, index);
  });
  const nearest = multi_label ? "the label nearest its threshold" : "the runner-up";
  byId("target").replaceChildren(new Option(nearest, ""), ...options);
  const none = "This model has no examples, so choose a picture of your own.";
  byId("examples").replaceChildren(buttons.length ? "Or try an example:" : none, ...buttons);
  byId("question").hidden = false;
}

// The choice is made at once, so that it stands even if its download is cancelled.
async function exampleButton({ name, thumbnail, id }) {
  const [button, path] = [element("button", "", await canvasOf(thumbnail)), `examples/${modelName()}/${id}`];
  const onclick = () => {
    setFile({ name, path });
    byId("preprocessed").checked = false;
    act(explain);
  };
  return Object.assign(button, { title: name, ariaLabel: name, onclick });
}

async function explain(signal) {
  if (!model) await openModel(signal);
  const hasRegion = region !== null && takes("region");
  for (const [option, label] of Object.entries(SWITCHES)) byId(label).hidden = !takes(option);
  byId("regions").hidden = !(file && takes("region"));
  byId("anywhere").hidden = !region;
  byId("region-name").textContent = region ? "Only the region may change." : HOW_TO_LIMIT;
  if (!file) return;
  // The figure comes with the answer, since a second search could end otherwise.
  const query = new URLSearchParams({ originals: true, pictures: "png", figure: file.name });
  query.set("method", byId("method").value);
  query.set("preprocessed", byId("preprocessed").checked);
  if (byId("target").value) query.set("target_index", byId("target").value);
  if (takes("maps")) query.set("maps", true);
  for (const option of Object.keys(SWITCHES).filter(takes)) query.set(option, byId(option).checked);
  if (hasRegion) query.set("region_bytes", region.size);
  const picture = file.path ? call(file.path) : contentOf(file, "choose");
  const body = new Blob(await Promise.all([picture, hasRegion ? contentOf(region, "mask") : ""]));
  signal.throwIfAborted();
  const result = await call(`explain/${modelName()}?${query}`, body, hasRegion && region.size > body.size / 2);
  if (result.bundle_id !== model.parameters.bundle_id) {
    throw new Problem("The server now has another version of this model, whose classes may differ.", "reload");
  }
  const figures = await figuresOf(result);
  signal.throwIfAborted();
  if (takes("region")) drawRegionsOn(figures[0].firstChild, result.size, limitTo);
  show((shown = result), figures, [file.name, model.name]);
}

function limitTo(mask) {
  region = mask;
  byId("region").value = "";
  act(explain);
}

function setFile(chosen, notice = "") {
  [file, region] = [chosen, null];
  byId("file-name").textContent = file
    ? `${file.name} (drop another, or click to choose)`
    : "Drop an image here, or click to choose one";
  Object.assign(byId("notice"), { hidden: !notice, textContent: notice });
}

function choose([first, ...rest]) {
  if (!first) {
    const textContent = "That was no file. Save the picture first, and then drop it here.";
    return Object.assign(byId("notice"), { hidden: false, textContent });
  }
  const several = `You dropped ${rest.length + 1} files. Only the first, ${first.name}, is explained.`;
  setFile(first, rest.length ? several : "");
  byId("file").value = ""; // Lets the same file be chosen again after an edit.
  act(explain);
}

// The name keeps a failed search's best attempt from passing for an answer.
function save(content, ending) {
  const outcome = { found: "", already_target: "-unchanged" }[shown.status] ?? "-no-answer";
  const download = `${file.name.replace(/\.\w+$/, "")}-to-${shown.target}${outcome}${ending}`;
  const link = Object.assign(element("a", ""), { href: URL.createObjectURL(content), download });
  link.click();
  URL.revokeObjectURL(link.href);
}

function saveJson() {
  const { original, reconstruction, viewable, whole, marked, difference, lit, figure, compared_with, size, crop, words, ...stored } = shown;
  save(new Blob([JSON.stringify({ file: file.name, ...stored })], { type: "application/json" }), ".json");
}

const on = (id, type, listener) => byId(id).addEventListener(type, listener);
on("login", "submit", (event) => {
  event.preventDefault();
  session.token = byId("token").value.trim();
  act(connect, "Connecting…");
});
on("model", "change", () => {
  startAfresh();
  act(explain, "Opening the model…");
});
for (const id of ["method", "target", "preprocessed", ...Object.keys(SWITCHES)]) on(id, "change", () => act(explain));
on("file", "change", ({ target }) => target.files.length && choose(target.files));
on("draw-region", "click", ({ target }) => setDrawing(target.ariaPressed !== "true"));
on("choose-region", "click", () => byId("region").click());
on("region", "change", ({ target }) => target.files.length && limitTo(target.files[0]));
on("anywhere", "click", () => limitTo(null));
on("save-picture", "click", () => save(fileOf(shown.image), ".png"));
on("save-figure", "click", () => save(fileOf(shown.figure), "-figure.png"));
on("save-json", "click", saveJson);
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  if (!byId("question").hidden) choose(event.dataTransfer.files);
});
act(connect, "Connecting…");
