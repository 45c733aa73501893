// An answer, in words and pictures.

import { byId, canvasOf, element, figure } from "./drawing.js";

const MOST_NAMED = 16;

export const hasFailed = ({ status }) => !["found", "already_target"].includes(status);

// Every picture is decoded first, so that the page changes at once or not at all.
export async function figuresOf(result) {
  const { whole, marked, difference, crop, words } = result;
  const original = await canvasOf(result.original, crop);
  const figures = [figure(whole ? await canvasOf(whole) : original, "original", words.original)];
  for (const [name, lit] of Object.entries(result.lit)) {
    figures.push(figure(await canvasOf(lit), `where: "${name}"`, words.lit));
  }
  if (marked) figures.push(figure(await canvasOf(marked), ...words.marked));
  if (!difference) return figures;
  const redrawn = result.compared_with === "reconstruction";
  const start = redrawn ? await canvasOf(result.reconstruction, crop) : original;
  if (redrawn) figures.push(figure(start, "reconstruction", ["redrawn, before any change"]));
  else if (whole) figures.push(figure(start, "what the model saw", [`${start.width} × ${start.height} pixels`]));
  const answer = figure(await canvasOf(result.viewable ?? result.image, crop), ...words.answer);
  answer.classList.toggle("no-answer", hasFailed(result));
  // An adjustment changes every pixel, so its bars say more than a difference would.
  if (result.method === "adjust") return [...figures, answer];
  const compared = `from the ${redrawn ? "reconstruction" : "original"}`;
  return [...figures, answer, figure(await canvasOf(difference), "difference", [compared, words.difference])];
}

export function show(result, figures, asked) {
  const { status, steps, concepts, words } = result;
  const items = (texts) => texts.map((text) => element("li", "", text));
  byId("sentence").textContent = words.sentence;
  byId("failure").hidden = !hasFailed(result);
  byId("next").hidden = status !== "already_target";
  byId("meaning").textContent = words.small_print.join(" ");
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
    `${duration(result.seconds)} on the server`,
  ].join(" · ");
  byId("save-picture").textContent = `Download the ${hasFailed(result) ? "best attempt" : "counterfactual"}`;
  byId("save-picture").hidden = !result.difference;
  byId("concepts").hidden = !concepts.length && !seen.length;
  byId("answer").classList.toggle("in-words", !result.image);
  byId("answer").classList.toggle("failed", hasFailed(result));
  byId("answer").hidden = false;
  // On a phone, the question alone fills the screen.
  const [top, bottom] = [byId("words").getBoundingClientRect().top, byId("evidence").getBoundingClientRect().bottom];
  if (top < 0 || bottom > innerHeight) byId("answer").scrollIntoView();
}

function duration(seconds) {
  const rounded = (number) => Number(number.toPrecision(2));
  return rounded(seconds) < 1 ? `${rounded(seconds * 1000)} ms` : `${rounded(seconds)} s`;
}

function bars({ concepts, ungrounded, words }) {
  const named = concepts.slice(0, MOST_NAMED).map((pair, index) => [...pair, words.notes[index]]);
  const rows = named.sort((a, b) => b[1] - a[1]).flatMap(([name, weight, note]) => {
    const bar = element("div", `bar ${weight > 0 ? "more" : "less"}${ungrounded.includes(name) ? " ungrounded" : ""}`);
    bar.style.width = `${Math.abs(weight / concepts[0][1]) * 100}%`;
    const label = element("span", "concept", `${weight > 0 ? "+" : ""}${weight?.toPrecision(2)} ${name}${note}`);
    return weight > 0 ? [label, bar] : [bar, label];
  });
  return [element("b", "less", "less"), element("b", "more", "more"), ...rows];
}
