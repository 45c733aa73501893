// An answer, in words and pictures.

import { byId, canvasOf, difference, element, figure } from "./drawing.js";

const MOST_NAMED = 16;
const ABOUT_MAPS = "A map finds objects, and is unreliable for their parts.";
const ABOUT_WORDS = "The words are changes to what the model sees in the picture; no picture was edited.";
const ABOUT_SCORES = "Percentages are the model's own scores, not the chance that it, or this answer, is right.";

// Every picture is decoded first, so that the page changes at once or not at all.
export async function figuresOf(result) {
  const { status, image, whole, marked, crop, words } = result;
  const original = await canvasOf(result.original, crop);
  const figures = [figure(whole ? await canvasOf(whole) : original, "original", words.original)];
  const maps = Object.entries(result.lit);
  for (const [name, lit] of maps) figures.push(figure(await canvasOf(lit), `where: "${name}"`, words.lit));
  if (maps.length) figures.push(element("p", "", ABOUT_MAPS));
  if (!image || status === "already_target") return figures;
  if (marked) figures.push(figure(await canvasOf(marked), "where it changes", words.marked));
  const redrawn = result.compared_with === "reconstruction";
  const start = redrawn ? await canvasOf(result.reconstruction, crop) : original;
  const answer = await canvasOf(result.viewable ?? image, crop);
  if (redrawn) figures.push(figure(start, "reconstruction", ["redrawn, before any change"]));
  else if (whole) figures.push(figure(start, "what the model saw", [`${start.width} × ${start.height} pixels`]));
  const compared = `from the ${redrawn ? "reconstruction" : "original"}`;
  return figures.concat(
    figure(answer, ...words.answer),
    figure(difference(answer, start), "difference", [compared, "red brighter, blue darker"]),
  );
}

export function show(result, figures, asked) {
  const { status, steps, concepts, words } = result;
  const items = (texts) => texts.map((text) => element("li", "", text));
  byId("sentence").textContent = words.sentence;
  byId("meaning").textContent = meaning(result);
  byId("warnings").replaceChildren(...items(words.warnings.map((text) => `${text}.`)));
  byId("steps").replaceChildren(...items(words.steps));
  byId("steps").hidden = !words.steps.length;
  byId("bars").replaceChildren(...bars(result));
  byId("bars").hidden = !concepts.length;
  const seen = result.seen.map(([name]) => name);
  byId("seen").replaceChildren(element("b", "", "To the model, this picture shows: "), seen.join(", "));
  byId("seen").hidden = !seen.length;
  byId("evidence").replaceChildren(...figures);
  byId("facts").textContent = [
    ...asked,
    `method ${result.method}`,
    `a search of ${steps} ${steps === 1 ? "step" : "steps"}`,
    `${Number((result.seconds * 1000).toPrecision(2))} ms on the server`,
  ].join(" · ");
  byId("save-picture").textContent = `Download the ${words.answer[0]}`;
  byId("save-picture").hidden = !result.image || status === "already_target";
  byId("concepts").hidden = !concepts.length && !seen.length;
  byId("answer").className = result.image ? "" : "in-words";
  byId("answer").hidden = false;
}

function meaning({ status, concepts }) {
  if (status === "already_target") return "Choose another target to see a change.";
  return concepts.length ? `${ABOUT_WORDS} ${ABOUT_SCORES}` : ABOUT_SCORES;
}

function bars({ concepts, words }) {
  const named = concepts.slice(0, MOST_NAMED).map((pair, index) => [...pair, words.notes[index]]);
  const rows = named.sort((a, b) => b[1] - a[1]).flatMap(([name, weight, note]) => {
    const bar = element("div", `bar ${weight > 0 ? "more" : "less"}${note && " ungrounded"}`);
    bar.style.width = `${Math.abs(weight / concepts[0][1]) * 100}%`;
    const label = element("span", "concept", `${weight > 0 ? "+" : ""}${weight?.toPrecision(2)} ${name}${note}`);
    return weight > 0 ? [label, bar] : [bar, label];
  });
  return [element("b", "less", "less"), element("b", "more", "more"), ...rows];
}
