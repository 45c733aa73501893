// An answer, in words and pictures.

import { byId, canvasOf, difference, element, figure } from "./drawing.js";

const MOST_NAMED = 16;
const MOST_SEEN = 10;
const WHY_NOT = {
  step_limit: "The search ran out of steps.",
  time_limit: "The search ran out of time.",
  stalled: "No change that is allowed brought the search any nearer.",
  not_confirmed: "The search ended, but the classifier does not agree with its result.",
};
const ABOUT_MAPS =
  "A map is bright where the classifier's evidence for the word lies. It finds objects, and is " +
  "unreliable for parts.";

// Every picture is decoded first, so that the page changes at once or not at all.
export async function figuresOf(result, hasRegion) {
  const { status, source, target, image, whole, mask, crop } = result;
  const original = await canvasOf(result.original, crop);
  const key = [
    `classified as ${source}`,
    mask && status !== "already_target" && "orange: edited",
    hasRegion && "green: allowed",
    `${result.box}` !== `0,0,${result.size}` && "faded: cropped away",
  ];
  const given = whole ? await canvasOf(whole) : original;
  const figures = [figure(given, "original", key.filter(Boolean).join("; "))];
  const maps = Object.entries(result.lit);
  for (const [name, lit] of maps) {
    figures.push(figure(await canvasOf(lit), `where: "${name}"`, "to have less of"));
  }
  if (maps.length) figures.push(element("p", "", ABOUT_MAPS));
  if (!image || status === "already_target") return figures;
  const redrawn = result.compared_with === "reconstruction";
  const start = redrawn ? await canvasOf(result.reconstruction, crop) : original;
  const answer = await canvasOf(image, crop);
  if (redrawn) figures.push(figure(start, "reconstruction", "redrawn, before any change"));
  else if (whole) figures.push(figure(start, "what the model saw", `${start.width} × ${start.height} pixels`));
  return figures.concat(
    figure(answer, answerName(result), `${status === "found" ? "classified as" : "toward"} ${target}`),
    figure(difference(answer, start), "difference", `from the ${result.compared_with}: red brighter, blue darker`),
  );
}

export function show(result, figures, asked) {
  const { status, source, target, steps, concepts } = result;
  const found = result.source_index === result.target_index ? target : `${target}, not ${source}`;
  const claims = { found, already_target: `Already ${target}` };
  byId("claim").textContent = claims[status] ?? `No way found from ${source} to ${target}`;
  byId("changes").replaceChildren(...changes(result));
  byId("meaning").textContent = meaning(result);
  byId("warnings").replaceChildren(...result.warnings.map((text) => element("li", "", text)));
  byId("bars").replaceChildren(...bars(result));
  byId("bars").hidden = !concepts.length;
  const seen = result.seen.slice(0, MOST_SEEN).map(([name]) => name);
  byId("seen").replaceChildren(element("b", "", "To the classifier, this picture shows: "), seen.join(", "));
  byId("seen").hidden = !seen.length;
  byId("evidence").replaceChildren(...figures);
  byId("facts").textContent = [
    ...asked,
    result.method,
    `${steps} ${steps === 1 ? "step" : "steps"}`,
    `${(result.seconds * 1000).toFixed(1)} ms on the server`,
  ].join(" · ");
  byId("save-picture").textContent = `Download the ${answerName(result)}`;
  byId("save-picture").hidden = !result.image || status === "already_target";
  byId("concepts").hidden = !concepts.length && !seen.length;
  byId("answer").className = result.image ? "" : "in-words";
  byId("answer").hidden = false;
}

const answerName = (result) => (result.status === "found" ? "counterfactual" : "best attempt");
const isUngrounded = (result, name) => result.ungrounded.includes(name);
const marked = (result, name) => (isUngrounded(result, name) ? " (no evidence)" : "");
const side = (weight) => (weight > 0 ? "more" : "less");
const styleOf = (result, name, weight) => side(weight) + (isUngrounded(result, name) ? " ungrounded" : "");

function changes(result) {
  const named = result.concepts.slice(0, MOST_NAMED).map(([name, weight]) => {
    return element("span", styleOf(result, name, weight), `${side(weight)} "${name}"${marked(result, name)}`);
  });
  const rest = result.concepts.length - MOST_NAMED;
  if (rest > 0) named.push(`and ${rest} smaller changes`);
  named.push(...patches(result.changes));
  const opening = result.status === "found" ? ": " : "; best attempt: ";
  return named.flatMap((words, index) => [index ? ", " : opening, words]);
}

function patches(changes) {
  const erased = changes.filter(({ kind }) => kind === "erased").length;
  const added = changes.filter(({ kind }) => kind === "added");
  return [
    ...(erased ? [element("span", "less", `${erased} ${erased > 1 ? "places" : "place"} erased`)] : []),
    ...added.map(({ source }) => element("span", "more", `a patch added from ${source}`)),
  ];
}

function meaning({ status, source, target, probability, source_probability, image }) {
  const number = (value) => (value > 0.999 ? "over 0.999" : (value?.toFixed(3) ?? "unknown"));
  const odds = (value) => (value === null ? "" : `, with a probability of ${number(value)}`);
  const now = `The classifier says ${source} for your picture${odds(source_probability)}.`;
  if (status === "already_target") return `${now} Choose another target to see a change.`;
  if (status !== "found") {
    const reached = `gives ${target} a probability of ${number(probability)}`;
    return `${now} ${WHY_NOT[status]} The best attempt ${reached}, and is no counterfactual.`;
  }
  const change = image ? "Shown the counterfactual" : "With these changes made to its features";
  const caveat = "That is the classifier's own score, not the chance that the explanation is right.";
  return `${now} ${change}, it says ${target}${odds(probability)}. ${caveat}`;
}

function bars(result) {
  const rows = result.concepts.slice(0, MOST_NAMED).sort((a, b) => b[1] - a[1]).flatMap(([name, weight]) => {
    const bar = element("div", `bar ${styleOf(result, name, weight)}`);
    bar.style.width = `${Math.abs(weight / result.concepts[0][1]) * 100}%`;
    const amount = `${weight > 0 ? "+" : ""}${weight?.toPrecision(2)}`;
    const label = element("span", "concept", `${amount} ${name}${marked(result, name)}`);
    return weight > 0 ? [label, bar] : [bar, label];
  });
  return [element("b", "less", "less"), element("b", "more", "more"), ...rows];
}
